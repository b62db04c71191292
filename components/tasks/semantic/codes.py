"""Works out, from all of a data set's masks, which code stands for which class."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from striate.components import images, parallel
from striate.components.dataset import Example, Finding, Labels
from striate.components.formats import legend, mask_files, voc
from striate.components.formats.legend import Legend
from striate.configs.errors import InputError
from striate.configs.schema import Data

BORDER = 255
MAX_CLASSES = 254
FEW_CODES = 8  # a mask with more is looked at for blur
BLUR_CURE = "Export masks as PNG from the labelling tool, never as JPEG, and resize them only by nearest neighbour."


@dataclass(frozen=True)
class Scan:
    path: str
    values: list[int]
    colours: list[int]  # of those values
    is_colour: bool
    has_palette: bool
    is_blurred: bool
    is_two_tone: bool  # blurred, but plainly black and white


def settle(examples: list[Example], data: Data, findings: list[Finding]) -> Labels:
    """Sets each example's target to its classes' names. The encoding maps codes to class indexes."""
    scanned = list(zip(examples, parallel.in_order(_scan, examples), strict=True))
    scans = [scan for _, scan in scanned if scan]
    if not scans:
        raise InputError(f"No mask is readable, for example {examples[0].files['mask']}.", "Export them again as PNG.")
    known = _legend(examples[0], data)
    kind = _kind(scans, known, findings)
    codes = {scan.path: {"index": scan.values, "colour": scan.colours, "two_tone": [0, 255]}[kind] for scan in scans}
    counts = Counter(code for found in codes.values() for code in set(found))
    if kind == "colour":
        index_of, ignored = _colour_classes(counts, known, data.ignore_label)
    else:
        index_of, ignored = _index_classes(counts, known, data.ignore_label, len(scans))
    is_voc = Path(scans[0].path).parent.name == "SegmentationClass" and max(index_of.values(), default=0) < len(
        voc.CLASSES
    )
    names = _names(index_of, known or (Legend(voc.CLASSES) if is_voc else None), kind, data.ignore_label)
    for example, scan in scanned:
        for code in codes[scan.path] if scan else []:
            if code not in index_of and code not in ignored:
                raise _stray(example.files["mask"], code, kind, names)
        example.target = (
            sorted({names[index_of[code]] for code in codes[scan.path] if code in index_of}) if scan else []
        )
    if BORDER in ignored and BORDER in counts and data.ignore_label is None:
        findings.append(Finding("ignored", "The mask value 255 is taken as a border label, and counts for nothing."))
    colours = {
        index_of[code]: colour
        for scan in scans
        for code, colour in zip(codes[scan.path], scan.colours, strict=False)
        if code in index_of and (kind == "colour" or scan.has_palette) and kind != "two_tone"
    }
    colours = dict(enumerate(known.colours)) if known and known.colours else colours
    shown = (
        [mask_files.unpacked(colours[index]) for index in range(len(names))]
        if len(set(colours.values())) >= len(names)
        else None
    )
    return Labels(names, {"kind": kind, "codes": sorted(index_of.items())}, {"colours": shown})


def _scan(example: Example) -> Scan | None:
    try:
        mask = mask_files.read(example.files["mask"])
    except images.UnreadableImage:
        return None  # preprocessing sets it aside
    values = mask_files.distinct(mask.values)
    is_blurred, is_two_tone = mask.is_lossy, False
    if len(values) > FEW_CODES and not is_blurred:
        # A class fills patches. A value that blur made up lies only in threads along the edges.
        centre = mask.values[1:-1, 1:-1]
        around = (mask.values[:-2, 1:-1], mask.values[2:, 1:-1], mask.values[1:-1, :-2], mask.values[1:-1, 2:])
        solid = centre[np.logical_and.reduce([centre == side for side in around])]
        is_blurred = len(values) > 1000 or (solid.size > 0 and len(mask_files.distinct(solid)) < len(values) / 2)
    if is_blurred:
        is_grey_rare = not mask.is_colour and np.mean((mask.values > 48) & (mask.values < 208)) < 0.02
        is_two_tone = bool(is_grey_rare and (values[-1] >= 208 or values[-1] == 0))
        values = values[:1]
    colours = mask_files.MaskFile(values, mask.palette, mask.is_colour, False).colours()
    path, has_palette = example.files["mask"], mask.palette is not None
    return Scan(path, values.tolist(), colours.tolist(), mask.is_colour, has_palette, is_blurred, is_two_tone)


def _legend(example: Example, data: Data) -> Legend | None:
    if data.classes:
        return Legend(
            data.classes, [int(colour[1:], 16) for colour in data.colours] if data.colours else None, "data.classes"
        )
    root = Path(example.extra["root"])
    return legend.find([folder for folder in Path(example.files["mask"]).parents if folder.is_relative_to(root)])


def _kind(scans: list[Scan], known: Legend | None, findings: list[Finding]) -> str:
    """Whether masks are read by `index`, by `colour`, or as `two_tone` by a threshold."""
    if blurred := [scan for scan in scans if scan.is_blurred]:
        message = f"{blurred[0].path} is blurred, as by JPEG compression"
        if 2 * len(blurred) < len(scans) or not all(
            scan.is_two_tone or {*scan.colours} <= {0, 0xFFFFFF} for scan in scans
        ):
            raise InputError(f"{message}, so its values are not classes.", BLUR_CURE)
        message += f". All masks are black and white, so they are cut at mid-grey. {BLUR_CURE}"
        findings.append(Finding("blurred_mask", message, [scan.path for scan in blurred]))
        return "two_tone"
    if any(scan.is_colour for scan in scans):
        return "colour"
    colour_of: dict[int, dict[int, str]] = defaultdict(dict)
    for scan in scans:
        for value, colour in zip(scan.values, scan.colours, strict=True) if scan.has_palette else ():
            colour_of[value].setdefault(colour, scan.path)
    clash = next(((value, [*found.values()]) for value, found in colour_of.items() if len(found) > 1), None)
    if clash is None:
        return "index"
    message = f"{clash[1][0]} and {clash[1][1]} give the index {clash[0]} different colours"
    uses = Counter(colour for found in colour_of.values() for colour in found)
    # An optimiser that reorders each file's palette keeps the colours; so one colour turns up under several indexes.
    by_colour = set(uses) <= {*known.colours, 0} if known and known.colours else max(uses.values()) > 1 and not known
    if not by_colour and not (known and max(uses.values()) == 1):
        raise InputError(
            f"{message}.",
            "If colours name the classes, set data.classes and data.colours; "
            "if indexes do, save the masks with one palette.",
        )
    findings.append(
        Finding("palettes", f"{message}, so masks are read by {'colour' if by_colour else 'index'}.", clash[1])
    )
    return "colour" if by_colour else "index"


def _colour_classes(
    counts: Counter[int], known: Legend | None, ignore: int | str | None
) -> tuple[dict[int, int], set[int]]:
    ignored = {int(ignore[1:], 16)} if isinstance(ignore, str) else set()
    found = sorted(counts.keys() - ignored)
    if known and known.colours:
        index_of = {colour: index for index, colour in enumerate(known.colours)}
        index_of |= {
            colour: BORDER for colour in found if voc.INDEX_BY_COLOUR.get(colour) == BORDER and colour not in index_of
        }
    elif all(voc.INDEX_BY_COLOUR.get(colour, 99) in (BORDER, *range(max(21, 2 * len(found)))) for colour in found):
        index_of = {colour: voc.INDEX_BY_COLOUR[colour] for colour in found}
    elif known:
        raise InputError(
            f"The masks are in colour, but {known.origin} gives no colours.", "Add data.colours, one for each class."
        )
    else:
        index_of = {colour: index for index, colour in enumerate(found)}
    ignored |= {colour for colour, index in index_of.items() if index in (ignore, BORDER)}
    return {colour: index for colour, index in index_of.items() if colour not in ignored}, ignored


def _index_classes(
    counts: Counter[int], known: Legend | None, ignore: int | str | None, files: int
) -> tuple[dict[int, int], set[int]]:
    if isinstance(ignore, str):
        raise InputError(
            f"data.ignore_label is the colour {ignore}, but the masks hold indexes.", "Give the index instead."
        )
    found = sorted(counts.keys() - {ignore})
    # A value in a few files only, far from the rest, is a slip and not a class.
    common = [value for value in found if counts[value] > max(1, files // 20) or files < 3] or found
    steps = np.diff(common)
    is_spread = len(common) > 1 and steps.min() > 8 and (len(common) > 2 or common[0] == 0 or common[1] != BORDER)
    if is_spread and (not known or len(known.names) == len(common)):  # 0 and 255, or 0, 128 and 255
        return {value: index for index, value in enumerate(common if known else found)}, {*filter(None, [ignore])} | (
            {0} if ignore == 0 else set()
        )
    ignored = {BORDER if ignore is None else ignore}
    top = max((value for value in common if value not in ignored), default=0)
    limit = len(known.names) if known else 2 * top + 8
    return {
        value: value for value in (range(limit) if known else found) if value < limit and value not in ignored
    }, ignored


def _names(index_of: dict[int, int], known: Legend | None, kind: str, ignore: int | str | None) -> list[str]:
    """An index that no mask uses keeps its place, so that the model's labels equal the masks' values."""
    count = max(index_of.values(), default=0) + 1
    if count > MAX_CLASSES:
        raise InputError(
            f"The masks have values for {count} classes; the limit is {MAX_CLASSES}.",
            "Number the classes from 0 without gaps.",
        )
    if known:
        if count > len(known.names):
            raise InputError(
                f"The masks have {count} classes, but {known.origin} names {len(known.names)}.", "Name them all."
            )
        return known.names[: len(known.names) - (ignore == len(known.names) - 1)]
    if sorted(index_of) in ([0, 255], [0, 0xFFFFFF]):
        return ["background", "foreground"]
    is_plain = kind != "colour" or all(voc.INDEX_BY_COLOUR.get(code) == index for code, index in index_of.items())
    spelled = {
        index: str(code) if kind != "colour" else str(index) if is_plain else f"#{code:06x}"
        for code, index in index_of.items()
    }
    return [spelled.get(index, str(index)) for index in range(count)]


def _stray(path: str, code: int, kind: str, names: list[str]) -> InputError:
    if kind == "colour":
        return InputError(
            f"{path} holds the colour #{code:06x}, which is no class's.",
            f"Repaint it, add it to data.colours, or to leave it unlabelled add 'data.ignore_label=#{code:06x}'.",
        )
    return InputError(
        f"{path} holds the value {code}, but there are {len(names)} classes (0 to {len(names) - 1}).",
        f"If {code} marks unlabelled pixels, add data.ignore_label={code}. "
        "Otherwise correct the mask, or set data.classes.",
    )
