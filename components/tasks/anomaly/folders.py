"""Unlabelled image folders, optionally sorted into normal and anomalous, as in MVTec AD and anomalib."""

import contextlib
import re
from pathlib import Path

import numpy as np

from striate.components.core.files import is_image, some
from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.data.formats import layouts, pairing
from striate.components.data.formats.layouts import Layout
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.renaming import Renaming
from striate.components.data.splits import split_named
from striate.components.tasks.anomaly import NORMAL, AnomalyLabels
from striate.components.tasks.reader import Reader
from striate.configs.errors import InputError
from striate.configs.schema import Data

SAMPLED_MASKS = 9
NORMAL_FOLDER = re.compile(r"good|normal|ok|(defect|anomaly|fault)[_ -]?(free|less)", re.IGNORECASE)
ODD_FOLDER = re.compile(r"bad|ng|nok|abnormal|defect(s|ive)?|anomal(y|ies|ous)|fault[sy]?", re.IGNORECASE)


class FolderReader(Reader[AnomalyLabels]):
    """All but the records, for the tasks that learn from ordinary images."""

    def read(self, place: Place) -> list[Example]:
        return layouts.read(place, [Layout("folders", _from_folders)], "images", "Name a folder of ordinary images.")

    def label(self, examples: list[Example], data: Data, log: ReadLog) -> AnomalyLabels:
        """A held-out folder holds anomalies if a folder of normal images is beside it, or if its name says so."""
        renaming = Renaming(data.rename)
        renaming.require_known(example.target for example in examples)
        for example in examples:
            example.target = renaming(example.target)
            if example.is_test_only and NORMAL_FOLDER.fullmatch(example.target or ""):
                example.split = None
                example.is_test_only = False
        examples[:] = [example for example in examples if example.target is not None]
        trained = {example.target: example.path for example in examples if example.split in (None, "train")}
        is_sorted = any(map(NORMAL_FOLDER.fullmatch, trained))
        for name in trained:
            if ODD_FOLDER.fullmatch(name) or (name and is_sorted and not NORMAL_FOLDER.fullmatch(name)):
                raise InputError(
                    f"{trained[name]} is among the training images, so {name!r} would be learnt as ordinary.",
                    f"Move it to test/{name}/, or add data.rename.{name}=ignore. "
                    f"If it is ordinary, add data.rename.{name}=good.",
                )

        def is_plainly_normal(name: str) -> bool:
            return name in trained or bool(NORMAL_FOLDER.fullmatch(name))

        sorted_splits = {example.split for example in examples if is_plainly_normal(example.target)}
        for example in examples:
            name = example.target
            is_beside_normal = name and example.split in sorted_splits and not is_plainly_normal(name)
            example.target = name if example.is_test_only or is_beside_normal or ODD_FOLDER.fullmatch(name) else NORMAL
        has_anomalies = any(example.target != NORMAL and example.split == "test" for example in examples)
        return AnomalyLabels([NORMAL], has_anomalies=has_anomalies)

    def classes_of(self, example: Example) -> list[str]:
        return [NORMAL] if example.target == NORMAL else []

    def require_enough(self, examples: list[Example], labels: AnomalyLabels, data: Data) -> None:
        for split in {"val", "test"} - {example.split for example in examples if example.target == NORMAL}:
            raise InputError(
                f"The {split} split of {data.path or data.train} has no ordinary images.",
                f"Add some, in {split}/good/.",
            )

    def image_label(self, example: Example) -> str:
        return example.target


def _from_folders(place: Place) -> list[Example]:
    examples = [] if place.is_file else listed(place)
    if any(example.split for example in examples):
        outside = [example.path for example in examples if not example.split]
        place.log.leave_out("unlabelled", "images that lie outside the splits' folders", outside)
        return [example for example in examples if example.split]
    names = {example.target for example in examples}
    if place.split is None and any(map(NORMAL_FOLDER.fullmatch, names)):
        defects = sorted(name for name in names if name and not NORMAL_FOLDER.fullmatch(name))
        for example in examples:
            if example.target in defects:
                example.split = "test"
                example.is_test_only = True
        if defects:
            place.log.choose(f"{some(defects, 10)} lie beside ordinary images, so they are defects, and only tested.")
    return examples


def listed(place: Place) -> list[Example]:
    """Lists images with a provisional target: the folder directly below the split, or beside the normal folder."""
    files = list(filter(is_image, place.files))
    if masks := _masks(files, place.root):
        place.log.choose(f"{len(masks)} files are masks, such as {min(masks)}, and are not learnt from.")
    folders = {path: Path(path).relative_to(place.root).parts[:-1] for path in files if path not in masks}
    depths = (i for names in set(folders.values()) for i, name in enumerate(names) if NORMAL_FOLDER.fullmatch(name))
    examples = []
    usual_depth = min(depths, default=0)
    for path, names in folders.items():
        depth, split = next(
            ((i + 1, s) for i, name in enumerate(names) if (s := split_named(name))), (usual_depth, None)
        )
        examples.append(Example({"image": path}, names[depth] if names[depth:] else "", split))
    if examples:
        examples[0].extra = {"spare": sorted(masks)}
    return examples


def _masks(files: list[str], root: Path) -> set[str]:
    """Files that are named as masks and mostly black or white. The name alone could mean face masks or labels."""
    named = sorted(pairing.masks_among(files, root))
    shares = []
    for path in named[:: len(named) // SAMPLED_MASKS + 1]:
        with contextlib.suppress(images.UnreadableImage):
            levels = np.asarray(images.preview(path, 64).convert("L"))
            shares.append(np.mean((levels < 8) | (levels > 247)))
    return set(named) if shares and np.median(shares) > 0.8 else set()
