"""The files that `striate check` writes. It overwrites only its own files, and only if they are unedited."""

import contextlib
import itertools
import os
from pathlib import Path

from striate.components import tasks
from striate.components.core.artifact import digest, read_json, write_json
from striate.components.core.files import CHECK_MARKER, is_image
from striate.components.core.spreadsheets import escape_formula, sheet
from striate.components.data.dataset import Example, Finding
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.labels import Labels
from striate.components.ingest import corrections, sources
from striate.components.report import data_as_read
from striate.configs.errors import InputError
from striate.configs.schema import Data

NOT_ABOUT_ONE_IMAGE = ("bands", "blurred_mask", "similar_classes", "rare_class", "untrained_class", "unlisted")


class OwnFiles:
    """The marker holds the digest of each file that was written in its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.digests: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self.digests = read_json(folder / CHECK_MARKER)

    def is_free(self, name: str) -> bool:
        path = self.folder / name
        return not os.path.lexists(path) or (path.is_file() and digest(path.read_bytes()) == self.digests.get(name))

    def record(self, names: list[str]) -> None:
        self.digests |= {name: digest((self.folder / name).read_bytes()) for name in names}
        write_json(self.folder / CHECK_MARKER, self.digests)


def require_usable(out: Path, data: Data) -> None:
    """Inside the data, `out` must be a dedicated folder, since readers skip any folder that has the marker."""
    is_ours = (out / CHECK_MARKER).exists() or not (out.exists() and any(out.iterdir()))
    for path in [*sources.places(data).values(), *filter(None, [data.image_folder])]:
        root = Place(path).root.resolve()
        if out.resolve() == root or (out.resolve().is_relative_to(root) and not is_ours):
            raise InputError(f"--out {out} holds data, or lies among it.", "Name a new folder.")
    own = OwnFiles(out)
    for name in _replaced(out):
        if not own.is_free(name):
            raise InputError(f"{out / name} is not as `check` left it, and would be replaced.", "Choose another --out.")


def _replaced(out: Path) -> list[str]:
    samples = [path for folder in (data_as_read.IMAGES, data_as_read.MASKS) for path in (out / folder).glob("[!.]*")]
    return [data_as_read.TABLE, data_as_read.ANNOTATIONS, *(path.relative_to(out).as_posix() for path in samples)]


def write_data(examples: list[Example], task: str, labels: Labels, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    OwnFiles(out).record([])
    for name in _replaced(out):
        (out / name).unlink(missing_ok=True)
    OwnFiles(out).record(data_as_read.write(examples, tasks.reader_for(task), labels, out))


def write_draft(findings: list[Finding], data: Data, roots: list[Path], folder: Path, stem: str) -> Path:
    """Writes the current corrections, then a row without an action for each image that has a finding."""
    own = OwnFiles(folder)
    names = (f"{stem}{f'-{number}' if number > 1 else ''}.csv" for number in itertools.count(1))
    name = next(name for name in names if own.is_free(name) and (folder / name).absolute() != data.corrections)

    def short(path: str) -> str:
        is_inside = len(roots) == 1 and Path(path).is_relative_to(roots[0])
        return Path(path).relative_to(roots[0]).as_posix() if is_inside else path

    def placed(path: str) -> str:
        beside = data.corrections.parent / path if data.corrections else None
        return short(os.path.normpath(beside)) if beside and os.path.lexists(beside) else path

    in_force = corrections.read(data.corrections, ReadLog()) if data.corrections else []
    rows = {placed(row.path): {"action": row.action, "label": row.label} for row in in_force}
    for finding in sorted(findings, key=lambda finding: finding.suggested_label is None):
        for path in filter(is_image, finding.files) if finding.kind not in NOT_ABOUT_ONE_IMAGE else ():
            row = {"label": finding.suggested_label, "finding": finding.kind, "score": finding.score}
            rows.setdefault(short(path), row | {"message": finding.message})  # type: ignore[arg-type]
    with sheet(folder / name, ["path", "action", "label", "finding", "score", "message"]) as table:
        for path, cells in rows.items():
            table.writerow({column: escape_formula(cell) for column, cell in {"path": path, **cells}.items()})
    own.record([name])
    return folder / name
