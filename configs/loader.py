"""Turns a recipe, YAML file or Config, whatever it extends, and `key=value` overrides into a validated Config."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from striate.configs import yaml_text
from striate.configs.errors import InputError
from striate.configs.schema import LENGTH_KEYS, Config, dotted, fields
from striate.configs.tasks import TASKS

RECIPES = Path(__file__).parent / "recipes"
FIELDS = fields()
SECTIONS = {key.partition(".")[0] for key in FIELDS if "." in key}
DATA_PATHS = ("path", "train", "val", "test", "images", "corrections")
PATH_KEYS = {"workspace", "preprocess.staging", *(f"data.{key}" for key in DATA_PATHS)}
NAME_OR_PATH_KEYS = {"data.tfds", "model.weights"}
MAPPING_KEYS = ("data.rename", "gate.floors", "gate.ceilings", "gate.class_floors")
COMMAND_LINE = "the command line"
CONFIG_OBJECT = "the Config"

Layer = tuple[str, dict[str, Any]]  # where settings come from, and their values by dotted key


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def load_config(source: str | Path | Config, overrides: Iterable[str] = ()) -> Config:
    """Paths in a file are relative to that file; those in a Config or in overrides, to the current folder."""
    values: dict[str, Any] = {"workspace": _absolute("workspace", str(FIELDS["workspace"].default), Path.cwd())}
    origins: dict[str, str] = {}
    if isinstance(source, Config):
        layers = [(CONFIG_OBJECT, _flatten(source.model_dump(mode="json"), CONFIG_OBJECT, Path.cwd()))]
        source = CONFIG_OBJECT
    else:
        layers = _file_layers(str(source), Path.cwd(), ())
    for origin, layer in [*layers, (COMMAND_LINE, _override_layer(overrides))]:
        if any(layer.get(f"train.{key}") is not None for key in ("epochs", "steps", "minutes")):
            values.update({f"train.{key}": None for key in LENGTH_KEYS})  # a new length replaces the old one
        for key, value in layer.items():
            if key in MAPPING_KEYS and isinstance(value, dict):
                value = {**values.get(key, {}), **value}
            values[key] = value
            origins[key] = origin
    tree: dict[str, Any] = {}
    for key, value in values.items():
        title, _, rest = key.partition(".")
        (tree.setdefault(title, {}) if rest else tree)[rest or title] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise _user_error(error, origins, str(source)) from None


def _file_layers(source: str, base: Path, children: tuple[Path, ...]) -> list[Layer]:
    path = base / Path(source).expanduser()
    if not path.is_file() or (children and path.resolve() == children[-1]):
        if source not in recipe_names():
            raise InputError(
                f"{source} is neither a config file nor a recipe{f' (in {children[-1]})' if children else ''}.",
                f"{suggestion(source, recipe_names())}The recipes are {', '.join(recipe_names())}.",
            )
        path = RECIPES / f"{source}.yaml"
    if path.resolve() in children:
        raise InputError(f"{path} extends itself, by way of {children[-1]}.", "Remove one of the `extends` lines.")
    tree = yaml_text.read(path)
    parent = tree.pop("extends", None)
    if parent is None and path.parent != RECIPES:
        task = TASKS.get(str(tree.get("task", FIELDS["task"].default)))
        parent = task.recipe if task else None
    layers = _file_layers(str(parent), path.parent, (*children, path.resolve())) if parent else []
    return [*layers, (str(path), _flatten(tree, str(path), path.parent))]


def _override_layer(overrides: Iterable[str]) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise InputError(f"{override!r} is not a setting.", "Write key=value, as in data.path=photos.")
        is_structure = text.startswith(("[", "{")) and key not in PATH_KEYS | NAME_OR_PATH_KEYS | {"data.group_by"}
        value = yaml_text.parse(text, key) if is_structure else None if text in yaml_text.NULLS else text
        if mapping := next((name for name in MAPPING_KEYS if key.startswith(f"{name}.")), None):
            value = {**layer.get(mapping, {}), key.removeprefix(f"{mapping}."): value}
            key = mapping
        layer.update(_flatten({key: value}, COMMAND_LINE, Path.cwd()))
    return layer


def _flatten(tree: dict[str, Any], origin: str, base: Path) -> dict[str, Any]:
    """The settings of one source by dotted key, with every key known and every path absolute."""
    layer = {key: value for key, value in tree.items() if key in FIELDS}
    nested = dotted({key: value for key, value in tree.items() if key not in FIELDS and (value or key not in SECTIONS)})
    for key in layer.keys() & nested.keys():
        raise InputError(f"{origin} sets {key} twice.", "Remove one of them.")
    layer |= nested
    for key in layer:
        if key in SECTIONS:
            example = next(name for name in FIELDS if name.startswith(f"{key}."))
            raise InputError(
                f"{key} in {origin} is a section, not a setting.", f"Set one of its keys, such as {example}."
            )
        if key not in FIELDS:
            same_leaf = [name for name in FIELDS if name.rpartition(".")[2] == key.rpartition(".")[2]]
            hint = f"Did you mean {same_leaf[0]}? " if same_leaf else suggestion(key, [*FIELDS, "extends"])
            raise InputError(f"{key} in {origin} is not a setting.", f"{hint}docs/config.md lists them all.")
    return {key: _absolute(key, value, base) for key, value in layer.items()}


def _absolute(key: str, value: Any, base: Path) -> Any:
    if not isinstance(value, str) or "://" in value or key not in PATH_KEYS | NAME_OR_PATH_KEYS:
        return value
    path = os.path.normpath(base.absolute() / Path(value).expanduser())
    is_file_name = value.endswith(".safetensors") or (key == "data.tfds" and Path(path).is_dir())
    return path if key in PATH_KEYS or is_file_name else value


def _user_error(error: ValidationError, origins: dict[str, str], source: str) -> InputError:
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"][:2])
    message = first["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    if key == "name":
        message = "Use at most 100 letters, digits, spaces, underscores, dots and hyphens"
    if key in origins:
        return InputError(f"{key} in {origins[key]} cannot be {first['input']!r:.80}.", f"{message}.")
    return InputError(f"{source}: {f'in {key}, ' if key else ''}{message}.")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """`Did you mean ...? `, or nothing when no choice is near."""
    near = difflib.get_close_matches(word, list(choices), n=1)
    return f"Did you mean {near[0]}? " if near else ""
