"""Streams predictions to JSON lines and CSV."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from striate.components.core.files import read_bytes
from striate.components.core.spreadsheets import escape_formula, sheet
from striate.components.tasks.predictor import Predictor
from striate.configs.errors import InputError


def coco_image_ids(path: Path) -> dict[str, Any]:
    """Ids by file name, without its folders."""
    try:
        listed = json.loads(read_bytes(path))["images"]
        return {re.split(r"[\\/]", image["file_name"])[-1]: image["id"] for image in listed}
    except ValueError, KeyError, TypeError, RecursionError:
        raise InputError(f"{path} is not COCO JSON.", 'It needs a list "images", with id and file_name.') from None


def write_results(
    results: Iterable[dict[str, Any]], predictor: Predictor, folder: Path, image_ids: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yields the results unchanged, while writing predictions.jsonl, predictions.csv and any coco_results.json."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as files:
        lines = files.enter_context((folder / "predictions.jsonl").open("w"))
        table = files.enter_context(sheet(folder / "predictions.csv", ["file", *predictor.columns, "error"]))
        coco = None
        separator = ""
        for result in results:
            lines.write(json.dumps(result) + "\n")
            for row in [{}] if "error" in result else predictor.table_rows(result) or [{}]:
                table.writerow({name: escape_formula(cell) for name, cell in (result | row).items()})
            entries = None if "error" in result else predictor.coco_results(result)
            if entries is not None and coco is None:
                coco = files.enter_context((folder / "coco_results.json").open("w"))
                coco.write("[")
                files.callback(coco.write, "]\n")
            for entry in entries or []:
                assert coco
                image = Path(result["file"])
                image_id = image_ids.get(image.name, int(image.stem) if image.stem.isdecimal() else image.stem)
                coco.write(separator + json.dumps({"image_id": image_id, **entry}))
                separator = ",\n"
            yield result
