"""Infers from all of a data set's masks which code (an index or a colour) stands for which class."""

import re
from collections import ChainMap, Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from striate.components.core import parallel
from striate.components.core.files import some
from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.data.formats.masks import label_map, mask_files
from striate.components.data.formats.masks.label_map import LabelMap
from striate.components.data.formats.objects import voc
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.renaming import Renaming
from striate.components.tasks.semantic import MaskKind, SemanticLabels, mask_scan
from striate.components.tasks.semantic.mask_scan import Scan
from striate.configs.errors import InputError
from striate.configs.schema import Data

BORDER = 255
MAX_CLASSES = 254

CITYSCAPES_VOID = set(range(7))  # among its labelIds
NOTHING = re.compile(r".*(unlabel|back|void|ignor|other|none|null|unknown|undefined|no.?data).*|bg|0", re.IGNORECASE)

Ignore = int | str | None


class Coding(NamedTuple):
    index_of: dict[int, int]  # classes by code
    ignored: set[int]


def settle(examples: list[Example], data: Data, log: ReadLog) -> SemanticLabels:
    """Sets each example's target to the codes in its mask, each with its class's name."""
    paths = [example.files["mask"] for example in examples]
    scans = {scan.path: scan for scan in parallel.parallel_map(mask_scan.scan, paths) if scan}
    if not scans:
        raise InputError(f"No mask is readable: {_why_unreadable(paths[0])}.", "Export them again as PNG.")
    _leave_out_hidden_labels(examples, scans, data.ignore_label, log)
    label_maps = label_map.of_masks(examples, data, log)
    listed = list(scans.values())
    first_map = next(filter(None, label_maps), None)  # the fallback for splits without their own label map
    kind = mask_scan.kind_of(listed, first_map, log)
    log.choose(f"Masks are read by {kind.replace('two_tone', 'brightness')}.")
    if kind == "index" and data.ignore_label is None:
        _refuse_mixed_binary(listed)

    by_map: dict[str, list[Example]] = defaultdict(list)
    maps_by_origin = {known.origin: known for known in filter(None, label_maps)}
    for example, known in zip(examples, label_maps, strict=True):
        by_map[(known or first_map or LabelMap([])).origin].append(example)
    renaming = Renaming(data.rename)
    meanings = []
    for origin in sorted(by_map, key=lambda origin: by_map[origin][0].split in ("val", "test")):
        meaning = _meaning(listed, kind, maps_by_origin.get(origin), data.ignore_label, renaming, log)
        meanings.append(meaning)
        for example in by_map[origin]:
            scan = scans.get(example.files["mask"])
            example.target = meaning.target(scan, kind) if scan else []
    renaming.require_known(name for meaning in meanings for name in meaning.old_names)

    names = list(dict.fromkeys(name for meaning in meanings for name in meaning.classes))
    if len(names) > MAX_CLASSES:
        raise InputError(f"The masks have {len(names)} classes; the limit is {MAX_CLASSES}.", "Merge some.")
    colours = ChainMap(*(meaning.colours for meaning in meanings))
    shown = [mask_files.unpack_rgb(colours[name]) for name in names] if colours.keys() >= set(names) else None
    return SemanticLabels(names, kind=kind, colours=shown)


class _Meaning(NamedTuple):
    """The mapping from codes to classes, for the masks that share one label map."""

    name_of: dict[int, str | None]  # None for an ignored code
    classes: list[str]
    colours: dict[str | None, int]
    old_names: list[str]  # every name that data.rename may refer to

    def target(self, scan: Scan, kind: MaskKind) -> list[list[Any]]:
        codes = sorted(set(scan.codes(kind)))
        if strays := [code for code in codes if code not in self.name_of]:
            raise _stray(scan.path, strays[0], kind, len(self.classes))
        return [[code, self.name_of[code]] for code in codes if self.name_of[code] is not None]


