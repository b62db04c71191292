"""`data.corrections`: a CSV that excludes, relabels or accepts files, so that nobody has to move them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from striate.components.core.files import caseless, is_image, some
from striate.components.data.dataset import Example, Finding
from striate.components.data.formats import tables
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.splits import split_in
from striate.configs.errors import InputError

ACTIONS = ("exclude", "relabel", "accept")
HEADERS = {
    "path": ["path", "file", "filename", "filepath", "image"],
    "action": ["action"],
    "label": ["label", "newlabel", "class"],
}
PAIR_FINDINGS = ("leak", "possible_leak", "duplicate", "near_duplicate", "conflicting_labels")


@dataclass(frozen=True)
class Correction:
    origin: str  # the file and line
    path: str  # as written
    action: str
    label: str


def read(path: Path, log: ReadLog) -> list[Correction]:
    """A row without an action is skipped. In a table without that column, every row with a label is a relabel."""
    text = log.text(path)
    rows = tables.read(text, path, HEADERS, ["path", "action"]) or tables.read(text, path, HEADERS, ["path", "label"])
    if rows is None:
        raise InputError(f"{path} has no header row with the columns path and action.", "Add path,action,label.")
    corrections = []
    for origin, cells in rows:
        label = unicodedata.normalize("NFC", _unguarded(cells.get("label", "")))
        if not (action := cells.get("action", "relabel" if label else "").lower()):
            continue
        if action not in ACTIONS:
            raise InputError(f"{origin} has the action {cells['action']!r}.", f"Use {', '.join(ACTIONS)}, or none.")
        if not cells["path"] or tables.is_error(cells["path"]):
            raise InputError(f"{origin} names no file.", "Fill in the path.")
        if action == "relabel" and (not label or tables.is_error(label)):
            raise InputError(f"{origin} relabels {cells['path']}, but gives no label.", "Fill in the label column.")
        corrections.append(Correction(origin, _unguarded(cells["path"]), action, label if action == "relabel" else ""))
    return corrections


def _unguarded(cell: str) -> str:
    """Strips the apostrophe that `escape_formula` adds."""
    return cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell


class Corrections:
    """A path is absolute, or relative to the data or to the corrections file. A folder stands for all below it."""

    def __init__(self, path: Path | None, roots: list[Path], log: ReadLog) -> None:
        self.log = log
        self.roots = roots
        self.rows = read(path, log) if path else []
        self.by_path: dict[str, Correction] = {}
        self.unplaced: list[Correction] = []
        for row in self.rows:
            written = row.path.replace("\\", "/").replace("\0", "")
            places = [os.path.normpath(folder / written) for folder in (*roots, *([path.parent] if path else []))]
            there = list(dict.fromkeys(filter(os.path.lexists, places)))
            if len(there) > 1:
                raise InputError(f"{row.origin} could mean {some(there)}.", "Write the whole path.")
            if there:
                self._add(there[0], row)
            else:
                self.unplaced.append(row)

    def _add(self, path: str, row: Correction) -> None:
        first = self.by_path.setdefault(path, row)
        if (first.action, first.label) != (row.action, row.label):
            raise InputError(f"{first.origin} and {row.origin} disagree about {path}.", "Keep one of the two rows.")

    def _of(self, path: str) -> Correction | None:
        while self.by_path and path and path not in self.by_path:
            path = path.rpartition(os.sep)[0]
        return self.by_path.get(path)

    def is_excluded(self, path: str) -> bool:
        return bool((row := self._of(path)) and row.action == "exclude")

    def apply(self, examples: list[Example], target_from_label: Callable[[str, str], Any]) -> list[Example]:
        """`target_from_label` is the reader's, and refuses a task that has no label for a whole image."""
        if not self.rows:
            return examples
        targets = {row: target_from_label(row.label, row.origin) for row in self.rows if row.action == "relabel"}
        unlabelled = [path for finding in self.log.findings if finding.kind == "unlabelled" for path in finding.files]
        self._place_by_ending({*unlabelled, *(example.path for example in examples)})
        for path in filter(is_image, unlabelled):
            if (row := self._of(path)) and row.action == "relabel":
                root = next((root for root in self.roots if Path(path).is_relative_to(root)), Path(path).parent)
                examples.append(Example({"image": path}, split=split_in(Path(path).relative_to(root).parts[:-1])))
        kept = []
        relabelled = 0
        for example in examples:
            if (row := self._of(example.path)) and row.action == "relabel":
                example.target = targets[row]
                relabelled += 1
            if not any(map(self.is_excluded, example.files.values())):
                kept.append(example)
        self.log.choose(f"data.corrections excludes {len(examples) - len(kept)} images and relabels {relabelled}.")
        if not kept:
            raise InputError("data.corrections excludes every image.", "Correct its paths.")
        return kept

    def _place_by_ending(self, paths: set[str]) -> None:
        """Matches rows by path suffix if their path does not exist: a bare name, another case or a missing image."""
        wanted = {_plain(row.path) for row in self.unplaced}
        by_ending = defaultdict(list)
        for path in sorted(paths) if wanted else ():
            parts = _plain(path).split("/")
            for ending in wanted.intersection("/".join(parts[start:]) for start in range(len(parts))):
                by_ending[ending].append(path)
        for row in self.unplaced:
            if len(matches := by_ending[_plain(row.path)]) > 1:
                raise InputError(f"{row.origin} could mean {some(matches)}.", "Write the path with its folders.")
            if matches:
                self._add(matches[0], row)
        if lost := [row for row in self.unplaced if not by_ending[_plain(row.path)]]:
            message = f"{len(lost)} corrections name files that are not in the data: "
            self.log.report("unused_correction", message + some(f"{row.path} ({row.origin})" for row in lost) + ".")

    @property
    def reviewed(self) -> dict[str, str]:
        """The action for each path."""
        return {path: row.action for path, row in self.by_path.items()}


def _plain(path: str) -> str:
    return caseless(path).replace("\\", "/").removeprefix("./")


def open_findings(findings: list[Finding], reviewed: dict[str, str]) -> list[Finding]:
    """Drops reviewed findings: those with an action for every image, or pair findings with one image accepted."""

    def action_for(path: str) -> str | None:
        return next((reviewed[place] for place in map(str, [path, *Path(path).parents]) if place in reviewed), None)

    def is_answered(finding: Finding) -> bool:
        actions = [action_for(path) for path in [*filter(is_image, finding.files)] or finding.files]
        if finding.kind == "unreadable":  # it still counts towards data.max_unreadable
            return False
        return "accept" in actions if finding.kind in PAIR_FINDINGS else bool(actions) and all(actions)

    return [finding for finding in findings if not (reviewed and is_answered(finding))]
