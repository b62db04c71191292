"""Generated defects, and generated parts to put them on.

They test a model when there are no real defects to do it. No model learns from them.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from striate.components.data.dataset import Finding

KINDS = ("scratch", "stain", "patch")
CONTRAST = (30, 90)  # grey levels
PART_SIZE = (192, 160)
SAMPLE = {"train/good": 60, "test/good": 20, "test/scratch": 10, "test/stain": 10}
NOTICE = "No data.path was given, so this run learns from generated parts. Its scores say nothing of real photos."


def add_defect(image: Image.Image, seed: int, kind: str | None = None) -> tuple[Image.Image, Image.Image]:
    """The image with a small defect near its middle, and the defect's mask."""
    random = np.random.default_rng(seed)
    kind = kind or KINDS[random.integers(len(KINDS))]
    side = (image.width * image.height) ** 0.5
    centre = random.uniform(0.25, 0.75, 2) * image.size
    draw = ImageDraw.Draw(mask := Image.new("L", image.size))
    if kind == "scratch":
        angles = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, 0.3, 5))
        points = centre + np.cumsum(random.uniform(0.02, 0.05) * side * _directions(angles), 0)
        draw.line(points.ravel().tolist(), 255, max(1, round(0.01 * side)))
    else:
        radii = random.uniform(0.025, 0.06) * side * random.uniform(0.7, 1.3, (9, 1))
        draw.polygon((centre + radii * _directions(np.arange(9) * 2 * np.pi / 9)).ravel().tolist(), 255)
    # A mark is lighter on a dark part and darker on a light one. A patch is also taken from elsewhere in the image.
    is_dark = image.convert("L").getpixel(tuple(centre.astype(int).tolist())) < 128  # type: ignore[operator]
    change = int(random.uniform(*CONTRAST)) * (1 if is_dark else -1)
    source = image.rotate(90) if kind == "patch" else image
    marked = source.point(lambda level: min(max(level + change, 0), 255))
    return Image.composite(marked, image, mask.filter(ImageFilter.GaussianBlur(0.002 * side))), mask


def _directions(angles: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def write(folder: Path, counts: dict[str, int] = SAMPLE) -> list[Finding]:
    """Brushed plates with four holes, in MVTec AD's layout."""
    places = [(Path(name), number) for name, count in counts.items() for number in range(count)]
    for seed, (place, number) in enumerate(places):
        image = _plate(np.random.default_rng([seed, 1]))
        files = {place / f"{number:03}.png": image}
        if place.name in KINDS:
            image, mask = add_defect(image, seed, place.name)
            files = {place / f"{number:03}.png": image, Path("ground_truth", place.name, f"{number:03}_mask.png"): mask}
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            content.save(folder / path, compress_level=1)
    return [Finding("sample", NOTICE)]


def _plate(random: np.random.Generator) -> Image.Image:
    width, height = PART_SIZE
    grain = random.normal(0, 3, (height, 1, 1)) + random.normal(0, 2, (height, width, 1))
    light = Image.fromarray(random.uniform(0.8, 1.15, (3, 3)).astype(np.float32)).resize(PART_SIZE)
    plate = Image.fromarray((np.asarray(light)[..., None] * [165, 170, 180] + grain).astype(np.uint8))
    draw = ImageDraw.Draw(plate)
    draw.rectangle((0, 0, width, height), outline=(40, 40, 45), width=10)
    for x, y in ((30, 30), (width - 30, 30), (30, height - 30), (width - 30, height - 30)):
        draw.circle((x, y), 8, (40, 40, 45))
    shift = random.uniform(-3, 3, 2).tolist()
    return plate.rotate(random.uniform(-2, 2), Image.Resampling.BILINEAR, translate=shift, fillcolor=(40, 40, 45))
