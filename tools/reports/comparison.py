"""Build the tables that state a trace's inputs, and that compare several traces."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jostle.tools.reports.cases import Case
from jostle.tools.reports.settings import find_differing_keys, read_trace_settings
from jostle.tools.reports.tables import (
    MAX_ROWS,
    NOT_REACHED,
    Cell,
    ScoreTable,
    TableRow,
    format_metric,
)

_ABSENT = "–"


def build_inputs_section(cases: Sequence[Case]) -> dict[str, Any]:
    """Return the context of the template `parts/inputs.html`.

    Returns:
        Tables of the `inputs` and `settings` that all cases share, and of their `differences`.
    """
    inputs = [case.content.header["inputs"] for case in cases]
    settings = [read_trace_settings(case.content.header) for case in cases]
    # Titles begin with a capital and keys do not, so neither hides the other.
    combined = [texts | values for texts, values in zip(inputs, settings, strict=True)]
    differing = dict.fromkeys(find_differing_keys(combined))

    def build_table(heading: str, keys: Iterable[str], column_names: list[str]) -> ScoreTable:
        columns = combined[: len(column_names)]
        rows = [
            TableRow(key, [Cell("", str(column.get(key, _ABSENT))) for column in columns])
            for key in keys
        ]
        return _build_capped_table(heading, column_names, rows)

    return {
        "differences": build_table("Input or setting", differing, [case.name for case in cases]),
        "inputs": build_table("Input", (x for x in inputs[0] if x not in differing), [""]),
        "settings": build_table("Setting", (x for x in settings[0] if x not in differing), [""]),
    }


def build_comparison_section(
    cases: Sequence[Case], summaries: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Return the context of the template `parts/comparison.html`.

    Args:
        cases: The traces. Each score's difference is from the first.
        summaries: The result of `build_summary` for each case.
    """

    def get_parts(key: str) -> list[Any]:
        return [summary[key] for summary in summaries]

    return {
        "cases": list(zip(cases, summaries, strict=True)),
        "scores": _build_score_table(cases, get_parts("tiles")),
        "tables": _merge_tables(cases, get_parts("tables")),
        "other_scores": _build_score_table(cases, get_parts("others")),
        "other_tables": _merge_tables(cases, get_parts("other_tables")),
    }


def _build_score_table(cases: Sequence[Case], cells: Sequence[Mapping[str, Cell]]) -> ScoreTable:
    """Build a table with a column for each case, from each case's `cells` by title."""

    def build_row(title: str) -> TableRow:
        first, *others = (column.get(title, Cell("", _ABSENT)) for column in cells)
        row = [first]
        for case, cell in zip(cases[1:], others, strict=True):
            baseline = cases[0].content.result.get(first.key)
            value = case.content.result.get(cell.key)
            is_numeric = {type(baseline), type(value)} <= {int, float}
            if is_numeric and value != baseline and NOT_REACHED not in (first.text, cell.text):
                cell = cell._replace(notes=[_format_change(cell.key, baseline, value), *cell.notes])
            row.append(cell)
        return TableRow(title, row)

    titles = dict.fromkeys(title for column in cells for title in column)
    return ScoreTable("Score", [case.name for case in cases], list(map(build_row, titles)))


def _format_change(key: str, baseline: Any, value: Any) -> str:
    magnitude = format_metric(key, abs(value - baseline)).replace("%", " points")
    return f"{'+' if value > baseline else '−'}{magnitude}"


def _merge_tables(
    cases: Sequence[Case], tables: Sequence[Mapping[str, ScoreTable]]
) -> list[ScoreTable]:
    """Merge the cases' tables that have the same key, such as those of the exits."""
    keys = dict.fromkeys(key for by_key in tables for key in by_key)
    return [
        _interleave_rows(
            [
                (case, by_key[key])
                for case, by_key in zip(cases, tables, strict=True)
                if key in by_key
            ]
        )
        for key in keys
    ]


def _interleave_rows(tables: Sequence[tuple[Case, ScoreTable]]) -> ScoreTable:
    """Build one table in which the cases' rows with the same label are adjacent."""
    headings = list(dict.fromkeys(heading for _, table in tables for heading in table.headings))
    rows_by_label: dict[str, list[TableRow]] = {}
    for case, table in tables:
        for row in table.rows:
            by_heading = dict(zip(table.headings, row.cells, strict=True))
            cells = [by_heading.get(heading, Cell("", _ABSENT)) for heading in headings]
            merged_row = TableRow(row.label, cells, case.name, case.colour)
            rows_by_label.setdefault(row.label, []).append(merged_row)
    rows = [row for group in rows_by_label.values() for row in group]
    merged = _build_capped_table(tables[0][1].row_heading, headings, rows)
    omitted_count = merged.omitted_count + sum(table.omitted_count for _, table in tables)
    return merged._replace(omitted_count=omitted_count)


def _build_capped_table(row_heading: str, headings: list[str], rows: list[TableRow]) -> ScoreTable:
    omitted_count = max(len(rows) - MAX_ROWS, 0)
    return ScoreTable(row_heading, headings, rows[:MAX_ROWS], omitted_count=omitted_count)
