"""Folders on any file system that fsspec knows, such as s3://bucket/folder."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from striate.configs.errors import InputError, StriateError


def is_url(place: object) -> bool:
    return "://" in str(place)


def opened(place: str, mode: str) -> IO[bytes]:
    if not is_url(place):
        return open(place, mode, 0 if mode == "rb" else -1)  # noqa: PTH123 (half the time of Path.open)
    store = Store(place)
    return store.fs.open(store.root, mode)


class Store:
    """Names are relative to the folder at `url`."""

    def __init__(self, url: str) -> None:
        import fsspec

        self.url = url.rstrip("/")
        try:
            self.fs, self.root = fsspec.url_to_fs(
                self.url, **({"use_listings_cache": False} if is_url(url) else {"auto_mkdir": True})
            )
        except (ImportError, ValueError) as error:
            raise InputError(f"{url} cannot be opened: {error}", "For s3://, install Striate's `s3` extra.") from None

    @contextlib.contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError, FileExistsError:
            raise
        except Exception as error:  # each file system has its own exception types
            raise StriateError(
                f"{self.url} failed: {error}", "Check the address and credentials, then run again."
            ) from None

    def read(self, name: str) -> Any:
        """JSON, or None if it is absent or half written."""
        with contextlib.suppress(FileNotFoundError), self._reachable():
            content = self.fs.cat_file(f"{self.root}/{name}")
            with contextlib.suppress(ValueError):
                return json.loads(content)
        return None

    def write(self, name: str, value: Any, mode: str = "overwrite") -> None:
        with self._reachable():
            self.fs.pipe_file(f"{self.root}/{name}", json.dumps(value).encode(), mode=mode)

    def listing(self, folder: str = "") -> dict[str, str]:
        """A change stamp for each file below a folder. Skips names that would escape the folder."""
        base = f"{self.root}/{folder}".rstrip("/")
        with self._reachable():
            infos = {
                path.removeprefix(f"{base}/"): info
                for path, info in self.fs.find(base, detail=True).items()
                if path != base
            }
        return {
            name: str([info.get(key) for key in ("size", "ETag", "etag", "mtime", "LastModified")])
            for name, info in infos.items()
            if ".." not in PurePosixPath(name).parts and not name.startswith("/") and not name.endswith("/")
        }

    def download(self, folder: str, names: list[str], local: Path) -> None:
        for name in names:
            (local / name).parent.mkdir(parents=True, exist_ok=True)
        with self._reachable():
            if names:
                self.fs.get(
                    [f"{self.root}/{folder}".rstrip("/") + f"/{name}" for name in names],
                    [str(local / name) for name in names],
                )

    def upload(self, local: Path, names: list[str], folder: str) -> None:
        with self._reachable():
            if names:
                self.fs.put(
                    [str(local / name) for name in names],
                    [f"{self.root}/{folder}".rstrip("/") + f"/{name}" for name in names],
                )

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._reachable():
            self.fs.rm(f"{self.root}/{name}", recursive=True)
