"""Shared code for formats that annotate many images in one file."""

from collections import defaultdict
from pathlib import Path

from striate.components.data.dataset import Example
from striate.components.data.formats.read_log import ReadLog
from striate.configs.errors import InputError


def merge_files(by_file: dict[Path, list[Example]], log: ReadLog) -> list[Example]:
    """Merges annotation files. Per-split files take precedence over a file that covers the whole data set."""
    examples = []
    first_seen: dict[str, tuple[Path, Example]] = {}
    overridden = defaultdict(list)
    for path, labelled in sorted(by_file.items(), key=lambda item: not any(example.split for example in item[1])):
        for example in labelled:
            first_path, first = first_seen.setdefault(example.path, (path, example))
            if first_path != path and first.split and not example.split:
                overridden[path].append(example.path)
            elif first_path != path and (not first.split or _label_of(first) != _label_of(example)):
                raise InputError(
                    f"{first_path} and {path} both label {example.path}.",
                    "Name the right files with data.path, or with data.train, data.val and data.test.",
                )
            else:
                examples.append(example)
    for path, images in overridden.items():
        log.choose(f"{path} gives way to the files of the splits, for the {len(images)} images that they share.")
    return examples


def _label_of(example: Example) -> object:
    if not isinstance(example.target, dict):
        return example.target
    return sorted(str([obj["label"], obj.get("box")]) for obj in example.target["objects"])
