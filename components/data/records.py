"""TFRecord shards and their index, written and read without TensorFlow."""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import google_crc32c
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.proto import tf_example_pb2

from striate.components.core.artifact import read_json
from striate.components.data.images import Photo
from striate.components.preprocess.result import PreprocessArtifact

HEADER_BYTES = 12


@dataclass(frozen=True)
class Kind:
    """A type of feature: how it is written, parsed, and described to TensorFlow Datasets."""

    dtype: Literal["string", "int64", "float32"]
    tfds_feature: Callable[[list[str]], Any]  # given the class names
    is_list: bool = False


TEXT = Kind("string", lambda _: tfds.features.Text())
IMAGE = Kind("string", lambda _: tfds.features.Image())  # JPEG or PNG; the input pipeline decodes it
MASK = Kind("string", lambda _: tfds.features.Image(shape=(None, None, 1), dtype=np.uint8))
DEPTH = Kind("string", lambda _: tfds.features.Image(shape=(None, None, 1), dtype=np.uint16))
LABEL = Kind("int64", lambda classes: tfds.features.ClassLabel(names=classes))
INTEGERS = Kind("int64", lambda _: tfds.features.Sequence(np.int64), is_list=True)
FLOATS = Kind("float32", lambda _: tfds.features.Sequence(np.float32), is_list=True)
COMMON_FEATURES = {"id": TEXT, "image": IMAGE}  # of every task's records


@dataclass(frozen=True)
class RecordData:
    """What one record is made from."""

    photo: Photo
    values: dict[str, Any]  # of the reader's `features`
    summary: Any  # a little JSON, for planning the model without reading records
    remark: tuple[str, str] | None = None  # a finding's kind, and what to say of the images that have it


@dataclass(frozen=True, slots=True)
class Entry:
    """An index entry: where one example's record is, and its summary for planning the model."""

    id: str
    shard: str
    offset: int
    length: int
    summary: Any

    @property
    def stratum(self) -> str:
        """Records with the same summary are sampled as one stratum. A classifier's summary is its class."""
        return str(self.summary)


def frame_record(values: dict[str, Any], kinds: dict[str, Kind]) -> bytes:
    """One tf.train.Example, with the lengths and checksums that TFRecord puts round it."""
    example = tf_example_pb2.Example()
    for name, kind in kinds.items():
        feature = example.features.feature[name]
        lists = {"string": feature.bytes_list, "int64": feature.int64_list, "float32": feature.float_list}
        value = values[name].encode() if kind is TEXT else values[name]
        lists[kind.dtype].value.extend(value if kind.is_list else [value])
    payload = example.SerializeToString(deterministic=True)
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def entries(records: PreprocessArtifact, split: str) -> list[Entry]:
    """A split's records in the order of their ids, which does not depend on how they were sharded."""
    listed = []
    for shard in records.result.shards[split]:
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


def stored_views(entry: Entry, roles: list[str]) -> list[bytes]:
    features = tf_example_pb2.Example.FromString(payload(entry)).features.feature
    return [features[role].bytes_list.value[0] for role in roles]
