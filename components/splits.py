"""Which examples train, validate and test."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from striate.components.artifact import digest
from striate.components.dataset import Example
from striate.configs.errors import InputError

SPELLINGS = {"train": "train(ing)?", "val": "val(id(ation)?)?|dev", "test": "test(ing)?"}
NAMES = {
    split: re.compile(rf"(.*[_ .-])?({spelling})([_ -]?(set|data|split|images?|imgs?|\d+))?", re.IGNORECASE)
    for split, spelling in SPELLINGS.items()
}


def split_named(name: str) -> str | None:
    """The split that a name such as `Train`, `validation`, `testset` or `instances_val2017` stands for."""
    if re.search(r"train\w*[_ -](val|test)", name, re.IGNORECASE):  # train_val, train_test_split
        return None
    return next((split for split, pattern in NAMES.items() if pattern.fullmatch(name)), None)


def split_in(names: Iterable[str]) -> str | None:
    """The split that the innermost telling name of a path stands for."""
    return next(filter(None, map(split_named, reversed(list(names)))), None)


def assign(
    examples: list[Example], val_share: float, test_share: float, classes_of: Callable[[Example], Iterable[str]]
) -> None:
    """Keeps the splits given, and draws any that is missing from the training examples.

    The draw is a hash of the content or group, so an example stays put as the data grows and copies land together.
    Only in small data sets is it overruled: no split may be empty, and training must see every class.
    """
    given = {example.split for example in examples}
    if "train" not in given and None not in given:
        if len(given) > 1:
            raise InputError("The data has validation and test splits but no training split.", "Add data.train=PATH.")
        for example in examples:  # a lone `val2017` is simply the data
            example.split = None
        given = {None}
    groups: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        if example.split in (None, "train"):
            groups[example.group or example.hashes["image"]].append(example)
    place = {name: int(digest(name)[:13], 16) / 16**13 for name in groups}
    order = sorted(groups, key=place.__getitem__)
    # Test is drawn from one end and validation from the other, so changing one share leaves the other split alone.
    drawn = {
        "test": (order, lambda name: place[name] < test_share),
        "val": (order[::-1], lambda name: place[name] >= 1 - val_share),
    }
    classes = {name: {label for example in group for label in classes_of(example)} for name, group in groups.items()}
    left, chosen = Counter(label for labels in classes.values() for label in labels), {}
    for split, (candidates, belongs) in drawn.items():
        if split in given:
            continue
        spare = [name for name in candidates if name not in chosen]
        for name in spare[:-1]:
            if not belongs(name) and split in given:
                break
            if all(left[label] > 1 for label in classes[name]):
                left.subtract(classes[name])
                chosen[name] = split
                given.add(split)
        if split not in given:
            raise InputError(
                f"There are too few distinct images ({len(groups)}) to hold out a {split} split and train every class.",
                "Add more images: at the very least three for each class.",
            )
    for name, group in groups.items():
        for example in group:
            example.split = chosen.get(name, "train")
