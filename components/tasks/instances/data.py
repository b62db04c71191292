"""Object data: COCO, YOLO, Pascal VOC, labelling tools' own files and instance-id masks."""

from collections import Counter
from typing import ClassVar

import numpy as np
from PIL import Image

from striate.components.data import images, records, segmentation
from striate.components.data.dataset import Example
from striate.components.data.formats import layouts
from striate.components.data.formats.layouts import Layout
from striate.components.data.formats.masks import instance_masks
from striate.components.data.formats.objects import coco, cvat, label_studio, labelme, object_checks, voc, yolo
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.records import RecordData
from striate.components.data.renaming import Renaming
from striate.components.tasks.instances import MASK_SIDE, InstancesLabels
from striate.components.tasks.instances.overlay import draw_objects
from striate.components.tasks.reader import Reader
from striate.configs.errors import InputError
from striate.configs.schema import Data

TINY = 4  # pixels of the input: the finest stride
ZOOM_HEADROOM = 1.6  # stored images may be this much larger than the input, so that zooming in stays sharp
MAX_OBJECTS = 2000


def _voc_boxes(place: Place) -> list[Example]:
    """VOC's own masks cover only some of its images, but they are what makes it an instance data set."""
    has_masks = any(path.startswith(str(place.path / "SegmentationObject")) for path in place.files)
    return [] if has_masks and not place.data.format else voc.read_boxes(place)


LAYOUTS = [
    Layout("coco", coco.read),
    Layout("cvat", cvat.read_objects),
    Layout("label_studio", label_studio.read_objects),
    Layout("labelme", labelme.read_objects),
    Layout("voc", _voc_boxes, is_guess=True),
    Layout("yolo", yolo.read, is_guess=True),
    Layout("masks", instance_masks.read, is_guess=True, is_last_resort=True),
]


