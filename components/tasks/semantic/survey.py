"""What each mask file holds, and from that, how a data set's masks are to be read."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from striate.components import images
from striate.components.dataset import Finding
from striate.components.formats import mask_files
from striate.components.formats.legend import Legend
from striate.configs.errors import InputError

Kind = Literal["index", "colour", "two_tone"]  # the last is cut at mid-grey

FEW_VALUES, TOO_MANY_VALUES = 8, 1000  # a mask between the two is looked at for blur
BLUR_CURE = "Export masks as PNG from the labelling tool, never as JPEG, and resize them only by nearest neighbour."


@dataclass(frozen=True)
class Scan:
    path: str
    values: list[int]
    colours: list[int]  # of those values
    is_colour: bool
    has_palette: bool
    is_blurred: bool
    is_two_tone: bool  # plainly black and white, blurred or not

    def codes(self, kind: Kind) -> list[int]:
        return {"index": self.values, "colour": self.colours, "two_tone": [0, 255]}[kind]


def scan(path: str) -> Scan | None:
    try:
        mask = mask_files.read(path)
    except images.UnreadableImage:
        return None  # preprocessing sets it aside
    values = mask_files.distinct(mask.values)
    is_blurred = mask.is_lossy or (len(values) > FEW_VALUES and _is_blurred(mask.values, len(values)))
    is_two_tone = not mask.is_colour and (values[-1] == 0 or 208 <= values[-1] <= 255)
    is_two_tone = is_two_tone and np.mean((mask.values > 48) & (mask.values < 208)) < 0.02
    values = values[:1] if is_blurred else values
    colours = mask_files.MaskFile(values, mask.palette, mask.is_colour, False).colours().tolist()
    return Scan(path, values.tolist(), colours, mask.is_colour, mask.palette is not None, is_blurred, bool(is_two_tone))


def _is_blurred(mask: np.ndarray, values: int) -> bool:
    """A class fills patches. A value that blur made up lies only in threads along the edges."""
    centre = mask[1:-1, 1:-1]
    around = (mask[:-2, 1:-1], mask[2:, 1:-1], mask[1:-1, :-2], mask[1:-1, 2:])
    solid = centre[np.logical_and.reduce([centre == side for side in around])]
    return values > TOO_MANY_VALUES or (solid.size > 0 and len(mask_files.distinct(solid)) < values / 2)


def kind_of(scans: list[Scan], known: Legend | None, findings: list[Finding]) -> Kind:
    if blurred := [scan.path for scan in scans if scan.is_blurred]:
        message = f"{blurred[0]} is blurred, as by JPEG compression"
        if 2 * len(blurred) < len(scans) or not all(scan.is_two_tone for scan in scans):
            raise InputError(f"{message}, so its values are not classes.", BLUR_CURE)
        message += f". All masks are black and white, so they are cut at mid-grey. {BLUR_CURE}"
        findings.append(Finding("blurred_mask", message, blurred))
        return "two_tone"
    return "colour" if any(scan.is_colour for scan in scans) else _kind_of_palettes(scans, known, findings)


def _kind_of_palettes(scans: list[Scan], known: Legend | None, findings: list[Finding]) -> Kind:
    """By index, unless the files disagree about an index's colour."""
    files: dict[int, dict[int, str]] = defaultdict(dict)  # the first with each index and colour
    for scan in scans:
        if scan.has_palette:
            for value, colour in zip(scan.values, scan.colours, strict=True):
                files[value].setdefault(colour, scan.path)
    clash = next((value for value, by_colour in files.items() if len(by_colour) > 1), None)
    if clash is None:
        return "index"
    paths, uses = list(files[clash].values()), Counter(colour for by_colour in files.values() for colour in by_colour)
    message = f"{paths[0]} and {paths[1]} give the index {clash} different colours"
    is_reordered = max(uses.values()) > 1  # as an optimiser leaves them: one colour under several indexes
    kind: Kind
    if (known and known.colours and set(uses) <= {*known.colours, 0}) or (is_reordered and not known):
        kind = "colour"
    elif known and not is_reordered:
        kind = "index"
    else:
        cure = "If indexes name the classes, set data.classes. If colours do, set data.colours too."
        raise InputError(f"{message}.", cure)
    findings.append(Finding("palettes", f"{message}, so masks are read by {kind}.", paths))
    return kind
