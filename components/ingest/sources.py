"""Where the config says that the data is, and a cheap fingerprint of it."""

from pathlib import Path

from striate.components.core.files import stamp_all, walk
from striate.components.core.storage import is_url
from striate.configs.errors import InputError
from striate.configs.schema import Data


def places(data: Data) -> dict[str | None, Path]:
    """The folders or files to read, by the split that they were named as (None for `data.path`).

    `data.path` is not read when `data.train` names the training split outright.
    """
    named = {None: None if data.train else data.path, "train": data.train, "val": data.val, "test": data.test}
    return {split: Path(path) for split, path in named.items() if path}


def check(data: Data) -> None:
    for key in ("path", "train", "val", "test", "images", "corrections"):
        if (path := getattr(data, key)) and not is_url(path) and not path.exists():
            raise InputError(f"data.{key} is {path}, which does not exist.", "Correct the path, or mount the data.")
    if not (data.path or data.train or data.tfds or (data.sample and not places(data))):
        raise InputError("No training data is named.", "Add data.path=FOLDER.")


def fingerprint(data: Data) -> str:
    """Changes when a file in the named places is added, removed, renamed or written. Reads no content.

    Files that those refer to are covered by the `ReadLog`.
    """
    roots = [*places(data).values(), *filter(None, [data.corrections])]
    if data.tfds and Path(data.tfds).is_absolute():
        roots.append(Path(data.tfds))
    return stamp_all(
        path for root in roots for path in (walk(root, empty_folders=True) if root.is_dir() else [str(root)])
    )
