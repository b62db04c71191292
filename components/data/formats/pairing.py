"""Pairs each image with its mask or label file: first folders with folders, and then names within those."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from striate.components.core.files import caseless, is_image, some
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.configs.errors import InputError

LABEL_WORDS = (
    r"masks?|annot(?:ations?)?|anno?|label(?:train)?ids|labels?|instanceids|gts?|ground[_ -]?truths?"
    r"|seg(?:mentations?)?|trimaps?"
)
IMAGE_WORDS = r"(?:jpeg|png)?images?|imgs?|photos?|frames?|rgb|leftimg8bit|sat"
IMAGE_FOLDER = re.compile(IMAGE_WORDS, re.IGNORECASE)
LABEL_FOLDER = re.compile(
    rf"(.*[_ .-]|train|val|test|png|ped)?({LABEL_WORDS}|gtfine)([_ .-].*|class|object)?", re.IGNORECASE
)
LABEL_AFFIX = re.compile(rf"^({LABEL_WORDS})[_-]|[_ .-](gtfine_)?({LABEL_WORDS}|l)$", re.IGNORECASE)
IMAGE_AFFIX = re.compile(rf"^({IMAGE_WORDS})[_-]|[_ .-]({IMAGE_WORDS})$", re.IGNORECASE)
ROLE_WORDS = re.compile(rf"{LABEL_WORDS}|{IMAGE_WORDS}|fine|class|object|^(xmls?|jsons?)$|(?<!\d)[\W_]|[\W_](?!\d)")

Where = tuple[str, ...]  # a folder path without its role words, so that `train` and `trainannot` are equal


def _name(path: str) -> str:
    return caseless(path.rpartition(os.sep)[2])


def _stem(path: str) -> str:
    return _name(path).rpartition(".")[0]


def _folder(path: str) -> str:
    return path.rpartition(os.sep)[0]


# Pairs of key functions, for an image and for a label file. The two files match if their keys are equal.
SPELLINGS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (_stem, _stem),
    (_stem, lambda path: LABEL_AFFIX.sub("", _stem(path))),
    (lambda path: IMAGE_AFFIX.sub("", _stem(path)), lambda path: LABEL_AFFIX.sub("", _stem(path))),
    (_name, _stem),  # a.jpg.png
]


def masks_among(files: list[str], root: Path) -> set[str]:
    """The image files that their folder's name, or an affix on other images' stems, marks as masks."""
    parts = {folder: Path(folder).relative_to(root).parts for folder in set(map(_folder, files))}
    # Ignore folders common to all paths, such as `road_segmentation`.
    wrapping = next((i for i, names in enumerate(zip(*parts.values(), strict=False)) if len(set(names)) > 1), None)
    wrapping = min(map(len, parts.values()), default=0) if wrapping is None else wrapping

    def holds_masks(folder: str) -> bool:
        for name in reversed(parts[folder][wrapping:]):  # the innermost folder that says either decides
            if LABEL_FOLDER.fullmatch(name) or IMAGE_FOLDER.fullmatch(name):
                return bool(LABEL_FOLDER.fullmatch(name))
        return False

    mask_folders = set(filter(holds_masks, parts))
    affixes = {path: match[0] for path in files if (match := LABEL_AFFIX.search(_stem(path)))}
    stems = {IMAGE_AFFIX.sub("", _stem(path)) for path in files if path not in affixes}
    mask_affixes = {affix for path, affix in affixes.items() if LABEL_AFFIX.sub("", _stem(path)) in stems}
    return {path for path in files if _folder(path) in mask_folders or affixes.get(path) in mask_affixes}


def pair(images: list[str], labels: list[str], place: Place) -> dict[str, str]:
    """The label file of each image that has one."""
    images_at = _by_where(images)
    labels_at = _by_where(labels)
    matches: dict[str, list[str]] = {}
    for where in images_at.keys() & labels_at.keys():
        matches |= _by_name(images_at[where], labels_at[where])
    # Folders without a counterpart, such as `pictures` and `masks`. Labels that have one stay with it.
    taken = {_where(_folder(image)) for image in matches}
    has_counterparts = bool(matches)
    loose_images = [image for where, paths in images_at.items() if where not in taken for image in paths]
    loose_labels = [label for where, paths in labels_at.items() if where not in taken for label in paths]
    loose = _by_name(loose_images, loose_labels)
    for image, candidates in loose.items():
        related = [label for label in candidates if _are_related(_where(_folder(image)), _where(_folder(label)))]
        if related or (not has_counterparts and len(loose) > 1):
            matches[image] = related or candidates
    return _one_to_one({image: matches[image] for image in images if image in matches}, place)


def pair_photos(files: list[str], labels: list[str], root: Path, place: Place) -> tuple[list[str], dict[str, str]]:
    """The photos among the files, and their label files. A folder with labels of its own holds no masks."""
    images = list(filter(is_image, files))
    masks = masks_among(images, root)
    pairs = pair([path for path in images if path not in masks], labels, place)
    unused = sorted(set(labels) - set(pairs.values()))
    more = pair(sorted(masks), unused, place) if masks and unused else {}
    sizes = Counter(map(_folder, masks))
    paired = Counter(map(_folder, more))
    masks = {path for path in masks if paired[_folder(path)] <= max(1, sizes[_folder(path)] / 2)}
    pairs |= {image: label for image, label in more.items() if image not in masks}
    return [path for path in images if path not in masks], pairs


def _by_where(paths: Iterable[str]) -> dict[Where, list[str]]:
    by_where = defaultdict(list)
    for path in paths:
        by_where[_where(_folder(path))].append(path)
    return by_where


@functools.lru_cache(4096)
def _where(folder: str) -> Where:
    return tuple(filter(None, (ROLE_WORDS.sub("", name) for name in Path(folder.casefold()).parts)))


def _are_related(first: Where, second: Where) -> bool:
    """Whether one path's folder names are a subset of the other's, as with `masks` and `images/train`."""
    return not Counter(first) - Counter(second) or not Counter(second) - Counter(first)


def _by_name(images: list[str], labels: list[str]) -> dict[str, list[str]]:
    """Matches by file name, using the one entry of SPELLINGS that pairs the most."""
    best: dict[str, list[str]] = {}
    for of_image, of_label in SPELLINGS if labels else ():
        named = defaultdict(list)
        for label in labels:
            named[of_label(label)].append(label)
        matches = {image: named[name][:3] for image in images if (name := of_image(image)) in named}
        best = matches if _distinct_labels(matches) > _distinct_labels(best) else best
        if _distinct_labels(best) == min(len(images), len(labels)):
            break
    return best


def _distinct_labels(matches: dict[str, list[str]]) -> int:
    return len({candidates[0] for candidates in matches.values()})


def _one_to_one(matches: dict[str, list[str]], place: Place) -> dict[str, str]:
    owners: dict[str, str] = {}
    for image, candidates in matches.items():
        if place.is_excluded(image):
            continue
        if len(candidates) > 1:
            raise InputError(
                f"{image} has several label files: {some(candidates)}.",
                "Name a folder that holds one set of them, or move the others out of it.",
            )
        if (owner := owners.setdefault(candidates[0], image)) != image:
            raise InputError(
                f"{candidates[0]} could label {owner} or {image}.", "Rename one, or exclude it in data.corrections."
            )
    return {image: candidates[0] for image, candidates in matches.items()}


def report_spare(labels: list[str], pairs: dict[str, str], log: ReadLog) -> None:
    """Label files that lie among the paired ones but have no image."""
    used = set(pairs.values())
    folders = set(map(_folder, used))
    spare = [label for label in labels if label not in used and _folder(label) in folders]
    log.leave_out("no_image", "label files without an image", spare)


def in_labelled_folders(images: list[str], pairs: dict[str, str], log: ReadLog) -> list[str]:
    """Leaves out folders in which no image has a label, such as a competition's hidden test set."""
    labelled = set(map(_folder, pairs))
    others = [image for image in images if _folder(image) not in labelled]
    log.leave_out("unlabelled", "images in folders that have no labels", others)
    return [image for image in images if _folder(image) in labelled]


def counterparts(folder: Path, log: ReadLog) -> list[Path]:
    """The label folders of a split given by its own path: `trainannot` for `train`, `masks/a` for `images/a`."""
    located = []
    for level, above in enumerate(folder.parents[:2]):
        for other in sorted(above.glob("*")):  # glob skips a folder that cannot be read
            candidate = other / folder.name if level else other
            is_counterpart = LABEL_FOLDER.fullmatch(other.name) and _where(str(candidate)) == _where(str(folder))
            if is_counterpart and candidate != folder and log.is_dir(candidate):
                located.append(candidate)
    return located
