"""`striate init`: look at a data folder and write a commented config for it."""

import json
import os
import re
import tempfile
from pathlib import Path

from striate.components.core.files import some
from striate.components.data.formats.place import Place
from striate.components.ingest.step import ingest
from striate.components.tasks import reader_for
from striate.configs.errors import InputError
from striate.configs.loader import FIELDS, load_config
from striate.configs.schema import dotted
from striate.configs.tasks import TASKS

OFFERED = {
    "data": ["image_size"],
    "model": ["backbone", "frozen_stages"],
    "augment": ["flip"],
    "train": ["minutes", "batch_size", "learning_rate"],
    "gate": ["floors"],
    "tracking": ["uri"],
}


def init(folder: str | Path, out: str | Path = "striate.yaml", task: str | None = None) -> Path:
    """Returns the file written. An existing one is never replaced."""
    folder = Path(folder).absolute()
    out = Path(out)
    if not folder.exists():
        raise InputError(f"{folder} does not exist.", "Name the folder that holds your labelled images.")
    if out.exists():
        raise InputError(f"{out} already exists.", "Choose another file with --out.")
    if task and task not in TASKS:
        raise InputError(f"{task} is not a task.", f"Use one of {', '.join(TASKS)}.")
    place = Place(folder)
    task = task or next(name for name in reversed(TASKS) if reader_for(name).recognises(place))
    config = load_config(TASKS[task].recipe, [f"data.path={folder}"])
    with tempfile.TemporaryDirectory() as scratch:
        ingested = ingest(task, config.data, Path(scratch))
    if ingested.error:
        raise InputError(ingested.error)
    classes = ingested.labels.classes
    values = dotted(config.model_dump(mode="json"))
    comments = [
        task.capitalize() + (f", {len(classes)} classes: {some(classes, 12)}." if classes else "."),
        f"Images: {', '.join(f'{count} {split}' for split, count in ingested.examples.items())}.",
        *(finding.message for finding in ingested.findings[:5]),
        f"  striate run {out}",
        "Commented settings show the recipe's values. Paths are relative to this file.",
    ]
    lines = ["# " + "".join(mark if mark.isprintable() else "?" for mark in comment) for comment in comments]
    name = re.sub(r"[^\w-]+", "-", folder.stem).strip("-")[:100] or "model"
    lines += [f"extends: {TASKS[task].recipe}", f"name: {_yaml(name)}"]
    for section, keys in OFFERED.items():
        lines += ["", f"{section}:"]
        if section == "data":
            is_near = folder.is_relative_to(out.absolute().parent)
            lines.append(f"  path: {_yaml(os.path.relpath(folder, out.absolute().parent) if is_near else str(folder))}")
        for key in keys:
            lines.append(f"  # {key}: {_yaml(values[f'{section}.{key}'])}  # {FIELDS[f'{section}.{key}'].description}")
    out.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return out


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
