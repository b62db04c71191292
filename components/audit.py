"""Findings about a data set's classes and files that hold for every task."""

import os
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from striate.components.dataset import Example, Finding
from striate.components.files import is_image, some

RARE_IMAGES, RARE_SHARE = 10, 0.25  # fewer training images than this, and than this share of the median class's


def similar_names(classes: Iterable[str]) -> list[list[str]]:
    """Sets of names that differ only by case or spacing."""
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings[re.sub(r"[\s_-]", "", name).casefold() or name].append(name)
    return [names for names in spellings.values() if len(names) > 1]


def classes(examples: list[Example], classes_of: Callable[[Example], list[str]]) -> list[Finding]:
    shown, trained, findings = defaultdict(list), Counter[str](), []
    for example in examples:
        for name in classes_of(example):
            shown[name].append(example.path)
            trained[name] += example.split == "train"
    for names in similar_names(shown):
        message = (
            f"The classes {' and '.join(map(repr, names))} differ only by case or spacing. If they are one, rename one."
        )
        findings.append(Finding("similar_classes", message, [shown[name][0] for name in names]))
    few = min(RARE_IMAGES, RARE_SHARE * statistics.median(trained.values())) if trained else 0
    for name, paths in sorted(shown.items()):
        if not trained[name]:
            message = f"No training image shows {name!r}, so it cannot be learnt. Add some, or remove {some(paths)}."
            findings.append(Finding("untrained_class", message, paths))
        elif trained[name] < few:
            message = f"{name!r} is in only {trained[name]} of the training images. Add more, or merge it with another."
            findings.append(Finding("rare_class", message, paths))
    return findings


def unlabelled(examples: list[Example], findings: list[Finding]) -> list[Finding]:
    """Images that lie among labelled ones, but that no label mentions and no reader has marked as `spare`."""
    known = {path for example in examples for path in example.files.values()}
    known |= {path for example in examples for path in (example.extra or {}).get("spare", ())}
    known |= {path for finding in findings for path in finding.files}
    folders = {example.path.rpartition(os.sep)[0] for example in examples}
    beside = (entry for folder in sorted(filter(os.path.isdir, folders)) for entry in os.scandir(folder))
    missed = sorted(
        entry.path
        for entry in beside
        if is_image(entry.name) and not entry.name.startswith(".") and entry.path not in known
    )
    return (
        [Finding("unlabelled", f"Left out {len(missed)} images that have no label: {some(missed)}.", missed)]
        if missed
        else []
    )
