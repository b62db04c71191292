"""One folder a class, with or without split folders above."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from striate.components.core.files import is_image, some
from striate.components.data.dataset import Example
from striate.components.data.formats.pairing import LABEL_FOLDER
from striate.components.data.formats.place import Place
from striate.components.data.splits import split_named
from striate.configs.errors import InputError

Parts = tuple[str, ...]  # a path below the root


def read(place: Place) -> list[Example]:
    root = place.root
    files = [] if place.is_file else place.listing
    images = list(filter(is_image, files))
    start = len(str(root).rstrip(os.sep)) + 1
    paths = {tuple(path[start:].split(os.sep)): path for path in images}  # noqa: PTH206 (a Path for each is slow)
    depth = _wrapping(list(paths), 0)
    by_folder = defaultdict(list)
    for parts in paths:
        by_folder[parts[depth]].append(parts)
    # `train` is a split when it holds folders, and a class of vehicle when it holds photos.
    splits = {
        folder: split
        for folder, members in by_folder.items()
        if (split := split_named(folder)) and 2 * sum(len(parts) > depth + 2 for parts in members) > len(members)
    }
    labelled: dict[Parts, tuple[str | None, int]] = {} if splits else dict.fromkeys(paths, (None, depth))
    for folder, split in splits.items():
        labelled |= dict.fromkeys(by_folder[folder], (split, _wrapping(by_folder[folder], depth + 1)))
    examples = []
    class_folders = set()
    for parts, (split, level) in labelled.items():
        if len(parts) > level + 1:
            if not splits and len(parts) > level + 2:  # cats/train/1.jpg
                split = split_named(parts[level + 1])
            examples.append(Example({"image": paths.pop(parts)}, unicodedata.normalize("NFC", parts[level]), split))
            class_folders.add(parts[: level + 1])
    names = {example.target for example in examples}
    is_paired = {"images", "jpegimages"} & {name.lower() for name in names} and any(map(LABEL_FOLDER.fullmatch, names))
    if is_paired or len({*map(split_named, names)} - {None}) > max(1, len(names) / 4):
        raise InputError(
            f"The folders of {root}, {some(sorted(names))}, are not classes.",
            "For masks or boxes use the recipe `segment` or `instances`; for labels in a CSV file, name that file.",
        )
    place.log.leave_out(
        "unlabelled", "images that lie outside the class folders", [*paths.values()] if examples else []
    )
    others = [tuple(path[start:].split(os.sep)) for path in files if not is_image(path)]  # noqa: PTH206
    for empty in _without_images(root, others, class_folders):
        message = f"{empty} holds no images. If it is a class, restore them; if not, move the folder away."
        place.log.report("empty_class", message, [empty])
    return examples


def _without_images(root: Path, others: list[Parts], class_folders: set[Parts]) -> list[Path]:
    """The folders beside the class folders that are empty, or hold only `others`: files that are not images."""
    parents = {folder[:-1] for folder in class_folders}
    beside = {parts[: len(parent) + 1] for parent in parents for parts in others if parts[:-1][: len(parent)] == parent}
    return [root.joinpath(*folder) for folder in sorted(beside - class_folders - set(others))]


def _wrapping(paths: list[Parts], depth: int) -> int:
    """Skips folders that only wrap one other folder, as unzipped archives have."""
    while True:
        inside = [parts for parts in paths if len(parts) > depth + 1]
        holds_folders = 2 * sum(len(parts) > depth + 2 for parts in inside) > len(inside)
        if len({parts[depth] for parts in inside}) != 1 or not holds_folders:
            return depth
        paths = inside
        depth = depth + 1