def _meaning(
    scans: list[Scan], kind: MaskKind, known: LabelMap | None, ignore: Ignore, renaming: Renaming, log: ReadLog
) -> _Meaning:
    counts = Counter(code for scan in scans for code in set(scan.codes(kind)) - {mask_files.NO_DATA})
    if kind == "colour":
        index_of, ignored = _colour_classes(counts, known, ignore)
    elif known and _counts_from_one(known, counts, ignore, log):
        index_of, ignored = Coding({index + 1: index for index in range(len(known.names))}, {0, BORDER})
        ignore = None  # 0 has no entry in the label map
    else:
        index_of, ignored = _index_classes(counts, known, ignore, len(scans))
    if BORDER in ignored and BORDER in counts and ignore is None:
        log.report("ignored", "The mask value 255 is taken as a border label, and counts for nothing.")
    is_voc = Path(scans[0].path).parent.name == "SegmentationClass" and max([0, *index_of.values()]) < len(voc.CLASSES)
    names = _names(index_of, known or (LabelMap(voc.CLASSES) if is_voc else None), kind, ignore)
    name_of = {code: renaming(names[index]) for code, index in index_of.items()}
    name_of |= dict.fromkeys([*ignored, mask_files.NO_DATA])

    # A raw value or colour may be renamed too, even one that belongs to no class.
    spelled = {code: f"#{code:06x}" if kind == "colour" else str(code) for code in sorted(counts)}
    renamed = {code: renaming(name) for code, name in spelled.items() if name in renaming.names and name not in names}
    name_of |= renamed
    emptied = {index_of.get(code) for code in renamed}
    classes = [*(renaming(name) for index, name in enumerate(names) if index not in emptied), *renamed.values()]

    colours = known.colours if known and known.colours else _own_colours(scans, kind, index_of, len(names))
    colour_of = dict(zip(map(renaming, names), colours or [], strict=False))
    readings = [f"{name} is {name_of[code] or 'ignored'}" for code, name in spelled.items() if code in name_of]
    log.choose(f"In the masks{f', by {known.origin}' if known else ''}, {some(readings, 30)}.")
    return _Meaning(name_of, list(filter(None, classes)), colour_of, [*names, *spelled.values()])


def _why_unreadable(path: str) -> str:
    try:
        mask_files.read(path)
    except images.UnreadableImage as error:
        return f"of {path}, {error}"
    return path


def _leave_out_hidden_labels(examples: list[Example], scans: dict[str, Scan], ignore: Ignore, log: ReadLog) -> None:
    """Drops a held-out split whose masks are all blank, as shipped by benchmarks that withhold their labels."""
    for split in ("val", "test"):
        own = [example for example in examples if example.split == split and example.files["mask"] in scans]
        values = {value for example in own for value in scans[example.files["mask"]].values} - {mask_files.NO_DATA}
        is_cityscapes = all("_labelIds." in example.files["mask"] for example in own)
        is_void = (len(values - {ignore}) <= 1 and len(own) > 1) or (is_cityscapes and values <= CITYSCAPES_VOID)
        if own and is_void and len(own) < len(examples):
            log.leave_out("unlabelled", f"{split} images whose masks are blank or void", [x.path for x in own])
            for example in own:
                del scans[example.files["mask"]]
            examples[:] = [example for example in examples if example.split != split]


def _counts_from_one(known: LabelMap, counts: Counter[int], ignore: Ignore, log: ReadLog) -> bool:
    """Whether the label map starts at the value 1, as in ADE20K, where 0 is unlabelled and has no name."""
    highest = max(counts.keys() - {BORDER}, default=0)
    if ignore != 0 or highest > len(known.names):
        return False
    if highest < len(known.names) and NOTHING.fullmatch(known.names[0]):
        return False
    message = f"0 is ignored, so the names of {known.origin} count from 1: the value 1 is {known.names[0]}."
    if highest == len(known.names):
        log.choose(message)
    else:
        log.report("shifted_names", f"{message} If they count from 0, use data.rename to ignore the first instead.")
    return True


