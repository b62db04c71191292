"""Unlabelled images, in the folders that anomaly detection reads."""

from typing import ClassVar

from striate.components.data import images, records
from striate.components.data.dataset import Example
from striate.components.data.formats.place import Place
from striate.components.data.records import RecordData
from striate.components.tasks.anomaly import NORMAL, AnomalyLabels
from striate.components.tasks.anomaly.folders import FolderReader, listed

MAX_ROUNDING = 31  # pixels: the network rounds its input's side up to its size multiple


class AutoencoderReader(FolderReader):
    features: ClassVar = {"is_normal": records.INTEGERS}

    def recognises(self, place: Place) -> bool:
        if place.is_file or place.with_suffix(".csv", ".tsv"):
            return False
        return {example.target for example in listed(place) if example.split in (None, "train")} == {""}

    def encode(
        self, example: Example, contents: dict[str, bytes], labels: AnomalyLabels, image_size: int
    ) -> list[RecordData]:
        photo = images.decode(
            contents["image"], lambda size: images.for_square(size, image_size + MAX_ROUNDING), pixels=labels.pixels
        )
        return [RecordData(photo, {"is_normal": [int(example.target == NORMAL)]}, max(photo.size))]


READER = AutoencoderReader
