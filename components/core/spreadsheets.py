"""CSV files that a spreadsheet opens safely."""

import contextlib
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def sheet(path: Path, columns: list[str]) -> Iterator[csv.DictWriter]:
    # The byte-order mark is how a spreadsheet tells that a CSV file is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
        table = csv.DictWriter(file, columns, extrasaction="ignore")
        table.writeheader()
        yield table


def escape_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
