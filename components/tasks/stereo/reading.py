"""Stereo data: rectified pairs, with the left view's disparity."""

from pathlib import Path

import numpy as np
from PIL import Image

from striate.components import images
from striate.components.dataset import VIEWS, Example, Finding, Labels
from striate.components.files import some, walk
from striate.components.formats import stereo_pairs, stereo_scenes, unsupported
from striate.components.records import Kind, Piece
from striate.components.splits import split_in
from striate.components.tasks.stereo.truth import true_disparity
from striate.configs.errors import InputError
from striate.configs.schema import Data

FEATURES: dict[str, Kind] = {"right": "image", "disparity": "depth"}
HAS_IMAGE_LABELS = False
STEPS_A_PIXEL = 128  # in a record's 16-bit disparity
SIDES, USUAL_RANGE = (1280, 1024, 768, 512, 384), 192  # images shrink until disparities are within that
SAMPLED_PAIRS = 24


def write_files(data: Data, folder: Path) -> list[Finding]:
    return stereo_scenes.write(folder)


def recognises(place: Path) -> bool:
    return place.is_dir() and any(map(all, stereo_pairs.pairs(walk(place))))


def read(place: Path, data: Data, findings: list[Finding]) -> list[Example]:
    found, examples = list(stereo_pairs.pairs(walk(place))) if place.is_dir() else [], dict[str, Example]()
    for left, right, disparity in found:
        if right and disparity:  # KITTI 2012 has each pair in colour, which comes first, and in grey
            split = split_in(Path(left).relative_to(place).parts[:-1])
            files = {"image": left, "right": right, "disparity": disparity}
            examples.setdefault(disparity, Example(files, split=split, extra={"spare": stereo_pairs.extras(left)}))
    if not examples:
        raise unsupported.refusal(
            place,
            "stereo pairs with disparities",
            "Give each scene a folder with im0.png, im1.png and disp0GT.pfm; or use KITTI's folders; "
            "or left/, right/ and disparity/ with the same stems.",
        )
    if partial := [pair.left for pair in found if not all(pair)]:
        message = f"Left out {len(partial)} left views that lack a right view or a disparity: {some(partial)}."
        findings.append(Finding("unlabelled", message, partial))
    return list(examples.values())


def label(examples: list[Example], data: Data, findings: list[Finding]) -> Labels:
    return Labels([], {"max_side": data.max_side or _enough_side(examples)})


def _enough_side(examples: list[Example]) -> int:
    """The cost volume grows with the cube of the side, so a wide baseline is matched at a lower resolution."""
    sides, spans = [], []
    learnt = [example for example in examples if example.split != "test"]
    for example in sorted(learnt, key=lambda example: example.hashes["image"])[:SAMPLED_PAIRS]:
        try:
            values = stereo_pairs.disparity(images.contents(path := example.files["disparity"]), path)
        except images.UnreadableImage:
            continue
        sides.append(max(values.shape))
        spans.append(_largest(values))
    fitting = (side for side in SIDES if all(np.minimum(1, side / np.array(sides)) * spans <= USUAL_RANGE))
    return next(fitting, SIDES[-1])


def _largest(disparity: np.ndarray) -> float:
    """But for stray pixels."""
    known = disparity[::2, ::2][disparity[::2, ::2] > 0]
    return float(np.quantile(known, 0.999)) if known.size else 0.0


def classes_of(example: Example) -> list[str]:
    return []


def require_enough(examples: list[Example], labels: Labels, data: Data) -> None:
    """One pair in each split is enough, and splitting has seen to that."""


def encode(example: Example, contents: dict[str, bytes], labels: Labels, image_size: int) -> list[Piece]:
    """Strips as high as a crop is wide, so that a crop never decodes a whole pair. Training strips overlap."""
    side = labels.encoding["max_side"]
    photo = images.together([images.decode(contents[role], lambda size: images.within(size, side)) for role in VIEWS])
    (width, height), full = photo.image.size, true_disparity(contents["disparity"], example, photo.size)
    values = np.asarray(Image.fromarray(full).resize((width, height), Image.Resampling.NEAREST)) * width / photo.size[0]
    tall = min(height, image_size)
    count = 1 + -(-(height - tall) * (2 if example.split == "train" else 1) // tall)
    pieces = []
    for top in np.linspace(0, height - tall, count).round().astype(int).tolist():
        left, right = photo.cropped((0, top, width, top + tall))
        strip = values[top : top + tall]
        codes = np.rint(strip * STEPS_A_PIXEL * (strip < 2**16 / STEPS_A_PIXEL - 1)).astype(np.uint16)
        if codes.any():
            stored = {"right": right.encoded(), "disparity": images.to_bytes(Image.fromarray(codes), "PNG")}
            pieces.append(Piece(left, stored, {"size": [tall, width], "largest": _largest(strip)}))
    if not pieces:
        raise InputError(f"{example.files['disparity']} has no disparity under 511 pixels.", "Lower data.max_side.")
    return pieces
