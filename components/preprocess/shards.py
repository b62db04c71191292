"""The Beam worker: turns one job file of examples into one shard. No image bytes leave the worker."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from striate.components import tasks
from striate.components.core import parallel
from striate.components.core.artifact import digest
from striate.components.core.storage import opened
from striate.components.data import colour, images, pixel_range, records
from striate.components.data.dataset import MISSING_HASH, Example
from striate.components.data.labels import Labels
from striate.components.data.rasters import Raster
from striate.configs.errors import InputError, ReadFault

FEW_LEVELS = 16
CHUNK = 8  # examples a thread takes at a time; handing over a tiny image costs as much as encoding it


def write_shard(job: str, folder: str, task: str, labels: Labels, image_size: int) -> colour.Moments:
    """Writes the shard and its index beside the job, and returns the moments of its training pixels."""
    reader = tasks.reader_for(task)
    shard = Path(job).with_suffix(".shard")
    examples = _examples_of(job, folder)
    kinds = records.COMMON_FEATURES | reader.features
    index: dict[str, Any] = {"rows": [], "unreadable": {}, "errors": [], "faults": [], "sizes": [], "remarks": {}}

    def encode(example: Example) -> list[tuple[str, bytes, Any, colour.Moments]]:
        tiles = []
        try:
            tiles = reader.encode(example, _contents(example), labels, image_size)
            index["sizes"].append(tiles[0].photo.size)
            if remark := tiles[0].remark or _lost_contrast(tiles):
                index["remarks"][example.id] = remark
        except images.UnreadableImage as error:
            index["unreadable"][example.id] = str(error)
        except InputError as error:  # returned as data, since runners wrap or lose exceptions
            index["errors"].append(str(error))
        except ReadFault as error:
            index["faults"].append(str(error))
        return [
            (
                example.id,
                records.frame_record({"id": example.id, "image": tile.photo.encoded(), **tile.values}, kinds),
                tile.summary,
                colour.moments_of(np.asarray(tile.photo.image)) if example.split == "train" else colour.NO_PIXELS,
            )
            for tile in tiles
        ]

    total = colour.NO_PIXELS
    chunks = [examples[start : start + CHUNK] for start in range(0, len(examples), CHUNK)]
    with opened(f"{folder}/{shard}", "wb") as file:
        for results in parallel.parallel_map(
            lambda chunk: [row for example in chunk for row in encode(example)], chunks
        ):
            for example_id, record, summary, moments in results:
                index["rows"].append([example_id, file.tell(), len(record), summary])
                file.write(record)
                total = colour.add([total, moments])
    save({**index, "moments": total}, f"{folder}/{records.index_of(shard)}")
    return total


def save(value: Any, place: str) -> None:
    with opened(place, "wb") as file:
        file.write(json.dumps(value).encode())


def measure_ranges(job: str, folder: str, bands: list[int] | None) -> list[list[pixel_range.Extent]]:
    """The ranges of the job's 16-bit and float images. Unreadable ones are reported when their shard is written."""

    def measure(example: Example) -> list[pixel_range.Extent]:
        with contextlib.suppress(images.UnreadableImage, ReadFault, ValueError):
            stored = images.open_stored(images.contents(example.path))
            if isinstance(stored, Raster) and stored.is_deep:
                return pixel_range.extents(stored, bands)
        return []

    return list(filter(None, parallel.parallel_map(measure, _examples_of(job, folder))))


def _examples_of(job: str, folder: str) -> list[Example]:
    with opened(f"{folder}/{job}", "rb") as file:
        return [Example(**json.loads(line)) for line in file.read().splitlines()]


def _lost_contrast(tiles: list[records.RecordData]) -> tuple[str, str] | None:
    raster = tiles[0].photo.raster
    if not (raster and raster.is_deep):
        return None
    levels = [np.ptp(np.asarray(tile.photo.image.convert("L"))) for tile in tiles]
    if max(levels) < FEW_LEVELS and len(np.unique(raster.values[..., 0])) > 4 * FEW_LEVELS:
        return (
            "low_contrast",
            "lose their contrast in the data's pixel range. Check their scale, or set data.pixel_range",
        )
    return None


def _contents(example: Example) -> dict[str, bytes]:
    contents = {}
    for role, path in example.files.items():
        try:
            contents[role] = images.contents(path)
        except images.UnreadableImage:
            if example.hashes[role].startswith(MISSING_HASH):
                raise
            raise ReadFault(path, OSError("it was there a moment ago, or this worker does not see it")) from None
        if digest(contents[role]) != example.hashes[role]:
            raise ReadFault(path, OSError("it changed while it was being read"))
    return contents