class InstancesReader(Reader[InstancesLabels]):
    features: ClassVar = {
        "boxes": records.FLOATS,  # y1, x1, y2, x2 in fractions of the image
        "classes": records.INTEGERS,
        "crowd": records.INTEGERS,
        "masks": records.MASK,  # one square per object, stacked vertically
    }

    def recognises(self, place: Place) -> bool:
        """Masks alone more likely mean semantic segmentation, and tags alone classification."""
        annotated = [Layout("voc", voc.read_boxes, True), *LAYOUTS[:-1]]
        return layouts.any_fits(place, annotated, lambda example: bool(example.target["objects"]))

    def read(self, place: Place) -> list[Example]:
        cure = "Export the labels as COCO, YOLO, VOC, CVAT, LabelMe or Label Studio do, or as instance-id masks."
        return layouts.read(place, LAYOUTS, "labelled objects", cure)

    def label(self, examples: list[Example], data: Data, log: ReadLog) -> InstancesLabels:
        renaming = Renaming(data.rename)
        object_checks.check_all(examples, renaming, log)
        for example in examples:
            example.target["objects"] = [obj for obj in example.target["objects"] if obj["label"] is not None]
        if busy := next((example for example in examples if len(example.target["objects"]) > MAX_OBJECTS), None):
            raise InputError(f"{busy.path} has more than {MAX_OBJECTS} objects.", "Cut such images into tiles.")
        objects = [obj for example in examples for obj in example.target["objects"]]
        kinds = Counter(bool(obj["segmentation"]) for obj in objects if not obj["crowd"])
        if not kinds:
            raise InputError(
                f"{examples[0].extra['source']} and the other label files hold no single objects.",
                "Check the export. If its objects are marked iscrowd, add data.crowds=objects.",
            )
        has_masks = kinds[True] >= kinds[False]
        if len(kinds) > 1:
            outcome = "The others teach and test boxes only." if has_masks else "The model learns boxes only."
            log.report("partial_masks", f"{kinds[True]} of {kinds.total()} objects have an outline. {outcome}")
        ids = {}
        # Test examples come last, so that their category ids win: results are scored against the test file.
        for example in sorted(examples, key=lambda example: example.split == "test"):
            ids.update({renaming(name): number for name, number in example.extra.pop("category_ids", {}).items()})
        names = sorted({obj["label"] for obj in objects}, key=lambda name: (str(ids.get(name, "")).zfill(12), name))
        category_ids = [ids.get(name, index) for index, name in enumerate(names, 1)]
        return InstancesLabels(names, has_masks=has_masks, category_ids=category_ids)

    def classes_of(self, example: Example) -> list[str]:
        return sorted({obj["label"] for obj in example.target["objects"] if not obj["crowd"]})

    def require_enough(self, examples: list[Example], labels: InstancesLabels, data: Data) -> None:
        for split in ("train", "test"):
            if not any(self.classes_of(example) for example in examples if example.split == split):
                raise InputError(
                    f"No {split} image has an object.", f"Label some, or name the split with data.{split}."
                )

    def encode(
        self, example: Example, contents: dict[str, bytes], labels: InstancesLabels, image_size: int
    ) -> list[RecordData]:
        photo = images.decode(
            contents["image"], lambda size: images.within(size, round(ZOOM_HEADROOM * image_size)), pixels=labels.pixels
        )
        objects = example.target["objects"]
        width, height = photo.size
        boxes = [object_checks.clip_box(obj["box"], photo.size) for obj in objects]
        masks = np.zeros((max(1, len(objects)), MASK_SIDE, MASK_SIDE), np.uint8)
        for index, (obj, box) in enumerate(zip(objects, boxes, strict=True)):
            if labels.has_masks and obj["segmentation"] and not obj["crowd"]:
                masks[index] = _within_box(obj["segmentation"], box, photo.size)
        fractions = np.reshape(boxes, (-1, 4))[:, [1, 0, 3, 2]] / [height, width, height, width]
        values = {
            "boxes": fractions.ravel().tolist(),
            "classes": [labels.classes.index(obj["label"]) for obj in objects],
            "crowd": [int(obj["crowd"]) for obj in objects],
            "masks": images.to_bytes(Image.fromarray(masks.reshape(-1, MASK_SIDE)), "PNG"),
        }
        sizes = (fractions[:, 2:] - fractions[:, :2])[[not obj["crowd"] for obj in objects]]
        summary = {"size": [height, width], "count": len(objects), "objects": sizes.round(4).tolist()}
        is_tiny = np.sqrt((sizes * [height, width]).prod(1)) * image_size / max(photo.size) < TINY
        remark = (
            "tiny_objects",
            f"have objects under {TINY} pixels at this input size. Raise data.image_size to find them",
        )
        return [RecordData(photo, values, summary, remark if is_tiny.any() else None)]

    def draw(
        self, example: Example, photo: images.Photo, labels: InstancesLabels
    ) -> tuple[Image.Image, Image.Image | None]:
        """The mask numbers the objects from 1."""
        objects = example.target["objects"]
        numbers = np.zeros(photo.size[::-1], np.uint16)
        for number, obj in sorted(enumerate(objects, 1), key=lambda item: -item[1]["area"]):
            if obj["segmentation"]:
                numbers[segmentation.to_mask(obj["segmentation"], photo.size) > 0] = number
        mask = Image.fromarray(numbers) if labels.has_masks else None
        return draw_objects(photo.image, objects, labels.classes, 480), mask

    def has_objects(self, example: Example) -> bool:
        return True


def _within_box(shape: segmentation.Segmentation, box: list[float], size: images.Size) -> np.ndarray:
    """Crops a segmentation to its box and resizes it to MASK_SIDE, as coverage from 0 to 255."""
    if isinstance(shape, list):
        # Drawing at the image's own size would cost a full image for every object.
        side = 4 * MASK_SIDE
        scale = 4 * MASK_SIDE / np.maximum(np.subtract(box[2:], box[:2]), 1e-3)
        moved = [
            ((np.reshape(part, (-1, 2)) - box[:2]) * scale).clip(-50 * side, 50 * side).ravel().tolist()
            for part in shape
        ]
        return np.asarray(Image.fromarray(255 * segmentation.to_mask(moved, (side, side))).reduce(4))
    mask = Image.fromarray(255 * segmentation.to_mask(shape, size))
    return np.asarray(
        mask.resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BILINEAR, box=(box[0], box[1], box[2], box[3]))
    )


READER = InstancesReader
