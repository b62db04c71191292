"""Small generated scenes of shapes, labelled in COCO JSON, for trying a recipe without data."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from striate.components.data.dataset import Finding

CORNERS = {"triangle": 3, "square": 4, "disc": 24}
WIDTH = 192
HEIGHT = 128
CELL = 64
COUNT = 160
NOTICE = (
    "No data.path was given, so this run learns from generated scenes of shapes. Its scores say nothing of real photos."
)


def write(folder: Path, count: int = COUNT) -> list[Finding]:
    random = np.random.default_rng(0)
    images = []
    annotations: list[dict] = []
    cells = [(x, y) for x in range(CELL // 2, WIDTH, CELL) for y in range(CELL // 2, HEIGHT, CELL)]
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        scene = Image.fromarray(random.integers(0, 110, (4, 6, 3), np.uint8)).resize((WIDTH, HEIGHT))
        for centre in random.permutation(cells)[: random.integers(1, 5)]:
            category = int(random.integers(len(CORNERS)))
            radius = random.uniform(15, 30)
            angles = np.linspace(0, 2 * np.pi, [*CORNERS.values()][category], endpoint=False) + random.uniform(0, 6.3)
            offset = random.uniform(-1, 1, 2) * (CELL / 2 - radius)
            points = centre + offset + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
            ImageDraw.Draw(scene).polygon(
                (points - 0.5).round().ravel().tolist(), tuple(random.integers(120, 256, 3).tolist())
            )
            polygons = [points.round(2).ravel().tolist()]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": category + 1, "segmentation": polygons}
            )
        scene.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT})
    categories = [{"id": index, "name": name} for index, name in enumerate(CORNERS, 1)]
    (folder / "scenes.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return [Finding("sample", NOTICE)]
