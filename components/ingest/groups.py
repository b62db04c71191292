"""`data.group_by`: which images are of one tile, patient or video."""

import re
from collections import defaultdict
from pathlib import Path

from striate.components.core.files import some
from striate.components.data.dataset import Example
from striate.components.data.formats.pairing import IMAGE_FOLDER
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.splits import split_named
from striate.configs.errors import InputError

FOLDER = "folder"


def assign(
    examples: list[Example], group_by: str, roots: list[Path], view_folders: tuple[str, ...], log: ReadLog
) -> None:
    """Paths are taken from the data's root, so that moving the data changes no group."""
    for example in examples:
        path = Path(example.path)
        relative = next((path.relative_to(root) for root in roots if path.is_relative_to(root)), path)
        example.group = _folder(relative, view_folders) if group_by == FOLDER else _match(group_by, relative)
        if not example.group:
            cause = "lies in no folder of its own" if group_by == FOLDER else f"does not match {group_by}"
            raise InputError(
                f"data.group_by gives {example.path} no group, as {relative} {cause}.",
                r"Use `folder`, or a regular expression that every path matches, such as 'patient_\d+'.",
            )
    groups = sorted({str(example.group) for example in examples})
    log.choose(f"data.group_by gives {len(groups)} groups: {some(groups)}.")


def _folder(path: Path, view_folders: tuple[str, ...]) -> str | None:
    """The name of the innermost non-generic folder, not `images` or `train`. A patient may span several classes."""
    names = reversed(path.parts[:-1])
    return next((n for n in names if not (IMAGE_FOLDER.fullmatch(n) or split_named(n) or n in view_folders)), None)


def _match(pattern: str, path: Path) -> str | None:
    match = re.search(pattern, path.as_posix())
    return match and ("/".join(filter(None, match.groups())) or match[0])


def report_divided(examples: list[Example], log: ReadLog) -> None:
    """Given splits are kept, even where they cut through a group."""
    members = defaultdict(list)
    for example in examples:
        if example.group:
            members[example.group].append(example)
    for group, own in sorted(members.items()):
        if len(splits := sorted({example.split or "train" for example in own})) > 1:
            message = (
                f"The group {group} lies in {' and '.join(splits)}, as the data gives them. That flatters the score."
            )
            log.report("divided_group", message, [example.path for example in own])
