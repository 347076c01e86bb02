"""Format a command's result as text for the terminal."""

from typing import Any

# Tables that can have thousands of rows, with the most important first.
RANKED_TABLE_KEYS = ("junctions", "approaches")
_MAX_RANKED_ROWS = 10
_MAX_ID_LENGTH = 29  # in those tables; SUMO's ids of joined junctions can be far longer


def format_result(result: dict[str, Any]) -> str:
    """Format `result` with one line for each key that has a value.

    A nested dictionary becomes an indented block, and a list of dictionaries becomes a table.
    """
    nonempty = {key: value for key, value in result.items() if value not in (None, [], {})}
    key_width = max(map(len, nonempty), default=0)
    lines = []
    for key, value in nonempty.items():
        if isinstance(value, dict):
            lines += [key, *(f"  {line}" for line in format_result(value).splitlines())]
        elif isinstance(value, list) and isinstance(value[0], dict):
            rows = _shorten_ranking(value) if key in RANKED_TABLE_KEYS else value
            lines += [key.replace("_", " "), *(f"  {line}" for line in _format_table(rows))]
            if len(rows) < len(value):
                lines.append(f"  and {len(value) - len(rows):,} more, which --json lists")
        else:
            lines.append(f"{key.replace('_', ' '):<{key_width}}  {format_value(key, value)}")
    return "\n".join(lines)


def _shorten_ranking(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the first rows, with the middle of each long text left out."""
    half_length = _MAX_ID_LENGTH // 2
    return [
        {
            key: f"{value[:half_length]}…{value[-half_length:]}"
            if isinstance(value, str) and len(value) > _MAX_ID_LENGTH
            else value
            for key, value in row.items()
        }
        for row in rows[:_MAX_RANKED_ROWS]
    ]


def _format_table(rows: list[dict[str, Any]]) -> list[str]:
    cells = [[key.replace("_", " ") for key in rows[0]]]
    cells += [
        ["" if row[key] is None else format_value(key, row[key]) for key in rows[0]] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in cells]


def format_value(key: str, value: Any) -> str:
    """Format one value. The suffix of `key` marks percentages (`_rate`) and intervals."""
    if isinstance(value, list):
        separator = " to " if key.endswith(("_interval", "_range")) else ", "
        return separator.join(format_value(key, item) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and key.endswith(("_rate", "_rate_range", "success_interval")):
        return f"{value:.1%}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) and key != "seed" else str(value)
