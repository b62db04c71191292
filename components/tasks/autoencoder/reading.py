"""Unlabelled folders. Held-out folders may sort images into ordinary and not, as MVTec AD's do."""

import re
from pathlib import Path

from striate.components import images
from striate.components.dataset import Example, Finding, Labels
from striate.components.files import is_image, walk
from striate.components.formats import scenes, unsupported
from striate.components.records import Kind, Piece
from striate.components.splits import split_named
from striate.components.tasks.autoencoder import NORMAL
from striate.configs.errors import InputError
from striate.configs.schema import Data

FEATURES: dict[str, Kind] = {"is_normal": "integers"}
HAS_IMAGE_LABELS = False
NORMAL_FOLDER = re.compile(r"good|normal|ok|(defect|anomaly|fault)[_ -]?(free|less)", re.IGNORECASE)
ODD_FOLDER = re.compile(r"bad|ng|nok|abnormal|defect(s|ive)?|anomal(y|ies|ous)|fault[sy]?", re.IGNORECASE)


def write_files(data: Data, folder: Path) -> list[Finding]:
    return scenes.write(folder)


def recognises(place: Path) -> bool:
    if not place.is_dir() or any(path.lower().endswith((".csv", ".tsv")) for path in walk(place)):
        return False
    folders = {example.target for example in _listed(place) if example.split in (None, "train")}
    return len(folders) == 1 and (not (only := min(folders)) or bool(NORMAL_FOLDER.fullmatch(only)))


def read(place: Path, data: Data, findings: list[Finding]) -> list[Example]:
    examples = _listed(place) if place.is_dir() else []
    if not examples:
        raise unsupported.refusal(place, "images", "Name a folder of ordinary images.")
    if any(example.split for example in examples):
        outside = [example.path for example in examples if not example.split]
        if outside:
            message = f"Left out {len(outside)} images that lie outside the splits' folders, such as {outside[0]}."
            findings.append(Finding("unlabelled", message, outside))
        return [example for example in examples if example.split]
    return examples


def _listed(place: Path) -> list[Example]:
    """Each target is, for now, the name of the first folder below the split's."""
    examples = []
    for path in filter(is_image, walk(place)):
        folders = Path(path).relative_to(place).parts[:-1]
        depth, split = next(((i + 1, s) for i, name in enumerate(folders) if (s := split_named(name))), (0, None))
        examples.append(Example({"image": path}, folders[depth] if folders[depth:] else "", split))
    return examples


def label(examples: list[Example], data: Data, findings: list[Finding]) -> Labels:
    """A held-out folder holds anomalies if a folder of ordinary images lies beside it, or if its name says so."""
    trained = {example.target: example.path for example in examples if example.split in (None, "train")}
    for name in filter(ODD_FOLDER.fullmatch, trained):
        raise InputError(
            f"{trained[name]} is among the training images, so {name!r} would be learnt as ordinary.",
            f"Put ordinary images in train/, and for scoring, more of them in test/good/ beside test/{name}/.",
        )

    def is_plainly_normal(name: str) -> bool:
        return name in trained or bool(NORMAL_FOLDER.fullmatch(name))

    sorted_splits = {example.split for example in examples if is_plainly_normal(example.target)}
    for example in examples:
        name = example.target
        is_odd = ODD_FOLDER.fullmatch(name) or (name and example.split in sorted_splits and not is_plainly_normal(name))
        example.target = name if is_odd else NORMAL
    has_anomalies = any(example.target != NORMAL and example.split == "test" for example in examples)
    return Labels([NORMAL], display={"has_anomalies": has_anomalies})


def classes_of(example: Example) -> list[str]:
    return [NORMAL] if example.target == NORMAL else []


def require_enough(examples: list[Example], labels: Labels, data: Data) -> None:
    for split in {"val", "test"} - {example.split for example in examples if example.target == NORMAL}:
        raise InputError(
            f"The {split} split of {data.path or data.train} has no ordinary images.", f"Add some, in {split}/good/."
        )


def encode(example: Example, contents: dict[str, bytes], labels: Labels, image_size: int) -> list[Piece]:
    # The input's side is rounded up to a multiple of 32.
    photo = images.decode(contents["image"], lambda size: images.for_square(size, image_size + 31))
    return [Piece(photo, {"is_normal": [int(example.target == NORMAL)]}, max(photo.size))]
