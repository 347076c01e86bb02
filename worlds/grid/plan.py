"""Parse floor plans from jostle's text format or the MovingAI map format."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from jostle.worlds.arrays import Bools, Floats, Ints
from jostle.worlds.grid.constants import DIRECTION_VECTORS
from jostle.worlds.inputs import InputError

MAX_SIDE = 2048
MAX_FILE_BYTES = 16 << 20
SHIPPED_PLANS_DIRECTORY = Path(__file__).parent / "plans"


class CellType(IntEnum):
    """The content of one cell of a plan."""

    WALL = 0
    FLOOR = 1
    START = 2
    EXIT = 3
    BLANK = 4  # outside the building; parsing converts it to WALL


_TEXT_LEGEND = {"#": CellType.WALL, ".": CellType.FLOOR, "S": CellType.START, "E": CellType.EXIT}
_MOVING_AI_LEGEND = dict.fromkeys(".GS", CellType.FLOOR) | dict.fromkeys("@OTW", CellType.WALL)
_HEADER_WORDS = ("type", "height", "width")


@dataclass(frozen=True)
class Plan:
    """A grid of `CellType` values, and the 1-based location of its top left cell in its file."""

    name: str
    cell_types: Ints  # uint8 [rows, columns]
    first_line: int
    first_column: int

    @property
    def floor(self) -> Bools:
        """A mask of the floor cells, including start cells but not exits."""
        return np.isin(self.cell_types, (CellType.FLOOR, CellType.START))

    def format_location(self, x: int, y: int) -> str:
        """Format the line and column in the file of the cell at column `x` and row `y`."""
        return f"line {self.first_line + y}, column {self.first_column + x}"

    def format_first_location(self, cells: Bools) -> str:
        """Format the line and column in the file of the first cell that is True in `cells`."""
        y, x = divmod(int(cells.argmax()), cells.shape[1])
        return self.format_location(x, y)


def read_plan_text(name: str, shipped: dict[str, Path] | None = None) -> str:
    """Read the file at the path `name`, or else the shipped plan of that name.

    Args:
        name: A path or a shipped name.
        shipped: Paths by shipped name. The default is the grid's plans.

    Raises:
        InputError: The file is missing, unreadable, or larger than `MAX_FILE_BYTES`.
    """
    names = [*shipped] if shipped is not None else ["room"]
    if shipped is None:
        shipped = {file.stem: file for file in sorted(SHIPPED_PLANS_DIRECTORY.glob("*.txt"))}
        names += shipped
    path = shipped[name] if name in shipped and not Path(name).is_file() else Path(name)
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(
            f"no plan {name!r}: it is not a file, or one of the shipped names ({', '.join(names)})"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read the plan {name!r}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"{name} is too large: the limit for a plan is {MAX_FILE_BYTES >> 20} MiB, "
            f"and {MAX_SIDE:,} cells a side"
        )
    return content.decode("utf-8-sig", errors="replace")


def build_room_text(width: int, depth: int, door: int) -> str:
    """Return the text of an empty walled room, with a door in the middle of its bottom wall.

    `width` and `depth` are those of the floor. All three arguments are in cells.

    Raises:
        InputError: `door` exceeds `width`.
    """
    if door > width:
        raise InputError(f"a door of {door} cells does not fit a room {width} cells wide")
    rows = ["#" * width, *["." * width] * depth, ("E" * door).center(width, "#")]
    return "".join(f"#{row}#\n" for row in rows)


def parse_plan(name: str, text: str, exits: Iterable[tuple[int, int]] = ()) -> Plan:
    """Parse a plan that has at least one exit.

    Args:
        name: The plan's name in error messages.
        text: The plan, in either format.
        exits: Additional exit cells, as (column, row).

    Raises:
        InputError: The text is malformed, one of `exits` is on a wall or outside the plan, or there
            is no exit.
    """
    plan = parse_cell_types(name, text)
    for x, y in exits:
        _add_exit(plan, x, y)
    if not (plan.cell_types == CellType.EXIT).any():
        raise InputError(f"{name} has no exit: give one with --exit X,Y, or type an E in the plan")
    return plan


def parse_cell_types(name: str, text: str) -> Plan:
    """Parse a plan in either format, without requiring an exit.

    Raises:
        InputError: The text is empty, malformed or too large.
    """
    first_line = len(f"{text[: len(text) - len(text.lstrip())]}.".splitlines())
    lines = [line.rstrip() for line in text.rstrip().splitlines()[first_line - 1 :]]
    if not lines:
        raise InputError(f"{name} is empty")
    if lines[0].lstrip().lower().startswith(_HEADER_WORDS):
        plan = _read_moving_ai(name, lines, first_line)
    else:
        plan = _read_grid(name, lines, first_line, _TEXT_LEGEND)
    _fill_blanks_with_walls(plan)
    return plan


def merge_into_rectangles(cells: Bools) -> Floats:
    """Cover the True cells of a 2D mask with disjoint rectangles, as corners [count, 4, 2].

    Each run of cells in a row is merged with identical runs in the rows below it. Cell centres have
    integer coordinates.
    """
    row, column = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    runs = np.stack([column[::2], column[1::2], row[::2]])
    runs = runs[:, np.lexsort(runs[::-1])]
    starts_rectangle = (np.diff(runs, prepend=-1).T != (0, 0, 1)).any(axis=1)
    (left, right, top) = runs[:, starts_rectangle]
    bottom = runs[2, np.roll(starts_rectangle, -1)] + 1
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float32)
    return corners.transpose(2, 0, 1) - 0.5


def _read_moving_ai(name: str, lines: list[str], first_line: int) -> Plan:
    sizes, header_line_count = _read_header(name, lines, first_line)
    top = next((n for n in range(header_line_count, len(lines)) if lines[n]), len(lines))
    rows = lines[top:]
    if len(rows) != sizes["height"]:
        raise InputError(
            f"{name}, line {first_line + top + min(len(rows), sizes['height'])}: the header "
            f"gives a height of {sizes['height']:,}, but the map has {len(rows):,} rows"
        )
    for line, row in enumerate(rows, first_line + top):
        if (cell_count := len(row.lstrip())) != sizes["width"]:
            raise InputError(
                f"{name}, line {line}, column {min(cell_count, sizes['width']) + 1}: the header "
                f"gives a width of {sizes['width']:,}, but this row has {cell_count:,} cells"
            )
    return _read_grid(name, [row.lstrip() for row in rows], first_line + top, _MOVING_AI_LEGEND)


def _read_header(name: str, lines: list[str], first_line: int) -> tuple[dict[str, int], int]:
    """Parse a MovingAI header, and return its height and width and its number of lines."""
    sizes: dict[str, int] = {}
    for line_count, line in enumerate(lines[:MAX_SIDE], 1):
        location = f"{name}, line {first_line + line_count - 1}"
        match line.lower().split():
            case [] | ["type", _]:
                pass
            case ["height" | "width" as dimension, digits] if re.fullmatch(
                r"[1-9][0-9]{0,17}", digits
            ):
                if int(digits) > MAX_SIDE:
                    raise InputError(
                        f"{location}: {dimension} {digits} is past the limit of {MAX_SIDE:,}"
                    )
                sizes[dimension] = int(digits)
            case ["map"] if len(sizes) == 2:
                return sizes, line_count
            case _:
                break
    raise InputError(
        f"{location}: a MovingAI map starts with the four lines 'type octile', 'height H', "
        f"'width W' and 'map', but here it has {line[:40]!r}"
    )


def _read_grid(name: str, lines: list[str], first_line: int, legend: dict[str, CellType]) -> Plan:
    if len(lines) > MAX_SIDE:
        raise InputError(
            f"{name}, line {first_line + MAX_SIDE}: the plan has {len(lines):,} rows, "
            f"and the limit is {MAX_SIDE:,}"
        )
    rows = textwrap.dedent("\n".join(lines)).split("\n")
    first_column = len(lines[0]) - len(rows[0]) + 1
    unknown_pattern = re.compile(f"[^ {re.escape(''.join(legend))}]", re.IGNORECASE | re.ASCII)
    for line, row in enumerate(rows, first_line):
        if unknown_match := unknown_pattern.search(row):
            raise InputError(
                f"{name}, line {line}, column {first_column + unknown_match.start()}: "
                f"{_describe_unknown_character(unknown_match[0], legend)}"
            )
        if len(row) > MAX_SIDE:
            raise InputError(
                f"{name}, line {line}, column {first_column + MAX_SIDE}: the row has "
                f"{len(row):,} cells, and the limit is {MAX_SIDE:,}"
            )
    width = max(map(len, rows))
    type_by_code = np.full(128, CellType.BLANK, np.uint8)
    type_by_code[list(map(ord, legend))] = list(legend.values())
    character_codes = np.frombuffer(
        "".join(row.ljust(width) for row in rows).upper().encode(), np.uint8
    )
    return Plan(name, type_by_code[character_codes].reshape(-1, width), first_line, first_column)


def _describe_unknown_character(character: str, legend: dict[str, CellType]) -> str:
    if character in "\N{REPLACEMENT CHARACTER}\0":
        return "unknown character; save the plan as plain UTF-8 text"
    valid_symbols = ", ".join(
        f"{symbol} {cell_type.name.lower()}" for symbol, cell_type in legend.items()
    )
    return f"unknown character {character!r}; the marks are: {valid_symbols}"


def _fill_blanks_with_walls(plan: Plan) -> None:
    """Convert blank cells to walls. A blank next to floor is refused as a probable typing error."""
    blank = plan.cell_types == CellType.BLANK
    rows, columns = blank.shape
    floor = np.pad(plan.floor, 1)
    touches_floor = np.any(
        [floor[y : y + rows, x : x + columns] for x, y in DIRECTION_VECTORS + 1], axis=0
    )
    if (gaps := blank & touches_floor).any():
        raise InputError(
            f"{plan.name}, {plan.format_first_location(gaps)}: a space or a short row leaves a gap "
            "beside the floor; fill it with # for wall or . for floor"
        )
    plan.cell_types[blank] = CellType.WALL


def _add_exit(plan: Plan, x: int, y: int) -> None:
    rows, columns = plan.cell_types.shape
    if not (0 <= x < columns and 0 <= y < rows):
        raise InputError(
            f"exit {x},{y} is outside {plan.name}: X runs from 0 to {columns - 1}, "
            f"and Y from 0 to {rows - 1}"
        )
    if plan.cell_types[y, x] == CellType.WALL:
        walkable = np.argwhere(plan.cell_types != CellType.WALL)[:, ::-1]
        nearest = walkable[np.argsort(((walkable - (x, y)) ** 2).sum(axis=1), kind="stable")[:1]]
        hint = "".join(f"; the nearest floor is at {column},{row}" for column, row in nearest)
        raise InputError(
            f"{plan.name}, {plan.format_location(x, y)}: exit {x},{y} is on a wall{hint}"
        )
    plan.cell_types[y, x] = CellType.EXIT
