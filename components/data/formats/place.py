"""One folder or annotation file that the config names."""

import functools
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from striate.components.core.files import walk
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.splits import split_in
from striate.configs.errors import InputError
from striate.configs.schema import Data

ANNOTATION_KEYS = re.compile(rb'"(annotations|categories|shapes)"\s*:')
OTHER_COCO_KINDS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info|labels)_.*")


@dataclass
class Place:
    path: Path
    data: Data = field(default_factory=Data)
    log: ReadLog = field(default_factory=ReadLog)
    split: str | None = None  # set for data.train, data.val or data.test; None for data.path
    is_excluded: Callable[[str], bool] = lambda _: False  # by data.corrections

    @functools.cached_property
    def is_file(self) -> bool:
        return self.path.is_file()

    @functools.cached_property
    def root(self) -> Path:
        """The limit of every search. For a file it is the file's folder, or the parent of COCO's `annotations`."""
        if not self.is_file:
            return self.path
        return self.path.parent.parent if self.path.parent.name.lower() == "annotations" else self.path.parent

    @functools.cached_property
    def listing(self) -> list[str]:
        """A folder's files and empty folders, or the file itself."""
        return [str(self.path)] if self.is_file else walk(self.path, empty_folders=True)

    @functools.cached_property
    def files(self) -> list[str]:
        return [path for path in self.listing if not path.endswith(os.sep)]

    def below(self, folder: Path) -> list[str]:
        """At least the images and label files below a folder."""
        return self.files if folder == self.path else self.log.walk(folder)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [Path(path) for path in self.files if path.lower().endswith(suffixes)]

    def split_of(self, path: str | Path) -> str | None:
        """The split that a file's folders name."""
        return self._split_of_folder(os.path.dirname(path))  # noqa: PTH120 (a Path for each file is slow)

    @functools.cached_property
    def _split_of_folder(self) -> Callable[[str], str | None]:
        def split_of(folder: str) -> str | None:
            return (
                split_in(Path(folder).relative_to(self.root).parts) if Path(folder).is_relative_to(self.root) else None
            )

        return functools.cache(split_of)

    def split_of_annotations(self, path: Path) -> str | None:
        """The split from an annotation file's name or folders. None if the config names the file itself."""
        return None if self.is_file else split_in([path.stem]) or self.split_of(path)

    @functools.cached_property
    def documents(self) -> dict[Path, Any]:
        """Its JSON files, parsed once for all the formats that may claim them."""
        paths = self.with_suffix(".json")
        documents = {}
        if any(path.stem.startswith("instances_") for path in paths):
            paths = [path for path in paths if not OTHER_COCO_KINDS.fullmatch(path.stem)]
        for path in paths:
            content = self.log.content(path)
            try:
                document = json.loads(content)
            except (ValueError, RecursionError) as error:
                is_expected = self.is_file or (split_in([path.stem]) and not content.strip())
                if is_expected or ANNOTATION_KEYS.search(content):
                    raise InputError(
                        f"{path} is not valid JSON: {error}.", "Correct it there, or export it again as UTF-8."
                    ) from None
                continue
            if isinstance(document, dict):
                document.pop("imageData", None)  # LabelMe's copy of the whole image
            if self.is_file or isinstance(document, list) or ANNOTATION_KEYS.search(content.replace(b"\0", b"")):
                documents[path] = document
        return documents
