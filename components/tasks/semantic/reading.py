"""Segmentation data: mask folders, Pascal VOC, and COCO outlines drawn as class maps."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from striate.components import images
from striate.components.dataset import Example, Finding, Labels
from striate.components.files import walk
from striate.components.formats import coco, mask_folders, object_checks, scenes, unsupported
from striate.components.records import Kind, Piece
from striate.components.tasks.semantic import codes, truth
from striate.configs.errors import InputError
from striate.configs.schema import Data

FEATURES: dict[str, Kind] = {"mask": "mask"}
HAS_IMAGE_LABELS = False
OTHER_MASKS = r"SegmentationObject|panoptic_|_(instanceIds|color)\."
TILE = 1024  # larger images are stored in tiles, so that a random crop never decodes much more than it needs
SIDES = (512, 768, 1024, 1536, 2048, 3072)
KEPT_DETAIL = 0.93  # the mean IoU that masks must keep with themselves when shrunk
SAMPLED_MASKS = 12


def write_files(data: Data, folder: Path) -> list[Finding]:
    return scenes.write(folder)


def recognises(place: Path) -> bool:
    return place.is_dir() and bool(mask_folders.read(place, [], OTHER_MASKS))


def read(place: Path, data: Data, findings: list[Finding]) -> list[Example]:
    examples = mask_folders.read(place, findings, OTHER_MASKS, place != data.path) if place.is_dir() else []
    examples = examples or coco.read(place, walk(place) if place.is_dir() else [], data.image_folder, findings)
    if not examples:
        raise unsupported.refusal(
            place,
            "images with masks",
            "Put them in parallel folders such as images/ and masks/, with the same stems, or add a COCO JSON file.",
        )
    return examples


def label(examples: list[Example], data: Data, findings: list[Finding]) -> Labels:
    if len({"mask" in example.files for example in examples}) > 1:
        raise InputError("Some splits have mask files and others COCO outlines.", "Give every split in one format.")
    labels = codes.settle(examples, data, findings) if "mask" in examples[0].files else _outlined(examples, findings)
    labels.encoding["max_side"] = data.max_side or _enough_side(examples, labels)
    return labels


def _outlined(examples: list[Example], findings: list[Finding]) -> Labels:
    object_checks.check_all(examples, findings)
    names = {found["label"] for example in examples for found in example.target["objects"] if found["segmentation"]}
    if not 0 < len(names) < codes.MAX_CLASSES:
        raise InputError(
            f"{examples[0].extra['source']} has outlines of {len(names)} classes; "
            f"from 1 to {codes.MAX_CLASSES - 1} are needed.",
            "For boxes alone, use the recipe `instances`.",
        )
    return Labels(["background", *sorted(names - {"background"})], {"kind": "outlines"}, {"colours": None})


def classes_of(example: Example) -> list[str]:
    if "mask" in example.files:
        return example.target
    return sorted({"background", *(found["label"] for found in example.target["objects"])})


def require_enough(examples: list[Example], labels: Labels, data: Data) -> None:
    if len({name for example in examples if example.split == "train" for name in classes_of(example)}) < 2:
        raise InputError(
            f"The training masks of {data.path or data.train} have fewer than two classes.",
            "Check that they are not blank, and that data.ignore_label is not the background.",
        )


def _enough_side(examples: list[Example], labels: Labels) -> int | None:
    """The longest side at which the masks keep their detail; None if they need all that they have.

    A phone photo of one large thing is best seen shrunk, and an aerial image of thin roads is not.
    """
    kept: dict[int, list[float]] = {side: [] for side in SIDES}
    longest = []
    for example in sorted(examples, key=lambda example: example.hashes["image"])[:SAMPLED_MASKS]:
        try:
            size, orientation = images.header(example.path) or ((0, 0), 1)
            longest.append(max(size))
            if max(size) > 1.25 * SIDES[0]:
                mask = images.contents(example.files["mask"]) if "mask" in example.files else None
                full = Image.fromarray(truth.class_map(example, mask, size, orientation, labels))
                for side in SIDES:
                    kept[side].append(_kept_detail(full, side // 2))  # the network resolves about two pixels
        except images.UnreadableImage:
            continue
    fitting = [side for side in SIDES if 1.25 * side < np.median(longest) and np.mean(kept[side]) >= KEPT_DETAIL]
    return fitting[0] if fitting else None


def _kept_detail(mask: Image.Image, side: int) -> float:
    sample = images.within(mask.size, 1500)
    coarse = mask.resize(images.within(mask.size, side), Image.Resampling.NEAREST)
    before, after = (np.asarray(image.resize(sample, Image.Resampling.NEAREST)).ravel() for image in (mask, coarse))
    both, sizes = (
        np.bincount(before[before == after], minlength=256),
        np.bincount(np.append(before, after), minlength=256),
    )
    present = np.flatnonzero(sizes[: truth.UNLABELLED])
    return float(np.mean(both[present] / (sizes - both)[present])) if len(present) else 1.0


def encode(example: Example, contents: dict[str, bytes], labels: Labels, image_size: int) -> list[Piece]:
    side = labels.encoding["max_side"]
    photo = images.decode(contents["image"], (lambda size: images.within(size, side)) if side else None)
    mask = Image.fromarray(truth.class_map(example, contents.get("mask"), photo.size, photo.orientation, labels))
    mask = mask.resize(photo.image.size, Image.Resampling.NEAREST)
    columns, rows = (
        np.linspace(0, length, -(-length // TILE) + 1).round().astype(int).tolist() for length in mask.size
    )
    pieces = []
    for (top, bottom), (left, right) in itertools.product(itertools.pairwise(rows), itertools.pairwise(columns)):
        tile = mask.crop(box := (left, top, right, bottom))
        part = photo if tile.size == mask.size else photo.cropped(box)[0]
        pixels = {index: count for index, count in enumerate(tile.histogram()[: truth.UNLABELLED]) if count}
        pieces.append(
            Piece(part, {"mask": images.to_bytes(tile, "PNG")}, {"size": tile.size, "pixels": [*pixels.items()]})
        )
    return pieces
