"""Whether ingest leaves out copies of held-out photos, and nothing else.

usage: python benchmarks/duplicates.py FOLDER_OF_PHOTOS [MORE_FOLDERS]
"""

import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from striate.components.core.artifact import Artifact
from striate.components.data.dataset import read_examples
from striate.components.ingest.step import ingest
from striate.configs.schema import Data


def fixed_camera(scene, count, noise, shift, seed=0):
    """Shots of one scene, with sensor noise and small shifts. Every second one has a thin scratch."""
    random, pixels = np.random.default_rng(seed), np.asarray(scene)
    for number in range(count):
        shot = Image.fromarray(np.roll(pixels, random.integers(-shift, shift + 1, 2), (0, 1)))
        if number % 2:
            start = random.uniform(0.2, 0.8, 2) * scene.size
            ImageDraw.Draw(shot).line([*start, *(start + random.uniform(10, 25, 2))], "gray", 1)
        yield Image.fromarray(random.normal(shot, noise).round().clip(0, 255).astype(np.uint8))


def scaled(image, factor, kind):
    return image.resize([round(side * factor) for side in image.size], kind)


def by_splines(image):
    """A filter that the proof does not know."""
    zoomed = ndimage.zoom(np.float32(image), (0.6, 0.6, 1), grid_mode=True, mode="nearest")
    return Image.fromarray(zoomed.clip(0, 255).astype(np.uint8))


def thumbnail(image):
    (small := image.copy()).thumbnail((max(image.size) // 5 * 2,) * 2)
    return small


EDITS = {
    "JPEG 40": (lambda image: image, "jpg", 40),
    "JPEG 85": (lambda image: image, "jpg", 85),
    "half, JPEG 60": (lambda image: scaled(image, 0.5, Image.Resampling.BICUBIC), "jpg", 60),
    "three quarters, PNG": (lambda image: scaled(image, 0.75, Image.Resampling.LANCZOS), "png", 0),
    "enlarged": (lambda image: scaled(image, 1.3, Image.Resampling.BILINEAR), "jpg", 90),
    "squeezed to a square": (lambda image: image.resize((128, 128)), "jpg", 75),
    "mirrored": (lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "jpg", 90),
    "turned": (lambda image: image.transpose(Image.Transpose.ROTATE_90), "png", 0),
    "another filter": (by_splines, "jpg", 90),
    "thumbnail": (thumbnail, "jpg", 75),
    "WebP": (lambda image: image, "webp", 80),
}


def trial(shots, suffix, planted):
    """A third of the shots are test images. Returns how many shots are lost, and the fate of each kind of copy."""
    with tempfile.TemporaryDirectory() as scratch:
        root, paths, copies = Path(scratch, "data"), [], {}
        for number, shot in enumerate(shots):
            name = np.random.default_rng(number).bytes(8).hex()
            paths.append(root / ("train" if number % 3 else "test") / "ab"[number % 2] / f"{name}.{suffix}")
            paths[-1].parent.mkdir(parents=True, exist_ok=True)
            shot.save(paths[-1], quality=90)
        for path, edit in zip(paths[::3][:planted], itertools.cycle(EDITS)):
            change, kind, quality = EDITS[edit]
            copy = root / "train" / path.parent.name / f"copy-of-{path.stem}.{kind}"
            change(Image.open(path)).save(copy, quality=quality)
            copies[str(copy)] = edit
        data = Artifact(Path(scratch), "", ingest("classification", Data(path=root), Path(scratch)))
        kept = {example.path for example in read_examples(data)}
    reported = {path for finding in data.result.findings for path in finding.files if "leak" in finding.kind}
    fates = [
        (edit, "left out" if x not in kept else "reported" if x in reported else "missed") for x, edit in copies.items()
    ]
    return len(set(map(str, paths)) - kept), fates


def show(title, lost, fates):
    others = Counter(f"{edit}: {fate}" for edit, fate in fates if fate != "left out")
    print(
        f"{title}: {lost} distinct images lost; {len(fates) - others.total()} of {len(fates)} copies left out",
        dict(others),
    )


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        files = [path for path in sorted(Path(folder).rglob("*.jpg")) if "ground_truth" not in path.parts]
        photos = [Image.open(path).convert("RGB") for path in files[:: len(files) // 330 + 1]]
        show(Path(folder).name, *trial(photos, "png", 110))
        for noise, shift, suffix in itertools.product((1, 4), (0, 2), ("png", "jpg")):
            shots = fixed_camera(photos[7], 120, noise, shift)
            show(f"  fixed camera, noise {noise}, shift {shift}, {suffix}", *trial(shots, suffix, 22))
