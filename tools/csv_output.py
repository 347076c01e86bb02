"""Write CSV files that are safe to open in a spreadsheet."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Stream `rows` to `path`. Missing columns are left blank, and extra keys are ignored."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, columns))
        writer.writerows([_format_cell(row.get(column)) for column in columns] for row in rows)


def _format_cell(value: Any) -> Any:
    """Join a list of strings or numbers with commas, and write other non-scalar values as JSON."""
    if isinstance(value, list | tuple) and all(type(item) in (str, int, float) for item in value):
        value = ", ".join(map(str, value))
    elif isinstance(value, list | tuple | dict | bool):
        value = json.dumps(value, ensure_ascii=False)
    return _escape_formula(value)


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
