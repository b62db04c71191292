"""Each image of a data set with its classes. A version stores this list, so that later label changes are detected."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from striate.components import tasks
from striate.components.core import version_files
from striate.components.core.artifact import read_json
from striate.components.data import lineage
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact


class LabelledImage(NamedTuple):
    pixel_hash: str
    split: str
    position: float | None  # in the automatic split; lets another workspace reproduce it
    classes: list[str]


def of_data(data: IngestArtifact, records: PreprocessArtifact) -> list[LabelledImage]:
    classes_of = tasks.reader_for(data.result.task).classes_of
    return [
        LabelledImage(example.pixel_hash, str(example.split), example.position, classes_of(example))
        for example in lineage.readable(data, records)
    ]


def of_version(folder: Path) -> list[LabelledImage]:
    """Empty for a version from release 0.3.0 or before."""
    path = folder / version_files.IMAGES
    return [LabelledImage(*row) for row in read_json(path)] if path.exists() else []


def classes_by_image(images: list[LabelledImage]) -> dict[str, frozenset[str]]:
    """By pixel hash. The same pixels filed under two labels have both."""
    classes: dict[str, frozenset[str]] = defaultdict(frozenset)
    for image in images:
        classes[image.pixel_hash] |= frozenset(image.classes)
    return dict(classes)


def images_by_class(images: list[LabelledImage], split: str) -> Counter[str]:
    return Counter(name for image in images if image.split == split for name in image.classes)
