"""Read and write a sweep's results, as JSON and as CSV."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jostle.tools.csv_output import write_csv
from jostle.tools.migrations.sweep import migrate_sweep
from jostle.tools.text_output import RANKED_TABLE_KEYS
from jostle.tools.training.run_directory import write_json
from jostle.worlds.inputs import InputError

FORMAT_VERSION = 2
FILE_NAME = "results.json"
_SECTIONS = ("train", "eval")


def write_results(directory: Path, name: str, rows: list[dict[str, Any]]) -> None:
    """Atomically replace `results.json`, `results.csv` and a CSV file for each ranked table.

    Args:
        directory: The sweep's directory.
        name: The sweep's name.
        rows: One or more rows, with the keys that docs/sweeps.md lists.
    """
    varied = {section: list(rows[0][section]) for section in _SECTIONS}
    header = {"format": "sweep", "version": FORMAT_VERSION, "name": name, "varied": varied}
    write_json(directory / FILE_NAME, header | {"rows": rows})

    _replace_csv(directory / "results.csv", [dict(_iter_cells(row)) for row in rows])
    for key in RANKED_TABLE_KEYS:
        table_rows = [
            dict(_iter_cells({name: row[name] for name in ("name", "seed", *_SECTIONS)})) | entry
            for row in rows
            for entry in (row["scores"] or {}).get(key, ())
        ]
        if table_rows:
            _replace_csv(directory / f"{key}.csv", table_rows)


def _replace_csv(path: Path, csv_rows: list[dict[str, Any]]) -> None:
    # The longest row sets the column order, since a failed row has no scores.
    columns = {
        column: None for csv_row in (max(csv_rows, key=len), *csv_rows) for column in csv_row
    }
    temp_path = path.with_name(f".{path.name}.draft")
    write_csv(temp_path, list(columns), csv_rows)
    temp_path.replace(path)


def read_results(directory: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the content of a sweep's `results.json`, converted to the current format."""
    return read_sweep_json(Path(directory, FILE_NAME), "rows")


def read_sweep_json(path: Path, required_key: str) -> dict[str, Any]:
    """Read a sweep's manifest or results, and convert it to the current format.

    Raises:
        InputError: If the file is damaged, lacks `required_key`, or is in a newer format.
    """
    content = read_json(path)
    if content.get("format") != "sweep" or not content.keys() >= {"version", required_key}:
        raise InputError(f"{path} was not written by a sweep")
    if content["version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} is in sweep format {content['version']}, "
            f"and this jostle reads up to format {FORMAT_VERSION}"
        )
    try:
        return migrate_sweep(content)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object from `path`. Raises `InputError` if the file is damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _iter_cells(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten a row to (dotted column, value) pairs, with two columns for each interval."""
    for key, value in values.items():
        column = prefix + key
        if prefix == "scores." and key in RANKED_TABLE_KEYS:
            continue  # it has a file of its own
        if isinstance(value, dict):
            yield from _iter_cells(value, f"{column}.")
        elif key.endswith("_interval") and column.startswith("scores."):
            yield from zip((f"{column}.low", f"{column}.high"), value or (None, None), strict=True)
        elif value is not None or column not in ("training", "scores"):
            yield column, value
