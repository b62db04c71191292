"""Assigns examples to the train, validation and test splits."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from striate.components.core.artifact import digest
from striate.components.data.dataset import Example
from striate.configs.errors import InputError

SPELLINGS = {"train": "train(ing)?", "val": "val(id(ation)?)?|dev", "test": "test(ing)?"}
NAMES = {
    split: re.compile(rf"(.*[_ .-])?({spelling})([_ -]?(set|data|split|images?|imgs?|\d+))?", re.IGNORECASE)
    for split, spelling in SPELLINGS.items()
}


@functools.lru_cache(4096)
def split_named(name: str) -> str | None:
    """The split that a name such as `Train`, `validation`, `testset` or `instances_val2017` stands for."""
    if re.search(r"train\w*[_ -](val|test)", name, re.IGNORECASE):  # train_val, train_test_split
        return None
    return next((split for split, pattern in NAMES.items() if pattern.fullmatch(name)), None)


def split_in(names: Iterable[str]) -> str | None:
    """The split named by the innermost path component that names one."""
    return next(filter(None, map(split_named, reversed(list(names)))), None)


def draw(name: str) -> float:
    """Hashes a name to a position from 0 to 1."""
    return int(digest(name)[:13], 16) / 16**13


@dataclass(frozen=True)
class Shares:
    """Test is drawn from one end and validation from the other, so changing one share leaves the other split alone."""

    val: float  # 0 for a split that is given
    test: float

    def split_at(self, position: float) -> str:
        if position < self.test:
            return "test"
        return "val" if position >= 1 - self.val else "train"

    def moved_into(self, split: str, position: float) -> float:
        """The position itself if it lies in the split, or else one that does."""
        if self.split_at(position) == split:
            return position
        return {"test": self.test / 2, "train": (self.test + 1 - self.val) / 2, "val": 1 - self.val / 2}[split]


@dataclass(slots=True)
class _Unit:
    """Examples that must share a split."""

    members: list[Example]
    position: float
    is_new: bool
    split: str
    classes: set[str | None]  # all have the class None, so that training keeps a unit in a task without classes


def assign(
    examples: list[Example], val_share: float, test_share: float, classes_of: Callable[[Example], Iterable[str]]
) -> None:
    """Keeps the splits given, and draws any that is missing from the training examples.

    An example's `position` sets its split. A new example's is a hash of its group or pixels, overridden only so that no
    split is empty and no class is missing from training or, by chance, from testing. A known example keeps its
    position, though a training example may be moved temporarily to a split that would otherwise be empty.
    """
    examples = [example for example in examples if not example.is_test_only]
    given = {example.split for example in examples}
    if "train" not in given and None not in given:
        if len(given) > 1:
            raise InputError("The data has validation and test splits but no training split.", "Add data.train=PATH.")
        for example in examples:  # a lone `val2017` is simply the data
            example.split = None
        given = {None}
    if {"val", "test"} <= given:
        for example in examples:
            example.split = example.split or "train"
        return
    shares = Shares(0 if "val" in given else val_share, 0 if "test" in given else test_share)
    units = _units([example for example in examples if example.split in (None, "train")], shares, classes_of)
    _train_every_class(units)
    _test_every_class(units, shares.test)
    for split in ("test", "val"):
        if split not in given and not any(unit.split == split for unit in units):
            _fill(split, units)
    if not any(unit.split == "train" for unit in units):
        raise InputError(f"All {len(units)} images are held out, as they were in earlier runs.", "Add more images.")
    for unit in units:
        for example in unit.members:
            example.split = unit.split
            example.position = shares.moved_into(unit.split, unit.position) if unit.is_new else unit.position


def _units(examples: list[Example], shares: Shares, classes_of: Callable[[Example], Iterable[str]]) -> list[_Unit]:
    """In the order of their positions."""
    by_unit = defaultdict(list)
    for example in examples:
        by_unit[example.group or example.pixel_hash, example.position].append(example)
    units = []
    for (name, known), members in by_unit.items():
        position = draw(name) if known is None else known
        classes = {None, *(label for example in members for label in classes_of(example))}
        units.append(_Unit(members, position, known is None, shares.split_at(position), classes))
    return sorted(units, key=lambda unit: (unit.position, min(example.pixel_hash for example in unit.members)))


def _train_every_class(units: list[_Unit]) -> None:
    trained = {label for unit in units if unit.split == "train" for label in unit.classes}
    for unit in reversed(units):  # validation images are given up before test images
        if unit.is_new and not unit.classes <= trained:
            unit.split = "train"
            trained |= unit.classes


def _test_every_class(units: list[_Unit], share: float) -> None:
    """Gives a test image to each class that is large enough to expect one, and has drawn none."""
    sizes = Counter(label for unit in units for label in unit.classes)
    trained = Counter(label for unit in units if unit.split == "train" for label in unit.classes)
    untested = {label for label, size in sizes.items() if size * share >= 1}
    untested -= {label for unit in units if unit.split == "test" for label in unit.classes}
    for unit in units:
        is_wanted = unit.is_new and unit.split == "train" and unit.classes & untested
        if is_wanted and all(trained[label] > 1 for label in unit.classes):
            unit.split = "test"
            trained.subtract(unit.classes)
            untested -= unit.classes


def _fill(split: str, units: list[_Unit]) -> None:
    """Moves the nearest unit that can be spared into an empty split. New ones go first."""
    trained = Counter(label for unit in units if unit.split == "train" for label in unit.classes)
    sizes = Counter(unit.split for unit in units)

    def is_spare(unit: _Unit) -> bool:
        if unit.split == "train":
            return all(trained[label] > 1 for label in unit.classes)
        return unit.is_new and sizes[unit.split] > 1

    spare = [unit for unit in (units if split == "test" else reversed(units)) if is_spare(unit)]
    if not spare:
        raise InputError(
            f"There are too few distinct images ({len(units)}) to hold out a {split} split and train every class.",
            "Add more images: at the very least three for each class.",
        )
    next((unit for unit in spare if unit.is_new), spare[0]).split = split
