"""TFRecord shards and their index, written and read without TensorFlow."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import google_crc32c
from tensorflow_datasets.proto import tf_example_pb2

from striate.components.core.artifact import Artifact, read_json
from striate.components.data.dataset import VIEWS
from striate.components.data.images import Photo

Kind = Literal["text", "image", "mask", "depth", "label", "integers", "floats"]
HEADER_BYTES = 12


@dataclass(frozen=True)
class RecordData:
    """What one record is made from."""

    photo: Photo
    values: dict[str, Any]  # of the task's FEATURES
    summary: Any  # a little JSON, for planning the model without reading records
    remark: tuple[str, str] | None = None  # a finding's kind, and what to say of the images that have it


@dataclass(frozen=True, slots=True)
class Entry:
    """Where one example's record is, and the few facts about it that planning needs."""

    id: str
    shard: str
    offset: int
    length: int
    summary: Any


def frame_record(values: dict[str, Any], kinds: dict[str, Kind]) -> bytes:
    """One tf.train.Example, with the lengths and checksums that TFRecord puts round it."""
    example = tf_example_pb2.Example()
    for name, kind in kinds.items():
        feature = example.features.feature[name]
        value = values[name]
        if kind == "floats":
            feature.float_list.value.extend(value)
        elif kind in ("label", "integers"):
            feature.int64_list.value.extend([value] if kind == "label" else value)
        else:
            feature.bytes_list.value.append(value.encode() if kind == "text" else value)
    payload = example.SerializeToString(deterministic=True)
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def entries(records: Artifact, split: str) -> list[Entry]:
    """A split's records in the order of their ids, which does not depend on how they were sharded."""
    listed = []
    for shard in records.facts["shards"][split]:
        path = str(records.folder / shard)
        listed += [Entry(row[0], path, *row[1:]) for row in read_json(index_of(Path(path)))["rows"]]
    return sorted(listed, key=lambda entry: entry.id)


def index_of(shard: Path) -> Path:
    return shard.parent / "index" / f"{shard.name}.json"


def payload(entry: Entry) -> bytes:
    descriptor = os.open(entry.shard, os.O_RDONLY)
    try:
        record = os.pread(descriptor, entry.length, entry.offset)
    finally:
        os.close(descriptor)
    if _checksum(record[HEADER_BYTES:-4]) != record[-4:]:
        raise OSError(f"{entry.shard} is damaged. Delete it, and the next run rebuilds it.")
    return record[HEADER_BYTES:-4]


def stored_views(entry: Entry) -> list[bytes]:
    features = tf_example_pb2.Example.FromString(payload(entry)).features.feature
    return [features[role].bytes_list.value[0] for role in VIEWS if role in features]
