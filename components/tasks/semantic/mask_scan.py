"""Scans the values in each mask file, and infers whether masks are indexed, coloured or binary."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from striate.components.data import images
from striate.components.data.formats.masks import mask_files
from striate.components.data.formats.masks.label_map import LabelMap
from striate.components.data.formats.read_log import ReadLog
from striate.components.tasks.semantic import MaskKind
from striate.configs.errors import InputError

TOO_MANY_VALUES = 1000
# How far JPEG ringing moves black and white.
DARK = 8
BRIGHT = 247


@dataclass(frozen=True)
class Scan:
    path: str
    values: list[int]
    colours: list[int]  # of those values
    is_colour: bool
    has_palette: bool
    is_blurred: bool
    is_two_tone: bool  # black and white, apart from soft edges
    greys: list[int]  # the intermediate grey values of a two-tone mask

    def codes(self, kind: MaskKind) -> list[int]:
        if kind == "two_tone":
            return sorted({255 if colour >= 0x800000 else 0 for colour in self.colours})
        return self.values if kind == "index" else self.colours


def scan(path: str) -> Scan | None:
    try:
        mask = mask_files.read(path)
    except images.UnreadableImage:
        return None  # unreadable; preprocessing skips it
    values = mask_files.distinct(mask.values)
    is_blurred = len(values) > TOO_MANY_VALUES or mask_files.is_blurred(mask, values)
    is_two_tone = _is_two_tone(mask, values, is_blurred)
    greys = [value for value in values.tolist() if 2 * DARK <= value <= 255 - 2 * DARK] if is_two_tone else []
    values = values[[0, -1]] if is_blurred else values
    colours = mask_files.MaskFile(values, mask.palette, mask.is_colour, False).colours().tolist()
    return Scan(
        path, values.tolist(), colours, mask.is_colour, mask.palette is not None, is_blurred, is_two_tone, greys
    )


def _is_two_tone(mask: mask_files.MaskFile, values: np.ndarray, is_blurred: bool) -> bool:
    if mask.palette is not None:
        return set(mask.palette[values].tolist()) <= {0, 0xFFFFFF}
    if mask.is_colour or values[-1] > 255:
        return False
    if set(values.tolist()) <= {0, 255}:
        return True
    if mask.is_lossy:
        return bool(np.mean((mask.values > 48) & (mask.values < 208)) < 0.1 and not 2 < values[-1] < 208)
    if not is_blurred and values[-1] < 2 * DARK:  # indexes
        return False
    patches = mask_files.solid(mask.values)
    return bool(np.all((patches <= DARK) | (patches >= BRIGHT)) if is_blurred else set(patches.tolist()) <= {0, 255})


def kind_of(scans: list[Scan], known: LabelMap | None, log: ReadLog) -> MaskKind:
    """Greys that never form a solid region are antialiased edges of binary masks. A single grey may be a thin class."""
    is_two_tone = all(scan.is_two_tone for scan in scans) and any(scan.colours[-1] >= 0xD00000 for scan in scans)
    has_soft_edges = is_two_tone and len({grey for scan in scans for grey in scan.greys}) > 1
    if known and len(known.names) > 2:
        has_soft_edges = False
    if blurred := [scan.path for scan in scans if scan.is_blurred or (has_soft_edges and scan.greys)]:
        message = f"{blurred[0]} is blurred, as by JPEG compression or smooth resizing"
        if not is_two_tone:
            raise InputError(f"{message}, so its values are not classes.", mask_files.BLUR_CURE)
        message += f". All masks are black and white, so they are cut at mid-grey. {mask_files.BLUR_CURE}"
        log.report("blurred_mask", message, blurred)
        return "two_tone"
    return "colour" if any(scan.is_colour for scan in scans) else _kind_of_palettes(scans, known, log)


def _kind_of_palettes(scans: list[Scan], known: LabelMap | None, log: ReadLog) -> MaskKind:
    """Palette masks are read by index, unless the files disagree about an index's colour."""
    files: dict[int, dict[int, str]] = defaultdict(dict)  # the first with each index and colour
    for scan in scans:
        if scan.has_palette:
            for value, colour in zip(scan.values, scan.colours, strict=True):
                files[value].setdefault(colour, scan.path)
    clash = next((value for value, by_colour in files.items() if len(by_colour) > 1), None)
    if clash is None:
        return "index"
    paths = list(files[clash].values())
    uses = Counter(colour for by_colour in files.values() for colour in by_colour)
    message = f"{paths[0]} and {paths[1]} give the index {clash} different colours"
    is_reordered = max(uses.values()) > 1  # PNG optimisers reorder palettes: one colour gets several indexes
    kind: MaskKind
    if (known and known.colours and set(uses) <= {*known.colours, 0}) or (is_reordered and not known):
        kind = "colour"
    elif known and not is_reordered:
        kind = "index"
    else:
        cure = "If indexes name the classes, set data.classes. If colours do, set data.colours too."
        raise InputError(f"{message}.", cure)
    log.report("palettes", f"{message}, so masks are read by {kind}.", paths)
    return kind
