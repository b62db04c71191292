"""Exports the data as Striate read it, for review: a table, COCO annotations and a sample of images."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from striate.components.core import parallel
from striate.components.core.sampling import stratified_sample
from striate.components.core.spreadsheets import escape_formula, sheet
from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.data.labels import Labels
from striate.components.tasks.reader import Reader
from striate.configs.errors import InputError

TABLE = "examples.csv"
ANNOTATIONS = "annotations.json"
IMAGES = "images"
MASKS = "masks"
MAX_SAMPLES = 50


class Sample(NamedTuple):
    example: Example
    image: Image.Image  # as a model is given it, at its full size
    overlay: Image.Image
    mask: Image.Image | None


def labels_of(example: Example, reader: Reader) -> list[str]:
    label = reader.image_label(example)
    return reader.classes_of(example) if label is None else [label]


def samples(examples: list[Example], reader: Reader, labels: Labels, count: int) -> Iterator[Sample]:
    """Stratified by split and labels."""
    chosen = stratified_sample(examples, count, lambda example: (example.split, *labels_of(example, reader)))

    def sample(example: Example) -> Sample | None:
        with contextlib.suppress(images.UnreadableImage, InputError):  # findings say what is wrong with it
            photo = images.read(example.path, pixels=labels.pixels)
            return Sample(example, photo.image, *reader.draw(example, photo, labels))
        return None

    return filter(None, parallel.parallel_map(sample, chosen))


def write(examples: list[Example], reader: Reader, labels: Labels, out: Path) -> list[str]:
    """Returns the files written, relative to `out`."""
    written = [TABLE]
    names: dict[str, str] = {}
    for sample in samples(examples, reader, labels, MAX_SAMPLES):
        stem = Path(sample.example.path).stem[:200]
        numbered = (f"{stem}-{number}.png" for number in itertools.count(2))
        taken = {name.casefold() for name in names.values()}
        name = next(name for name in itertools.chain([f"{stem}.png"], numbered) if name.casefold() not in taken)
        names[sample.example.id] = name
        for folder, image in ((IMAGES, sample.image), (MASKS, sample.mask)):
            if image:
                (out / folder).mkdir(exist_ok=True)
                (out / folder / name).write_bytes(images.to_bytes(image, "PNG"))
                written.append(f"{folder}/{name}")
    examples = sorted(examples, key=lambda example: example.path)
    with sheet(out / TABLE, ["path", "split", "labels", "sample"]) as table:
        for example in examples:
            row = {"path": example.path, "split": example.split, "labels": ";".join(labels_of(example, reader))}
            table.writerow(
                {column: escape_formula(cell) for column, cell in (row | {"sample": names.get(example.id)}).items()}
            )
    if examples and reader.has_objects(examples[0]):
        (out / ANNOTATIONS).write_text(json.dumps(_coco(examples, labels)))
        written.append(ANNOTATIONS)
    return written


def _coco(examples: list[Example], labels: Labels) -> dict[str, Any]:
    ids = {name: number for number, name in enumerate(labels.classes, 1)}
    listed = []
    annotations: list[dict[str, Any]] = []
    for number, example in enumerate(examples, 1):
        width, height = example.target["size"]
        listed.append(
            {"id": number, "file_name": example.path, "width": width, "height": height, "split": example.split}
        )
        for obj in (obj for obj in example.target["objects"] if obj["label"] in ids):
            left, top, right, bottom = obj["box"]
            annotation: dict[str, Any] = {
                "id": len(annotations) + 1,
                "image_id": number,
                "category_id": ids[obj["label"]],
            }
            annotation |= {"bbox": [left, top, round(right - left, 3), round(bottom - top, 3)], "area": obj["area"]}
            annotations.append(annotation | {"segmentation": obj["segmentation"] or [], "iscrowd": int(obj["crowd"])})
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return {"info": {}, "images": listed, "categories": categories, "annotations": annotations}
