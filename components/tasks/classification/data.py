"""Classification data: class folders, CSV manifests, labelling tools' exports and TensorFlow Datasets."""

import contextlib
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import ClassVar

import numpy as np

from striate.components.analysis import label_issues
from striate.components.core.files import some
from striate.components.data import images, records
from striate.components.data.dataset import Example, Finding
from striate.components.data.formats import class_folders, layouts, manifest
from striate.components.data.formats.layouts import Layout
from striate.components.data.formats.objects import cvat, label_studio, labelme
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.labels import Labels
from striate.components.data.records import RecordData
from striate.components.data.renaming import Renaming
from striate.components.ingest import audit
from striate.components.tasks.reader import Reader
from striate.configs.errors import InputError
from striate.configs.schema import Data

LAYOUTS = [
    Layout("csv", manifest.read),
    Layout("label_studio", label_studio.read_classes),
    Layout("cvat", cvat.read_classes),
    Layout("labelme", labelme.read_classes),
    Layout("folders", class_folders.read, is_guess=True, is_last_resort=True),
]
SEPARATORS = re.compile(r"[\s,;|\[\]'\"]+")


class ClassificationReader(Reader[Labels]):
    features: ClassVar = {"label": records.LABEL}

    def write_files(self, data: Data, folder: Path) -> list[Finding]:
        if data.tfds:
            from striate.components.data.formats import tfds_source

            return tfds_source.unpack(data.tfds, folder)
        from striate.components.data.samples import digits

        return digits.write(folder)

    def recognises(self, place: Place) -> bool:
        return True  # whatever no other task claims

    def read(self, place: Place) -> list[Example]:
        cure = "Put each class's images in a folder of its own, or name a CSV file with path and label columns."
        examples = layouts.read(place, LAYOUTS, "labelled images", cure)
        if place.log.layouts[-1] != "folders" and not (place.is_file or place.data.format):
            _require_most_of_the_folders(examples, place)
        return examples

    def label(self, examples: list[Example], data: Data, log: ReadLog) -> Labels:
        renaming = Renaming(data.rename)
        renaming.require_known(example.target for example in examples)
        for example in examples:
            example.target = renaming(example.target)
        examples[:] = [example for example in examples if example.target is not None]
        if "csv" in log.layouts:
            _refuse_lists_of_classes(examples, set(renaming.names.values()), log)
        splits = defaultdict(set)
        for example in examples:
            splits[example.target].add(example.split)
        for names in audit.similar_names(splits):
            # `Rose` in one split and `rose` in another are one class; `A` beside `a` in the same split may be two.
            if sum(len(splits[name]) for name in names) == len(set().union(*map(splits.get, names))):  # type: ignore[arg-type]
                kept = max(names, key=lambda name: "train" in splits[name])
                log.report("similar_classes", f"Read {' and '.join(map(repr, names))} as one class, {kept!r}.")
                for example in examples:
                    example.target = kept if example.target in names else example.target
        return Labels(sorted({example.target for example in examples}))

    def classes_of(self, example: Example) -> list[str]:
        return [example.target]

    def require_enough(self, examples: list[Example], labels: Labels, data: Data) -> None:
        trained = {example.target for example in examples if example.split == "train"}
        if len(trained) < 2:
            raise InputError(
                f"{data.path or data.train or data.tfds} has only one class to train on, {min(trained)!r}.",
                "A classifier needs two or more. Add a folder or label for the other images.",
            )

    def encode(self, example: Example, contents: dict[str, bytes], labels: Labels, image_size: int) -> list[RecordData]:
        photo = images.decode(contents["image"], lambda size: images.for_square(size, image_size), pixels=labels.pixels)
        index = labels.classes.index(example.target)
        return [RecordData(photo, {"label": index}, index)]

    def image_label(self, example: Example) -> str:
        return example.target

    def target_from_label(self, label: str, origin: str) -> str:
        return label

    def find_label_issues(self, examples: list[Example], embeddings: np.ndarray) -> list[Finding]:
        return label_issues.find(examples, embeddings)


def _require_most_of_the_folders(examples: list[Example], place: Place) -> None:
    """A label file overrides folder names, but one that covers under half of their images may be a stray file."""
    in_folders = []
    with contextlib.suppress(InputError):
        in_folders = class_folders.read(Place(place.path))
    listed = {example.path for example in examples}
    covered = {example.target for example in in_folders if example.path in listed}
    if len(in_folders) > 2 * len(listed) and len({example.target for example in in_folders}) > 1 and len(covered) != 1:
        raise InputError(
            f"{place.path} has {len(in_folders)} images in class folders, and a label file for {len(listed)}.",
            f"Choose with data.format=folders or data.format={place.log.layouts[-1]}.",
        )


def _refuse_lists_of_classes(examples: list[Example], chosen: set[str | None], log: ReadLog) -> None:
    """Detects multi-label cells, such as `rust blight` beside `rust` and `blight`. `chosen` names are exempt."""
    counts = Counter(example.target for example in examples)
    words = {name: set(filter(None, SEPARATORS.split(name))) for name in counts}
    single = {word for own in words.values() if len(own) == 1 for word in own}
    lists = sorted(name for name, own in words.items() if len(own) > 1 and own <= single and name not in chosen)
    if len(lists) > 1:
        raise InputError(
            f"The data is multi-label: {some(map(repr, lists))} each list several of its classes.",
            "Use the recipe `multilabel`. To make each list one class, name it with data.rename.",
        )
    for name in lists:
        message = f"{name!r} is read as one class, but lists several. If the data is multi-label, use `multilabel`."
        log.report("multi_label", message, [example.path for example in examples if example.target == name])


READER = ClassificationReader
