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
from striate.components.tasks.instances import InstancesLabels
from striate.components.tasks.instances.encoding import encode_records
from striate.components.tasks.instances.overlay import draw_objects
from striate.components.tasks.reader import Reader
from striate.configs.errors import InputError
from striate.configs.schema import Data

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
        return encode_records(example.target["objects"], contents["image"], labels, image_size)

    def object_sizes(self, example: Example) -> list[tuple[float, float]]:
        boxes = [obj["box"] for obj in example.target["objects"] if not obj["crowd"]]
        return [(max(right - left, 0), max(bottom - top, 0)) for left, top, right, bottom in boxes]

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


READER = InstancesReader
