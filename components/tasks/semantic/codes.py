"""Works out, from all of a data set's masks, which code (an index or a colour) stands for which class."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from striate.components import parallel
from striate.components.dataset import Example, Finding, Labels
from striate.components.formats import legend, mask_files, voc
from striate.components.formats.legend import Legend
from striate.components.tasks.semantic import survey
from striate.components.tasks.semantic.survey import Kind, Scan
from striate.configs.errors import InputError
from striate.configs.schema import Data

BORDER = 255
MAX_CLASSES = 254

Ignore = int | str | None


class Coding(NamedTuple):
    index_of: dict[int, int]  # classes by code
    ignored: set[int]


def settle(examples: list[Example], data: Data, findings: list[Finding]) -> Labels:
    """Sets each example's target to its classes' names."""
    paths = [example.files["mask"] for example in examples]
    scans = {scan.path: scan for scan in parallel.in_order(survey.scan, paths) if scan}
    if not scans:
        raise InputError(f"No mask is readable, for example {paths[0]}.", "Export them again as PNG.")
    known, listed = _legend(examples[0], data), list(scans.values())
    kind = survey.kind_of(listed, known, findings)
    counts = Counter(code for scan in listed for code in set(scan.codes(kind)))
    if kind == "colour":
        index_of, ignored = _colour_classes(counts, known, data.ignore_label)
    else:
        _refuse_mixed_binary(listed if data.ignore_label is None else [])
        index_of, ignored = _index_classes(counts, known, data.ignore_label, len(scans))
    is_voc = Path(paths[0]).parent.name == "SegmentationClass" and max(index_of.values(), default=0) < len(voc.CLASSES)
    names = _names(index_of, known or (Legend(voc.CLASSES) if is_voc else None), kind, data.ignore_label)
    for example, path in zip(examples, paths, strict=True):
        codes = set(scans[path].codes(kind)) - ignored if path in scans else set()
        if strays := codes - index_of.keys():
            raise _stray(path, min(strays), kind, len(names))
        example.target = sorted({names[index_of[code]] for code in codes})
    if BORDER in ignored and BORDER in counts and data.ignore_label is None:
        findings.append(Finding("ignored", "The mask value 255 is taken as a border label, and counts for nothing."))
    colours = known.colours if known and known.colours else _own_colours(listed, kind, index_of, len(names))
    display = {"colours": [mask_files.unpacked(colour) for colour in colours[: len(names)]] if colours else None}
    return Labels(names, {"kind": kind, "codes": sorted(index_of.items())}, display)


def _legend(example: Example, data: Data) -> Legend | None:
    if data.classes:
        return Legend(data.classes, [int(colour[1:], 16) for colour in data.colours or []] or None, "data.classes")
    root = Path(example.extra["root"])
    return legend.find([folder for folder in Path(example.files["mask"]).parents if folder.is_relative_to(root)])


def _colour_classes(counts: Counter[int], known: Legend | None, ignore: Ignore) -> Coding:
    ignored = {int(ignore[1:], 16)} if isinstance(ignore, str) else set()
    found = sorted(counts.keys() - ignored)
    in_voc = {colour: voc.INDEX_BY_COLOUR.get(colour, BORDER + 1) for colour in found}
    if known and known.colours:
        index_of = {colour: BORDER for colour in found if in_voc[colour] == BORDER}
        index_of |= {colour: index for index, colour in enumerate(known.colours)}
    elif all(index == BORDER or index < max(len(voc.CLASSES), 2 * len(found)) for index in in_voc.values()):
        index_of = in_voc
    elif known:
        raise InputError(f"The masks are in colour, but {known.origin} gives no colours.", "Add data.colours.")
    else:
        index_of = {colour: index for index, colour in enumerate(found)}
    ignored |= {colour for colour, index in index_of.items() if index in (ignore, BORDER)}
    return Coding({colour: index for colour, index in index_of.items() if colour not in ignored}, ignored)


def _refuse_mixed_binary(scans: list[Scan]) -> None:
    """255 is not plainly a border where it never borders anything but the background."""
    spellings = {max(scan.values): scan.path for scan in scans}
    if {1, BORDER} <= spellings.keys() and all(
        {*scan.values} <= {0, max(scan.values)} <= {0, 1, BORDER} for scan in scans
    ):
        raise InputError(
            f"{spellings[1]} marks objects with 1, but {spellings[BORDER]} with 255.",
            "Save all masks alike, or if 255 marks unlabelled pixels, add data.ignore_label=255.",
        )


def _index_classes(counts: Counter[int], known: Legend | None, ignore: Ignore, files: int) -> Coding:
    if isinstance(ignore, str):
        raise InputError(f"data.ignore_label is the colour {ignore}, but the masks hold indexes.", "Give the index.")
    found = sorted(counts.keys() - {ignore})
    # A value in hardly any file, and far from the rest, is a slip and not a class.
    usual = [value for value in found if counts[value] > max(1, files // 200)]
    usual = usual if len(usual) > 1 and files > 2 else found
    is_spread = len(usual) > 1 and np.diff(usual).min() > 8 and (usual[0] == 0 or usual[1] != BORDER)
    if is_spread and (not known or len(known.names) == len(usual)):  # 0 and 255, or 0, 128 and 255
        values = usual if known or usual == [0, BORDER] else found
        return Coding({value: index for index, value in enumerate(values)}, set() if ignore is None else {ignore})
    ignored = {BORDER if ignore is None else ignore}
    limit = len(known.names) if known else 2 * max({0, *usual} - ignored, default=0) + 8
    return Coding(
        {value: value for value in (range(limit) if known else found) if value < limit and value not in ignored},
        ignored,
    )


def _names(index_of: dict[int, int], known: Legend | None, kind: Kind, ignore: Ignore) -> list[str]:
    """An index that no mask uses keeps its place, so that the model's labels equal the masks' values."""
    count = max(index_of.values(), default=0) + 1
    if count > MAX_CLASSES:
        raise InputError(
            f"The masks have {count} classes; the limit is {MAX_CLASSES}.", "Number them from 0 without gaps."
        )
    if known:
        if count > len(known.names):
            raise InputError(
                f"The masks have {count} classes; {known.origin} has {len(known.names)}.", "Name them all."
            )
        return known.names[:-1] if ignore == len(known.names) - 1 >= count else known.names
    if sorted(index_of) in ([0, 255], [0, 0xFFFFFF]):
        return ["background", "foreground"]
    names = [str(index) for index in range(count)]
    if kind != "colour" or any(voc.INDEX_BY_COLOUR.get(code) != index for code, index in index_of.items()):
        for code, index in index_of.items():
            names[index] = f"#{code:06x}" if kind == "colour" else str(code)
    return names


def _own_colours(scans: list[Scan], kind: Kind, index_of: dict[int, int], count: int) -> list[int] | None:
    """The masks' own colours, for drawing results, if they give each class a different one."""
    coloured = [scan for scan in scans if kind == "colour" or (kind == "index" and scan.has_palette)]
    pairs = (pair for scan in coloured for pair in zip(scan.codes(kind), scan.colours, strict=True))
    colours = {index_of[code]: colour for code, colour in pairs if code in index_of}
    return [colours[index] for index in range(count)] if len(set(colours.values())) == count else None


def _stray(path: str, code: int, kind: Kind, count: int) -> InputError:
    if kind == "colour":
        return InputError(
            f"{path} holds the colour #{code:06x}, which is no class's.",
            f"Repaint it, add it to data.colours, or to leave it unlabelled add 'data.ignore_label=#{code:06x}'.",
        )
    return InputError(
        f"{path} holds the value {code}, but there are {count} classes (0 to {count - 1}).",
        f"If {code} marks unlabelled pixels, add data.ignore_label={code}. If not, correct it or set data.classes.",
    )
