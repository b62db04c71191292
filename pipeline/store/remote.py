"""Data and workspaces on object storage. Steps work on local copies of both."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from striate.components.core.artifact import digest, read_json, write_json
from striate.components.core.files import walk
from striate.components.core.polling import polling
from striate.components.core.storage import Store, is_url
from striate.configs.errors import InputError, StriateError, WorkspaceBusy

if TYPE_CHECKING:  # building the schema would be a third of the time that `striate predict` takes
    from striate.configs.schema import Data

LEASE_SECONDS = 60


def local_copy(url: str) -> Path:
    """Where a remote workspace's files are worked on."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "striate", digest(url.rstrip("/")))


@contextlib.contextmanager
def lease(store: Store) -> Iterator[None]:
    """A lock across machines. Its holder renews it, so a crash frees it within `LEASE_SECONDS`."""
    name = "striate.lease"
    holder = uuid.uuid4().hex
    held = store.read(name)
    if held and held["until"] < time.time():
        # Of several runs that find the same expired lease, only one can create this file.
        with contextlib.suppress(FileExistsError):
            store.write(f"leases/{held['holder']}", holder, "create")
            store.remove(name)
    try:
        store.write(name, {"holder": holder, "until": time.time() + LEASE_SECONDS}, "create")
    except FileExistsError:
        raise WorkspaceBusy(
            f"Another run is using {store.url}.", f"If it crashed, that ends within {LEASE_SECONDS} s."
        ) from None

    def renew() -> None:
        with contextlib.suppress(StriateError):
            store.write(name, {"holder": holder, "until": time.time() + LEASE_SECONDS})

    try:
        with polling(renew, LEASE_SECONDS / 6):
            yield
    finally:
        store.remove(name)


def download(data: Data, folder: Path) -> tuple[Data, dict[str, str]]:
    """The settings with each URL replaced by an up-to-date local copy, and the URL that each copy stands for."""
    paths = {}
    origins = {}
    for key in ("path", "train", "val", "test", "images"):
        if is_url(url := getattr(data, key)):
            # The copy keeps the bucket's layout, so annotation files find their images as they do there.
            scheme, _, rest = url.rstrip("/").partition("://")
            paths[key] = folder / scheme / rest.lstrip("/")
            origins[str(folder / scheme)] = f"{scheme}:/"
            if not _sync(url, paths[key], folder):  # then it is an annotation file, or nothing
                parents = 2 if paths[key].parent.name.lower() == "annotations" else 1
                _sync(url.rsplit("/", parents)[0], paths[key].parents[parents - 1], folder, paths[key])
            if not paths[key].exists():
                raise InputError(f"data.{key} is {url}, which does not exist.", "Correct the address.")
    return data.model_copy(update=paths), origins


def _sync(url: str, local: Path, folder: Path, needed: Path | None = None) -> bool:
    store = Store(url)
    record = folder / f"{digest(url)}.json"
    now = store.listing()
    before = read_json(record) if record.exists() else {}
    if not now or (needed and needed.relative_to(local).as_posix() not in now):
        return False
    store.download("", [name for name in now if now[name] != before.get(name) or not (local / name).exists()], local)
    for path in map(Path, walk(local)):
        if path.relative_to(local).as_posix() not in now:
            path.unlink()
    write_json(record, now)
    return True
