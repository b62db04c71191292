"""Predictions as JSON lines and CSV, written as they come."""

import contextlib
import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from striate.components.scorer import Scorer


def written(
    results: Iterable[dict[str, Any]], scorer: Scorer, folder: Path, image_ids: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Passes the results on, leaving predictions.jsonl, predictions.csv and any coco_results.json in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as files:
        lines = files.enter_context((folder / "predictions.jsonl").open("w"))
        table = files.enter_context(sheet(folder / "predictions.csv", ["file", *scorer.columns, "error"]))
        coco, separator = None, ""
        for result in results:
            lines.write(json.dumps(result) + "\n")
            for row in [{}] if "error" in result else scorer.table_rows(result) or [{}]:
                table.writerow({name: inert(cell) for name, cell in (result | row).items()})
            entries = None if "error" in result else scorer.coco_results(result)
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


@contextlib.contextmanager
def sheet(path: Path, columns: list[str]) -> Iterator[csv.DictWriter]:
    # The byte-order mark is how a spreadsheet tells that a CSV file is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
        table = csv.DictWriter(file, columns, extrasaction="ignore")
        table.writeheader()
        yield table


def inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
