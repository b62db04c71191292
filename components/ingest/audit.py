"""Findings about a data set's classes and files that hold for every task."""

import os
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from striate.components.data.dataset import Example, Finding
from striate.components.data.formats.read_log import ReadLog

# A class is rare with fewer training images than both of these.
RARE_IMAGES = 10
RARE_SHARE = 0.25  # of the median class's


def similar_names(classes: Iterable[str]) -> list[list[str]]:
    """Sets of names that differ only by case, spacing, a full stop or a spreadsheet's `.0`."""
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings[re.sub(r"[\s_-]|\.$|(?<=\d)\.0$", "", unicodedata.normalize("NFKC", name)).casefold() or name].append(
            name
        )
    return [names for names in spellings.values() if len(names) > 1]


def classes(examples: list[Example], classes_of: Callable[[Example], list[str]]) -> list[Finding]:
    paths_by_class = defaultdict(list)
    trained: Counter[str] = Counter()
    findings = []
    for example in examples:
        for name in classes_of(example):
            paths_by_class[name].append(example.path)
            trained.setdefault(name, 0)  # a class without training images still counts in the median
            if example.split == "train":
                trained[name] += 1
    for names in similar_names(paths_by_class):
        message = (
            f"The classes {' and '.join(map(repr, names))} are spelled nearly alike. If they are one, use data.rename."
        )
        findings.append(Finding("similar_classes", message, [paths_by_class[name][0] for name in names]))
    few = min(RARE_IMAGES, RARE_SHARE * statistics.median(trained.values())) if trained else 0
    for name, paths in sorted(paths_by_class.items()):
        if not trained[name]:
            message = (
                f"No training image shows {name!r}, so it cannot be learnt. Add some, or ignore it with data.rename."
            )
            findings.append(Finding("untrained_class", message, paths))
        elif trained[name] < few:
            message = (
                f"{name!r} is in only {trained[name]} of the training images. Add more, or merge it with data.rename."
            )
            findings.append(Finding("rare_class", message, paths))
    return findings


def report_unlabelled(examples: list[Example], is_excluded: Callable[[str], bool], log: ReadLog) -> None:
    """Reports images beside labelled ones that have no label and that no reader has marked as `spare`."""
    known = {path for example in examples for path in example.files.values()}
    known |= {path for example in examples for path in (example.extra or {}).get("spare", ())}
    known |= {path for finding in log.findings for path in finding.files}
    folders = {example.path.rpartition(os.sep)[0] for example in examples}
    beside = (path for folder in sorted(folders) for path in log.images_in(folder))
    log.leave_out(
        "unlabelled", "images that have no label", [x for x in beside if x not in known and not is_excluded(x)]
    )
