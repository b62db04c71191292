"""Finds the source of a custom backbone or loss, so that it can be imported and hashed for the cache key."""

import contextlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from striate.components.core.artifact import digest
from striate.configs.errors import InputError
from striate.models.backbones import IMPORT_PATH
from striate.pipeline.store.code_key import imports_of

WEIGHTS_PROBE = "striate.models.backbones.weights_probe"

_imported: dict[Path, dict[str, str]] = {}  # the last hashes of each top-level package


def make_importable(backbone: str, loss: str | None = None) -> dict[str, str]:
    """Makes sure that any code of the user's can be imported, and returns its hashes by file."""
    return hashes("model.backbone", backbone) | hashes("train.loss", loss)


def locate(module: str, key: str) -> Path:
    """The file or folder of the module's top-level package. The current folder is searched last.

    `key` is the setting that names it.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(module.partition(".")[0])
    if not spec or not (spec.submodule_search_locations or spec.has_location):
        raise InputError(
            f"The module {module} of {key} cannot be found.",
            "Install it, put it in the current folder, or add its folder to PYTHONPATH.",
        )
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))


def hashes(key: str, import_path: str | None) -> dict[str, str]:
    """Hashes the module's package and the sibling modules that it imports. Empty unless given MODULE:FUNCTION.

    The next import then gives the code that was hashed, even if this process has imported an older one.
    """
    if not (own := IMPORT_PATH.fullmatch(import_path or "")):
        return {}
    top = locate(own["module"], key)
    by_file = {}
    waiting = [top]
    while waiting:
        place = waiting.pop()
        for path in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            if (name := path.relative_to(top.parent).as_posix()) in by_file or not path.is_file():
                continue
            by_file[name] = digest(path.read_bytes())
            try:
                names = [] if top.parent.name == "site-packages" else imports_of(path)
            except SyntaxError as error:
                raise InputError(f"{path} is not valid Python: {error.msg}, on line {error.lineno}.") from None
            waiting += [top.parent / f"{name.partition('.')[0]}{end}" for name in names for end in ("", ".py")]
    if _imported.get(top) != by_file and top.parent.name != "site-packages":
        _forget({top.parent / name for name in by_file})
    _imported[top] = by_file
    return by_file


def _forget(sources: set[Path]) -> None:
    """Unloads the modules and deletes their bytecode, which Python would reuse after a same-size, same-second edit."""
    files = set(map(str, sources))
    for name, module in list(sys.modules.items()):
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in files:
            del sys.modules[name]
    for file in files:
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(file)).unlink()


def initial_weights(backbone: str) -> dict[str, str]:
    """A digest of the weights that a user's network comes with. Only building it shows which files it loads.

    That is done in another process, as a cluster must be set up before TensorFlow first runs in this one.
    """
    if not (own := IMPORT_PATH.fullmatch(backbone)):
        return {}
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "CUDA_VISIBLE_DEVICES": "",
        "KERAS_BACKEND": "tensorflow",
    }
    command = [sys.executable, "-P", "-m", WEIGHTS_PROBE, own["module"], own["function"]]
    probe = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    # If the build fails, a random digest forces a cache miss, and training then reports the error.
    weights_digest = probe.stdout.split()[-1] if probe.returncode == 0 else os.urandom(8).hex()
    return {f"the weights that {backbone} loads": weights_digest}
