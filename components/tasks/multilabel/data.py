"""Multi-label data: tables, labelling tools' tags, and the classes that object annotations show."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from striate.components.data import images, records
from striate.components.data.dataset import Example, Finding
from striate.components.data.formats import label_lists, layouts, manifest
from striate.components.data.formats.layouts import Layout
from striate.components.data.formats.objects import coco, cvat, label_studio, labelme, voc, yolo
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.labels import Labels
from striate.components.data.records import RecordData
from striate.components.data.renaming import Renaming
from striate.components.data.samples import scenes
from striate.components.tasks.reader import Reader
from striate.configs.errors import InputError
from striate.configs.schema import Data

Read = Callable[[Place], list[Example]]
SAMPLE_SCENES = 300
NO_LABEL = "none"  # in a `relabel` row, which cannot be empty


def _classes_shown(read_objects: Read, read_tags: Read | None = None) -> Read:
    """Reads the whole images' tags, or if there are none, each image's objects' classes."""

    def read(place: Place) -> list[Example]:
        if read_tags and (tagged := read_tags(place)):
            return tagged
        examples = read_objects(place)
        for example in examples:
            example.target = sorted({obj["label"] for obj in example.target["objects"] if obj["label"]})
        if examples:
            place.log.choose("An image's labels are the classes of its objects.")
        return examples

    return read


TAG_LAYOUTS = [
    Layout("csv", manifest.read_lists),
    Layout("cvat", cvat.read_tags),
    Layout("label_studio", label_studio.read_tags),
    Layout("labelme", labelme.read_tags),
]
LAYOUTS = [
    Layout("csv", manifest.read_lists),
    Layout("coco", _classes_shown(coco.read)),
    Layout("cvat", _classes_shown(cvat.read_objects, cvat.read_tags)),
    Layout("label_studio", _classes_shown(label_studio.read_objects, label_studio.read_tags)),
    Layout("labelme", _classes_shown(labelme.read_objects, labelme.read_tags)),
    Layout("voc", _classes_shown(voc.read_boxes), is_guess=True),
    Layout("yolo", _classes_shown(yolo.read), is_guess=True),
]


class MultilabelReader(Reader[Labels]):
    """An example's target is the sorted list of its labels."""

    features: ClassVar = {"label": records.INTEGERS}

    def write_files(self, data: Data, folder: Path) -> list[Finding]:
        return scenes.write(folder, SAMPLE_SCENES)

    def recognises(self, place: Place) -> bool:
        """Some image must have several labels, or the data is a classifier's."""
        return layouts.any_fits(place, TAG_LAYOUTS, lambda example: len(set(example.target)) > 1)

    def read(self, place: Place) -> list[Example]:
        cure = (
            "Name a CSV file with a column of paths, and a 0/1 column for each label or a column of lists. "
            "For a folder to each class, use the recipe `classify`."
        )
        return layouts.read(place, LAYOUTS, "labelled images", cure)

    def label(self, examples: list[Example], data: Data, log: ReadLog) -> Labels:
        renaming = Renaming(data.rename)
        renaming.require_known(name for example in examples for name in example.target)
        for example in examples:
            example.target = sorted({new for name in example.target if (new := renaming(name))})
        if not (classes := sorted({name for example in examples for name in example.target})):
            raise InputError(f"No image of {data.path or data.train} has a label.", "Label some, or ignore fewer.")
        return Labels(classes)

    def classes_of(self, example: Example) -> list[str]:
        return example.target

    def require_enough(self, examples: list[Example], labels: Labels, data: Data) -> None:
        for split in ("train", "test"):
            label_sets = {tuple(example.target) for example in examples if example.split == split}
            if len(label_sets) < 2:
                raise InputError(
                    f"Every {split} image of {data.path or data.train} has the same labels.",
                    "Add images with other labels, or with none.",
                )

    def encode(self, example: Example, contents: dict[str, bytes], labels: Labels, image_size: int) -> list[RecordData]:
        photo = images.decode(contents["image"], lambda size: images.for_square(size, image_size), pixels=labels.pixels)
        indexes = [labels.classes.index(name) for name in example.target]
        return [RecordData(photo, {"label": indexes}, indexes)]

    def target_from_label(self, label: str, origin: str) -> list[str]:
        return [] if label == NO_LABEL else label_lists.split(label)


READER = MultilabelReader
