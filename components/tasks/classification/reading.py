"""Classification data: class folders, CSV manifests and TensorFlow Datasets."""

from collections import defaultdict
from pathlib import Path

from striate.components import audit, images
from striate.components.dataset import Example, Finding, Labels
from striate.components.files import some, walk
from striate.components.formats import class_folders, manifest, unsupported
from striate.components.records import Kind, Piece
from striate.components.splits import split_in, split_named
from striate.configs.errors import InputError
from striate.configs.schema import Data

FEATURES: dict[str, Kind] = {"label": "label"}
HAS_IMAGE_LABELS = True


def write_files(data: Data, folder: Path) -> list[Finding]:
    if data.tfds:
        from striate.components.formats import tfds_source

        return tfds_source.unpack(data.tfds, folder)
    from striate.components.formats import digits

    return digits.write(folder)


def recognises(place: Path) -> bool:
    return True  # whatever no other task claims


def read(place: Path, data: Data, findings: list[Finding]) -> list[Example]:
    if place.is_file():
        examples = manifest.read(place, data, findings)
    else:
        files = walk(place, empty_folders=True)
        tables = [Path(path) for path in files if path.lower().endswith(manifest.SUFFIXES)]
        examples = _from_tables(
            [table for table in tables if place in table.parents[: 1 + bool(split_named(table.parent.name))]],
            place,
            data,
            findings,
        )
        examples = examples or class_folders.read(place, files, findings)
        if not examples and tables:
            examples = manifest.read(tables[0], data, findings)  # to say what is wrong with it
    if not examples:
        raise unsupported.refusal(
            place,
            "labelled images",
            "Put each class's images in a folder of its own, or name a CSV file with path and label columns.",
        )
    return examples


def _from_tables(tables: list[Path], place: Path, data: Data, findings: list[Finding]) -> list[Example]:
    """A manifest at the top of the folder or of a split outranks folder names. Other tables may lie there too."""
    usable = [table for table in tables if manifest.has_header(table, data)]
    splits = {table: split_in([*table.relative_to(place).parts[:-1], table.stem]) for table in usable}
    by_split = [table for table in usable if splits[table]]
    if len(usable) > 1 and not by_split:
        raise InputError(f"{some(usable)} could each be the list of labels.", "Name the right one with data.path.")
    examples = []
    for table in by_split or usable:
        for example in manifest.read(table, data, findings):
            example.split = example.split or splits[table]
            examples.append(example)
    return examples


def label(examples: list[Example], data: Data, findings: list[Finding]) -> Labels:
    splits = defaultdict(set)
    for example in examples:
        splits[example.target].add(example.split)
    for names in audit.similar_names(splits):
        # `Rose` in one split and `rose` in another are one class; `A` beside `a` in the same split may be two.
        if sum(len(splits[name]) for name in names) == len(set().union(*map(splits.get, names))):  # type: ignore[arg-type]
            kept = max(names, key=lambda name: "train" in splits[name])
            findings.append(
                Finding("similar_classes", f"Read {' and '.join(map(repr, names))} as one class, {kept!r}.")
            )
            for example in examples:
                example.target = kept if example.target in names else example.target
    return Labels(sorted({example.target for example in examples}))


def classes_of(example: Example) -> list[str]:
    return [example.target]


def require_enough(examples: list[Example], labels: Labels, data: Data) -> None:
    trained = {example.target for example in examples if example.split == "train"}
    if len(trained) < 2:
        raise InputError(
            f"{data.path or data.train or data.tfds} has only one class to train on, {min(trained)!r}.",
            "A classifier needs two or more. Add a folder or label for the other images.",
        )


def encode(example: Example, contents: dict[str, bytes], labels: Labels, image_size: int) -> list[Piece]:
    photo = images.decode(contents["image"], lambda size: images.for_square(size, image_size))
    index = labels.classes.index(example.target)
    return [Piece(photo, {"label": index}, index)]
