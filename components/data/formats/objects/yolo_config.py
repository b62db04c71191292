"""YOLO's data.yaml: where each split's images are, and what the classes are called."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from striate.components.core.files import is_image, some
from striate.components.data.formats import pairing
from striate.components.data.formats.image_finder import ImageFinder
from striate.components.data.formats.place import Place
from striate.configs import yaml_text
from striate.configs.errors import InputError

KEYS = {"train": ["train"], "val": ["val", "valid", "validation"], "test": ["test"]}
SIGN = re.compile(rb"^\W{0,3}(names|nc)\s*:", re.MULTILINE)


@dataclass(frozen=True)
class YoloConfig:
    path: Path
    settings: dict[str, Any]

    @staticmethod
    def read(path: Path, place: Place) -> YoloConfig:
        place.log.watch(path)
        if not (settings := yaml_text.read(path, nulls=("", "~"))):  # `null` is a class in many exports
            raise InputError(f"{path} is empty.", "Export it again, or list the class names in it.")
        return YoloConfig(path, settings)

    @property
    def names(self) -> dict[int, str] | None:
        """An empty name stays empty, and is refused if a label uses it."""
        names = self.settings.get("names")
        if names is None:
            return None
        listed = dict(enumerate(names)) if isinstance(names, list) else names
        if not isinstance(listed, dict) or not all(
            str(number).isdecimal() and isinstance(name, str | None) for number, name in listed.items()
        ):
            raise InputError(f"{self.path}: names is not a list of classes.", "Write it as names: [cat, dog].")
        if (count := self.settings.get("nc")) and count != str(len(listed)):
            raise InputError(f"{self.path} has nc: {count}, but {len(listed)} names.", "Correct one of them.")
        return {int(number): (name or "").strip() for number, name in listed.items()}

    @property
    def keypoint_values(self) -> int | None:
        """How many numbers follow each box."""
        if (shape := self.settings.get("kpt_shape")) is None:
            return None
        with contextlib.suppress(ValueError, TypeError):
            points, values = map(int, shape)
            return points * values
        raise InputError(f"{self.path}: kpt_shape is not two numbers.", "Write it as kpt_shape: [17, 3].")

    def entries(self, split: str) -> list[str]:
        value: Any = next(filter(None, map(self.settings.get, KEYS[split])), [])
        entries = [value] if isinstance(value, str) else value
        if not (isinstance(entries, list) and all(isinstance(entry, str | None) for entry in entries)):
            raise InputError(f"{self.path}: {split} is not a path or a list of paths.", "Correct it.")
        return [entry.strip().replace("\\", "/") for entry in entries if entry and entry not in yaml_text.NULLS]


def configs_in(place: Place) -> list[YoloConfig]:
    """The outermost config files. Each covers its own folder; deeper ones are left by old training runs."""
    if place.is_file:
        return [YoloConfig.read(path, place) for path in place.with_suffix(".yaml", ".yml")]
    by_folder: dict[Path, list[Path]] = {}
    for path in sorted(place.with_suffix(".yaml", ".yml"), key=lambda path: len(path.parts)):
        is_inside = any(folder in by_folder for folder in path.parent.parents)
        if not is_inside and (path.stem == "data" or SIGN.search(place.log.content(path))):
            by_folder.setdefault(path.parent, []).append(path)
    configs = []
    for paths in by_folder.values():
        first, *others = (YoloConfig.read(path, place) for path in [p for p in paths if p.stem == "data"] or paths)
        if any(other.settings != first.settings for other in others):
            raise InputError(f"{some(paths)} could each describe the data.", "Name the right one with data.path.")
        configs.append(first)
    return configs


def declared_images(config: YoloConfig, place: Place) -> tuple[dict[str, str], Path]:
    """The split of each image that the file lists, and the data's root."""
    root = _root(config, place)
    splits: dict[str, str] = {}
    by_split = {split: _images_of_split(config, split, root, place) for split in KEYS}
    for lesser, greater in (("val", "train"), ("test", "train"), ("val", "test")):
        if by_split[lesser] and set(by_split[lesser]) == set(by_split[greater]):
            message = (
                f"{config.path} gives {lesser} the same images as {greater}, so it is drawn from training instead."
            )
            place.log.report("same_split", message, [config.path])
            by_split[lesser] = []
    for split, images in by_split.items():  # an image in two splits is held out
        splits |= dict.fromkeys(images, split)
    return splits, root


def _root(config: YoloConfig, place: Place) -> Path:
    folder = config.path.parent
    written = config.settings.get("path")
    if not isinstance(written, str) or written in yaml_text.NULLS:
        return folder
    path = Path(written.strip().replace("\\", "/")).expanduser()
    if place.log.is_dir(declared := _joined(folder, path)):
        return declared
    if path.name != folder.name:  # otherwise it is just this folder, relative to Ultralytics' datasets folder
        message = f"{config.path} has path: {written}, which does not exist, so the data is looked for beside it."
        place.log.report("moved_data", message, [config.path])
    return folder


def _images_of_split(config: YoloConfig, split: str, root: Path, place: Place) -> list[str]:
    images: list[str] = []
    entries = config.entries(split)
    for entry in entries:
        location = _located(entry, root, place)
        if not location and (split == "train" or len(entries) > 1):
            raise InputError(
                f"{config.path} lists {entry} under {split}, which is not in {root}.",
                "Correct that line, or `path`, or restore the folder.",
            )
        if not location:  # Roboflow lists splits that it has not made
            message = f"{config.path} lists {entry} under {split}, which is not in {root}, so that split is drawn."
            place.log.report("missing_split", message, [config.path])
        elif location.is_dir():
            images += filter(is_image, place.below(location))
        else:
            images += listed_images(location, split, root, place)
    return images


def listed_images(path: Path, split: str | None, root: Path, place: Place) -> list[str]:
    """From a file with an image's path on each line."""
    lines = [line for line in map(str.strip, place.log.text(path).splitlines()) if line and not line.startswith("#")]
    return ImageFinder(place, root).find(lines, path, [split] * len(lines))


def _located(entry: str, root: Path, place: Place) -> Path | None:
    """Tries the path as written, then below the root without another machine's prefix or Roboflow's `../`."""
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    specific = [index for index, part in enumerate(parts) if not pairing.IMAGE_FOLDER.fullmatch(part)]
    inside = [root.joinpath(*parts[start:]) for start in range(specific[-1] + 1 if specific else 1)]
    written = _joined(root, Path(entry))
    # Roboflow's ../train/images means the folder beside the file, even if there is one of that name above.
    candidates = [inside[0], written, *inside[1:]] if entry.startswith("../") and specific else [written, *inside]
    return next((path for path in candidates if place.log.is_dir(path) or place.log.is_file(path)), None)


def _joined(folder: Path, path: Path) -> Path:
    return Path(os.path.normpath(folder / path))
