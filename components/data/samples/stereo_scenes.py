"""Small generated stereo scenes of textured cards, in Middlebury's layout, for trying the recipe without data."""

from pathlib import Path

import numpy as np
from PIL import Image

from striate.components.data.dataset import Finding
from striate.components.data.samples.scenes import NOTICE

WIDTH = 128
HEIGHT = 64
COUNT = 40
NEAREST = 24


def write(folder: Path, count: int = COUNT) -> list[Finding]:
    random = np.random.default_rng(0)
    for number in range(count):
        views = np.zeros((2, HEIGHT, WIDTH, 3), np.uint8)
        disparity = np.zeros((HEIGHT, WIDTH), np.float32)
        for layer, shift in enumerate(np.sort(random.integers(2, NEAREST, 3))):  # from the back
            spots = Image.fromarray(random.integers(0, 256, (HEIGHT // 3, WIDTH // 3, 3), np.uint8))
            texture = np.asarray(spots.resize((WIDTH + NEAREST, HEIGHT)))
            mask = np.full(texture.shape[:2], not layer)
            top = random.integers(HEIGHT - 32)
            left = random.integers(NEAREST, WIDTH - 40)
            mask[top : top + 32, left : left + 40] = True
            for view, start in zip(views, (0, shift), strict=True):
                np.copyto(view, texture[:, start : start + WIDTH], where=mask[:, start : start + WIDTH, None])
            disparity[mask[:, :WIDTH]] = shift
        (scene := folder / f"scene{number}").mkdir(parents=True)
        for name, values in (("im0.png", views[0]), ("im1.png", views[1]), ("disp0GT.pfm", disparity)):
            Image.fromarray(values).save(scene / name)
    return [Finding("sample", NOTICE)]
