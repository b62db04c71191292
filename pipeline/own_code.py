"""Finds the source of a user's own backbone, so that it can be imported and a change to it is noticed."""

import importlib.util
import sys
from pathlib import Path

from striate.components.artifact import digest
from striate.configs.errors import InputError
from striate.models.backbones import IMPORT_PATH
from striate.pipeline.code_key import imports_of


def locate(module: str) -> Path:
    """The file or folder of the module's top level. It is looked for in the current folder too, last."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(module.partition(".")[0])
    if not spec or not (spec.submodule_search_locations or spec.has_location):
        raise InputError(
            f"The module {module} of model.backbone cannot be found.",
            "Install it, put it in the current folder, or add its folder to PYTHONPATH.",
        )
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))


def hashes(backbone: str) -> dict[str, str]:
    """Of the module's package, and of what that imports from beside it. Empty for a backbone of the table."""
    if not (own := IMPORT_PATH.fullmatch(backbone)):
        return {}
    top, found = locate(own["module"]), {}
    waiting = [top]
    while waiting:
        place = waiting.pop()
        for path in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            if (name := path.relative_to(top.parent).as_posix()) in found or not path.is_file():
                continue
            found[name] = digest(path.read_bytes())
            try:
                names = [] if top.parent.name == "site-packages" else imports_of(path)
            except SyntaxError as error:
                raise InputError(f"{path} is not valid Python: {error.msg}, on line {error.lineno}.") from None
            waiting += [top.parent / f"{name.partition('.')[0]}{end}" for name in names for end in ("", ".py")]
    return found