def _colour_classes(counts: Counter[int], known: LabelMap | None, ignore: Ignore) -> Coding:
    ignored = {int(ignore[1:], 16)} if isinstance(ignore, str) else set()
    present = sorted(counts.keys() - ignored)
    in_voc = {colour: voc.INDEX_BY_COLOUR.get(colour, BORDER + 1) for colour in present}
    if known and known.colours:
        index_of = {colour: BORDER for colour in present if in_voc[colour] == BORDER}
        index_of |= {colour: index for index, colour in enumerate(known.colours)}
    elif all(index == BORDER or index < max(len(voc.CLASSES), 2 * len(present)) for index in in_voc.values()):
        index_of = in_voc
    elif known:
        raise InputError(f"The masks are in colour, but {known.origin} gives no colours.", "Add data.colours.")
    else:
        index_of = {colour: index for index, colour in enumerate(present)}
    ignored |= {colour for colour, index in index_of.items() if index in (ignore, BORDER)}
    return Coding({colour: index for colour, index in index_of.items() if colour not in ignored}, ignored)


def _refuse_mixed_binary(scans: list[Scan]) -> None:
    """Rejects a mix of 0/1 and 0/255 masks. 255 may not be a border if it only ever occurs with the background."""
    spellings = {max(scan.values): scan.path for scan in scans}
    if {1, BORDER} <= spellings.keys() and all(
        {*scan.values} <= {0, max(scan.values)} <= {0, 1, BORDER} for scan in scans
    ):
        raise InputError(
            f"{spellings[1]} marks objects with 1, but {spellings[BORDER]} with 255.",
            "Save all masks alike, or if 255 marks unlabelled pixels, add data.ignore_label=255.",
        )


def _index_classes(counts: Counter[int], known: LabelMap | None, ignore: Ignore, files: int) -> Coding:
    if isinstance(ignore, str):
        raise InputError(f"data.ignore_label is the colour {ignore}, but the masks hold indexes.", "Give the index.")
    present = sorted(counts.keys() - {ignore})
    # A value in very few files, and far from the rest, is a labelling error and not a class.
    usual = [value for value in present if counts[value] > max(1, files // 200)]
    usual = usual if len(usual) > 1 and files > 2 else present
    is_spread = len(usual) > 1 and np.diff(usual).min() > 8 and (usual[0] == 0 or usual[1] != BORDER)
    if is_spread and (not known or len(known.names) == len(usual)):  # 0 and 255, or 0, 128 and 255
        values = usual if known or usual == [0, BORDER] else present
        return Coding({value: index for index, value in enumerate(values)}, set() if ignore is None else {ignore})
    ignored = {BORDER if ignore is None else ignore}
    limit = len(known.names) if known else 2 * max({0, *usual} - ignored, default=0) + 8
    return Coding(
        {value: value for value in (range(limit) if known else present) if value < limit and value not in ignored},
        ignored,
    )


def _names(index_of: dict[int, int], known: LabelMap | None, kind: MaskKind, ignore: Ignore) -> list[str]:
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


def _own_colours(scans: list[Scan], kind: MaskKind, index_of: dict[int, int], count: int) -> list[int] | None:
    """The masks' own colours, for drawing results, if they give each class a different one."""
    coloured = [scan for scan in scans if kind == "colour" or (kind == "index" and scan.has_palette)]
    pairs = (pair for scan in coloured for pair in zip(scan.codes(kind), scan.colours, strict=True))
    colours = {index_of[code]: colour for code, colour in pairs if code in index_of}
    return [colours[index] for index in range(count)] if len(set(colours.values())) == count else None


def _stray(path: str, code: int, kind: MaskKind, count: int) -> InputError:
    if kind == "colour":
        return InputError(
            f"{path} holds the colour #{code:06x}, which is no class's.",
            "Give it a class with data.colours or data.rename, "
            f"or to leave it unlabelled add 'data.ignore_label=#{code:06x}'.",
        )
    return InputError(
        f"{path} holds the value {code}, but there are {count} classes (0 to {count - 1}).",
        f"If {code} marks unlabelled pixels, add data.ignore_label={code}. If not, correct it or set data.classes.",
    )
