"""Semantic segmentation data: mask folders, Pascal VOC, and polygons or RLE masks rasterised to class maps."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from PIL import Image

from striate.components.data import images, records
from striate.components.data.dataset import Example
from striate.components.data.formats import layouts
from striate.components.data.formats.layouts import Layout
from striate.components.data.formats.masks import mask_folders
from striate.components.data.formats.objects import coco, cvat, label_studio, labelme, object_checks
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.records import RecordData
from striate.components.data.renaming import Renaming
from striate.components.report import drawing
from striate.components.tasks.reader import Reader
from striate.components.tasks.semantic import UNLABELLED, SemanticLabels, mask_codes, targets
from striate.configs.errors import InputError
from striate.configs.schema import Data

OTHER_MASKS = r"SegmentationObject|panoptic_|_(instanceIds|color)\."
TILE = 1024  # larger images are stored in tiles, so that a random crop never decodes much more than it needs
SIDES = (512, 768, 1024, 1536, 2048, 3072)
KEPT_DETAIL = 0.93  # the mean IoU that a downscaled mask must keep with its original
SAMPLED_MASKS = 12


def _masks(place: Place) -> list[Example]:
    return mask_folders.read(place, OTHER_MASKS)


def _requiring_masks(read_objects: Callable[[Place], list[Example]]) -> Callable[[Place], list[Example]]:
    def read_outlines(place: Place) -> list[Example]:
        examples = read_objects(place)
        place.log.findings = [obj for obj in place.log.findings if obj.kind != "all_crowd"]  # crowds still label pixels
        objects = [obj for example in examples for obj in example.target["objects"]]
        for obj in objects:
            obj["segmentation"] = obj.get("segmentation") or obj.get("region")  # LabelMe fills its rectangles
        if examples and not any(obj["segmentation"] for obj in objects):
            source = examples[0].extra["source"]
            raise layouts.WrongTask(f"{source} has no outlines.", "For boxes alone, use the recipe `instances`.")
        return examples

    return read_outlines


LAYOUTS = [
    Layout("coco", _requiring_masks(coco.read)),
    Layout("cvat", _requiring_masks(cvat.read_objects)),
    Layout("label_studio", _requiring_masks(label_studio.read_objects)),
    Layout("labelme", _requiring_masks(labelme.read_objects)),
    Layout("masks", _masks, is_guess=True),
]


class SemanticReader(Reader[SemanticLabels]):
    features: ClassVar = {"mask": records.MASK}

    def recognises(self, place: Place) -> bool:
        return bool(_masks(place))

    def read(self, place: Place) -> list[Example]:
        cure = (
            "Put them in parallel folders such as images/ and masks/, with the same stems, and name the folder "
            "above both; or add outlines as COCO, CVAT, LabelMe or Label Studio export them."
        )
        return layouts.read(place, LAYOUTS, "images with masks", cure)

    def label(self, examples: list[Example], data: Data, log: ReadLog) -> SemanticLabels:
        if len({"mask" in example.files for example in examples}) > 1:
            raise InputError("Some splits have mask files and others outlines.", "Give every split in one format.")
        labels = (
            mask_codes.settle(examples, data, log)
            if "mask" in examples[0].files
            else _polygon_labels(examples, data, log)
        )
        return replace(
            labels, max_side=data.max_side or _choose_max_side(examples, labels), chooses_scale=not data.max_side
        )

    def classes_of(self, example: Example) -> list[str]:
        if "mask" in example.files:
            return sorted({name for _, name in example.target})
        return sorted(
            {"background", *(obj["label"] for obj in example.target["objects"] if obj["segmentation"])} - {None}
        )

    def require_enough(self, examples: list[Example], labels: SemanticLabels, data: Data) -> None:
        if len({name for example in examples if example.split == "train" for name in self.classes_of(example)}) < 2:
            raise InputError(
                f"The training masks of {data.path or data.train} have fewer than two classes.",
                "Check that they are not blank, and that data.ignore_label is not the background.",
            )

    def encode(
        self, example: Example, contents: dict[str, bytes], labels: SemanticLabels, image_size: int
    ) -> list[RecordData]:
        side = labels.max_side
        photo = images.decode(
            contents["image"], (lambda size: images.within(size, side)) if side else None, pixels=labels.pixels
        )
        mask = Image.fromarray(targets.class_map(example, contents.get("mask"), photo.size, photo.orientation, labels))
        mask = mask.resize(photo.image.size, Image.Resampling.NEAREST)
        columns, rows = (
            np.linspace(0, length, -(-length // TILE) + 1).round().astype(int).tolist() for length in mask.size
        )
        pieces = []
        for (top, bottom), (left, right) in itertools.product(itertools.pairwise(rows), itertools.pairwise(columns)):
            tile = mask.crop(box := (left, top, right, bottom))
            part = photo if tile.size == mask.size else photo.cropped(box)[0]
            pixels = {index: count for index, count in enumerate(tile.histogram()[:UNLABELLED]) if count}
            summary = {"size": tile.size, "pixels": [*pixels.items()], "sides": [max(photo.size), max(mask.size)]}
            pieces.append(RecordData(part, {"mask": images.to_bytes(tile, "PNG")}, summary))
        return pieces

    def working_size(self, size: images.Size, labels: SemanticLabels) -> images.Size:
        return images.within(size, labels.max_side) if labels.max_side else size

    def draw(
        self, example: Example, photo: images.Photo, labels: SemanticLabels
    ) -> tuple[Image.Image, Image.Image | None]:
        """The mask has each pixel's class index, or 255 where it is ignored."""
        mask = images.contents(example.files["mask"]) if "mask" in example.files else None
        indexes = targets.class_map(example, mask, photo.size, photo.orientation, labels)
        colours = labels.colours or drawing.palette(len(labels.classes))
        return drawing.overlay_labels(photo.image, indexes, colours), drawing.palette_image(indexes, colours)

    def has_objects(self, example: Example) -> bool:
        return "mask" not in example.files


