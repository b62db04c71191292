"""Pairs each image with its mask or label file, by stem and by where the two lie."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from striate.components.dataset import Finding
from striate.components.files import some
from striate.configs.errors import InputError

LABEL_WORDS = (
    r"masks?|annot(?:ations?)?|anno?|label(?:train)?ids|labels?|instanceids|gts?|ground[_ -]?truths?"
    r"|seg(?:mentations?)?|trimaps?"
)
IMAGE_WORDS = r"(?:jpeg|png)?images?|imgs?|photos?|frames?|rgb|leftimg8bit|sat"
LABEL_FOLDER = re.compile(
    rf"(.*[_ .-]|train|val|test|png|ped)?({LABEL_WORDS}|gtfine)([_ .-].*|class|object)?", re.IGNORECASE
)
LABEL_AFFIX = re.compile(rf"^({LABEL_WORDS})[_-]|[_ .-](gtfine_)?({LABEL_WORDS}|l)$", re.IGNORECASE)
IMAGE_AFFIX = re.compile(rf"^({IMAGE_WORDS})[_-]|[_ .-]({IMAGE_WORDS})$", re.IGNORECASE)
ROLE_WORDS = re.compile(rf"{LABEL_WORDS}|{IMAGE_WORDS}|fine|class|object|[\W_]")


def masks_among(files: list[str], root: Path) -> list[str]:
    """The image files that their folder's name, or a suffix on another image's stem, marks as masks."""
    parts = {path: Path(path).relative_to(root).parts[:-1] for path in files}
    # A folder that wraps everything, such as `road_segmentation`, tells nothing.
    wrapping = next((i for i, names in enumerate(zip(*parts.values(), strict=False)) if len(set(names)) > 1), None)
    wrapping = min(map(len, parts.values()), default=0) if wrapping is None else wrapping
    stems = {IMAGE_AFFIX.sub("", _stem(path)) for path in files if not LABEL_AFFIX.search(_stem(path))}

    def is_mask(path: str) -> bool:
        if LABEL_AFFIX.search(_stem(path)) and LABEL_AFFIX.sub("", _stem(path)) in stems:
            return True
        for name in reversed(parts[path][wrapping:]):  # the innermost folder that says either decides
            if LABEL_FOLDER.fullmatch(name) or re.fullmatch(IMAGE_WORDS, name, re.IGNORECASE):
                return bool(LABEL_FOLDER.fullmatch(name))
        return False

    return [path for path in files if is_mask(path)]


def pair(images: list[str], labels: list[str], root: Path) -> dict[str, str]:
    """The label file of each image that has one."""
    by_stem, images_by_stem = defaultdict(list), defaultdict(list)
    for label in labels:
        for stem in {_stem(label), LABEL_AFFIX.sub("", _stem(label)), _stem(_stem(label))}:  # also a.jpg.png
            by_stem[stem].append(label)
    for image in images:
        images_by_stem[_stem(image)].append(image)
    pairs = {}
    for stem, namesakes in images_by_stem.items():
        candidates, by_place = by_stem.get(stem) or by_stem.get(IMAGE_AFFIX.sub("", stem), []), defaultdict(list)
        for label in candidates:
            by_place[_place(label, root)].append(label)
        for image in namesakes:
            # Namesakes in several places must each find their own; a lone stem may lie anywhere.
            found = by_place.get(_place(image, root), candidates if len(namesakes) == 1 else [])
            if len(found) > 1:
                raise InputError(f"{image} has several label files: {some(found)}.", "Keep one of them in the data.")
            if found:
                pairs[image] = found[0]
    return pairs


def report_spare(labels: list[str], pairs: dict[str, str], findings: list[Finding]) -> None:
    """Label files that lie among the paired ones but have no image."""
    used = set(pairs.values())
    folders = {Path(label).parent for label in used}
    if spare := [label for label in labels if label not in used and Path(label).parent in folders]:
        findings.append(
            Finding("no_image", f"Left out {len(spare)} label files without an image: {some(spare)}.", spare)
        )


def in_labelled_folders(images: list[str], pairs: dict[str, str], findings: list[Finding]) -> list[str]:
    """Leaves out folders in which no image has a label, such as a competition's hidden test set."""
    labelled = {Path(image).parent for image in pairs}
    if others := [image for image in images if Path(image).parent not in labelled]:
        message = f"Left out {len(others)} images in folders that have no labels: {some(others)}."
        findings.append(Finding("unlabelled", message, others))
    return [image for image in images if Path(image).parent in labelled]


def _stem(path: str) -> str:
    return unicodedata.normalize("NFC", Path(path).stem).casefold()


def _place(path: str, root: Path) -> str:
    """A folder without the words for its role, so that `train` and `trainannot` are one place."""
    return ROLE_WORDS.sub("", str(Path(path).parent.relative_to(root)).casefold())
