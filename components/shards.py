"""What a Beam worker does: turn one job file of examples into one shard. No image bytes leave the worker."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from striate.components import colour, images, parallel, records, tasks
from striate.components.artifact import digest
from striate.components.dataset import Example, Labels
from striate.components.storage import opened
from striate.configs.errors import InputError

TURN = 8  # examples a thread takes at a time; handing over a tiny image costs as much as encoding it


def write_shard(job: str, folder: str, task: str, labels: Labels, image_size: int) -> colour.Moments:
    """Writes the shard and its index beside the job, and returns the moments of its training pixels."""
    reader, shard = tasks.reading(task), Path(job).with_suffix(".shard")
    with opened(f"{folder}/{job}", "rb") as file:
        examples = [Example(**json.loads(line)) for line in file.read().splitlines()]
    kinds: dict[str, records.Kind] = {"id": "text", "image": "image", **reader.FEATURES}
    index: dict[str, Any] = {"rows": [], "unreadable": {}, "errors": [], "sizes": [], "remarks": {}}

    def encode(example: Example) -> list[tuple[str, bytes, Any, colour.Moments]]:
        pieces = []
        try:
            pieces = reader.encode(example, _contents(example), labels, image_size)
            index["sizes"].append(pieces[0].photo.size)
            if pieces[0].remark:
                index["remarks"][example.id] = pieces[0].remark
        except images.UnreadableImage as error:
            index["unreadable"][example.id] = str(error)
        except InputError as error:  # as data, since runners wrap or lose exceptions
            index["errors"].append(str(error))
        return [
            (
                example.id,
                records.framed({"id": example.id, "image": piece.photo.encoded(), **piece.values}, kinds),
                piece.summary,
                colour.moments_of(np.asarray(piece.photo.image)) if example.split == "train" else colour.NO_PIXELS,
            )
            for piece in pieces
        ]

    total, turns = colour.NO_PIXELS, [examples[start : start + TURN] for start in range(0, len(examples), TURN)]
    with opened(f"{folder}/{shard}", "wb") as file:
        for results in parallel.in_order(lambda turn: [row for example in turn for row in encode(example)], turns):
            for example_id, record, summary, moments in results:
                index["rows"].append([example_id, file.tell(), len(record), summary])
                file.write(record)
                total = colour.add([total, moments])
    save({**index, "moments": total}, f"{folder}/{records.index_of(shard)}")
    return total


def save(value: Any, place: str) -> None:
    with opened(place, "wb") as file:
        file.write(json.dumps(value).encode())


def _contents(example: Example) -> dict[str, bytes]:
    contents = {}
    for role, path in example.files.items():
        contents[role] = images.contents(path)
        if digest(contents[role]) != example.hashes[role]:
            raise InputError(f"{path} changed while it was being read.", "Run again once the data is at rest.")
    return contents
