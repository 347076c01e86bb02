"""Table structures and number formatting for the page's templates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jostle.tools.text_output import format_value

MAX_ROWS = 200
NOT_REACHED = "not reached"  # shown for a void score, such as an unfinished evacuation's time
_UNITS = {"_per_s": " (per s)", "_s": " (s)", "_m": " (m)", "_m2": " (m²)"}


class Cell(NamedTuple):
    """One formatted score, with optional notes such as its interval."""

    key: str  # in `eval --json` or `metrics.csv`
    text: str
    notes: Sequence[str] = ()
    level: str = ""  # a level of service, from "A" to "F"


class TableRow(NamedTuple):
    """One row of a `ScoreTable`."""

    label: str
    cells: list[Cell]
    note: str = ""
    colour: str = ""  # of its line in the charts
    bar: Mapping[str, float] = {}  # outcome rates, by the labels in the table's legend
    is_group: bool = False
    paths: Sequence[str] = ()  # the names in `Scenery.paths` that its label shows on the map


class ScoreTable(NamedTuple):
    """A table of scores. `omitted_count` is the number of rows beyond `MAX_ROWS`."""

    row_heading: str
    headings: list[str]
    rows: list[TableRow]
    legend: Mapping[str, str] = {}
    omitted_count: int = 0


def format_metric(key: str, value: Any) -> str:
    """Format a value as the command line does, with a dash for None or NaN."""
    is_unknown = value is None or (isinstance(value, float) and math.isnan(value))
    return "–" if is_unknown else format_value(key, value)


def format_title(key: str, titles: Mapping[str, str]) -> str:
    """Return `titles[key]`, or derive a title from `key` and its unit suffix."""
    unit_suffix = next(filter(key.endswith, _UNITS), "")
    derived = key.removesuffix(unit_suffix).replace("_", " ").capitalize() + _UNITS.get(
        unit_suffix, ""
    )
    return titles.get(key) or derived