def _polygon_labels(examples: list[Example], data: Data, log: ReadLog) -> SemanticLabels:
    object_checks.check_all(examples, Renaming(data.rename), log)
    objects = [obj for example in examples for obj in example.target["objects"]]
    names = {obj["label"] for obj in objects if obj["segmentation"]} - {None}
    if not 0 < len(names) < mask_codes.MAX_CLASSES:
        raise InputError(
            f"{examples[0].extra['source']} has outlines of {len(names)} classes; "
            f"from 1 to {mask_codes.MAX_CLASSES - 1} are needed.",
            "Merge or keep some with data.rename.",
        )
    if boxes := sum(not obj["segmentation"] for obj in objects):
        log.choose(f"{boxes} objects have a box but no outline, so their pixels count for nothing.")
    return SemanticLabels(["background", *sorted(names - {"background"})], kind="outlines")


def _choose_max_side(examples: list[Example], labels: SemanticLabels) -> int | None:
    """The smallest long side at which the masks keep their detail; None if they need full resolution.

    A phone photo of one large object is best downscaled; an aerial image of thin roads is not.
    """
    kept: dict[int, list[float]] = {side: [] for side in SIDES}
    longest = []
    for example in sorted(examples, key=lambda example: example.hashes["image"])[:SAMPLED_MASKS]:
        try:
            size, orientation = images.header(example.path) or ((0, 0), 1)
            longest.append(max(size))
            if max(size) > 1.25 * SIDES[0]:
                mask = images.contents(example.files["mask"]) if "mask" in example.files else None
                full = Image.fromarray(targets.class_map(example, mask, size, orientation, labels))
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
    intersection = np.bincount(before[before == after], minlength=256)
    sizes = np.bincount(np.append(before, after), minlength=256)
    present = np.flatnonzero(sizes[:UNLABELLED])
    return float(np.mean(intersection[present] / (sizes - intersection)[present])) if len(present) else 1.0


READER = SemanticReader
