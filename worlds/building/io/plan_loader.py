"""Loading of a scenario and the plan files that it refers to."""

import re
import tomllib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.io.checks import check_repeated_exits
from jostle.worlds.building.io.fields import ScenarioTable
from jostle.worlds.building.io.overrides import EntryOverrides, apply_overrides
from jostle.worlds.building.io.point_exits import POINT_EXIT_WIDTH_M, find_doorway, snap_to_wall
from jostle.worlds.building.io.scenario import (
    METRES_PER_UNIT,
    BuildingScenario,
    Exit,
    LayerNames,
    Shape,
    Storey,
    StoreyPlan,
)
from jostle.worlds.building.io.shapes import (
    format_centroid,
    is_wkt,
    to_area,
    to_geometry,
    to_wkt,
)
from jostle.worlds.building.io.storeys import get_plan
from jostle.worlds.building.io.text_plan import parse_text_plan
from jostle.worlds.common.validation import validate_options
from jostle.worlds.grid.plan import (
    read_plan_text,
)
from jostle.worlds.inputs import InputError

if TYPE_CHECKING:
    from jostle.worlds.building.io.dxf.reader import DxfReader

BUILTIN_DIRECTORY = Path(__file__).parents[1] / "plans"
_TOUCH_M = 0.01
_UNREAD_FORMATS = {
    ".dwg": "a DWG drawing",
    ".dgn": "a DGN drawing",
    ".ifc": "an IFC model",
    ".ifczip": "an IFC model",
    ".ifcxml": "an IFC model",
    ".rvt": "a Revit model",
    ".pdf": "a PDF document",
    ".svg": "an SVG picture",
}
# TOML reads 1.000 as one, but in many countries it is written for a thousand.
_THOUSANDS_PATTERN = re.compile(
    r"""^[^#\n]*\bpeople["']?\s*=\s*["']?(\d+\.\d{3})\b""", re.MULTILINE
)


def read_scenario(name: str) -> tuple[BuildingScenario, Path]:
    """Read a scenario file, or wrap a single plan file in a scenario.

    Args:
        name: A path, or the name of a built-in scenario.

    Returns:
        The scenario, and the directory that its relative paths are resolved against.

    Raises:
        InputError: If the file cannot be read or is not a valid scenario.
    """
    builtin_path = BUILTIN_DIRECTORY / f"{name}.toml"
    path = Path(name).expanduser()
    if not path.is_file() and builtin_path.is_file():
        path = builtin_path
    if path.suffix.lower() != ".toml":
        return BuildingScenario(plan=name), Path()
    try:
        text = _read_text(path)
        if match := _THOUSANDS_PATTERN.search(text):
            raise InputError(f"people = {match[1]} is ambiguous: write an integer, with no point")
        return validate_options(BuildingScenario, tomllib.loads(text)), path.parent
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{name}: {error}") from None


class PlanLoader:
    """Replaces a scenario's file references with the files' geometry.

    Args:
        scenario: The scenario to load.
        directory: The base of its relative paths.
        name: Its name in error messages.

    Attributes:
        warnings: Non-fatal problems found in the plans so far.
    """

    def __init__(self, scenario: BuildingScenario, directory: Path, name: str) -> None:
        self._scenario = scenario
        self._directory = directory
        self._name = name
        self._readers: dict[str, DxfReader] = {}
        self._plan_cache: dict[str, StoreyPlan] = {}
        self._has_used_units = False
        self.warnings: list[str] = []

    def load_scenario(
        self, exit_option: Sequence[Sequence[float]] | EntryOverrides
    ) -> BuildingScenario:
        """Return a self-contained scenario, with a `StoreyPlan` for each storey and WKT for files.

        The exits that the plans mark are moved to the start of the scenario's `exits`.

        Args:
            exit_option: The coordinates of exits to add to the first storey, or changes to exits.

        Raises:
            InputError: If a plan cannot be read or is invalid.
        """
        scenario = self._scenario
        storeys: list[Storey] = []
        exits = []
        exit_lines: list[BaseGeometry | None] = []
        for storey in scenario.storeys or [
            Storey(name="ground", plan=scenario.plan or "", obstacles=scenario.obstacles)
        ]:
            names = (storey.name,) if storeys else (storey.name, None)
            openings = [exit_.at for exit_ in scenario.exits if exit_.storey in names]
            openings += [
                door
                for stair in scenario.stairs
                for name, door in zip(stair.storeys, stair.storey_doors, strict=True)
                if name == storey.name
            ]
            if not (storeys or isinstance(exit_option, dict)):
                exit_lines = [self._find_exit_line(storey, values) for values in exit_option]
                openings += [to_wkt(line) for line in exit_lines if line is not None]
            plan = self._load_storey_plan(storey, openings)
            exits += [Exit(at=shape, storey=storey.name) for shape in plan.exits]
            storeys.append(
                Storey(
                    name=storey.name,
                    plan=plan.model_copy(update={"exits": []}),
                    obstacles=list(map(self._load_shape, storey.obstacles)),
                )
            )
        check_repeated_exits(exits, scenario.stairs)
        exits += scenario.exits
        if isinstance(exit_option, dict):
            exits = apply_overrides(exits, exit_option, "exits")
        else:
            exits += map(
                partial(_parse_exit, get_plan(storeys[0])), exit_option, exit_lines, strict=True
            )
        stairs = []
        for stair in scenario.stairs:
            update = {"door": None, "doors": list(map(self._load_shape, stair.storey_doors))}
            stairs.append(stair.model_copy(update=update))
        loaded = BuildingScenario(
            door_flow=scenario.door_flow,
            route_choice=scenario.route_choice,
            boundary_layer_m=scenario.boundary_layer_m,
            storeys=storeys,
            exits=[self._load_field(exit_, "at") for exit_ in exits],
            doors=[self._load_field(door, "at") for door in scenario.doors],
            stairs=stairs,
            groups=[self._load_field(group, "area") for group in scenario.groups],
        )
        if scenario.units not in (None, "m") and not self._has_used_units:
            raise InputError(
                f"units = {scenario.units!r} has no effect: it applies to WKT and DXF files, and "
                f"{self._name} has none; shapes in a scenario are in metres"
            )
        if scenario.layers != LayerNames() and not self._readers:
            raise InputError(f"layers has no effect: {self._name} has no DXF plan")
        return loaded

    def _load_field[Entry: ScenarioTable](self, entry: Entry, key: str) -> Entry:
        return entry.model_copy(update={key: self._load_shape(getattr(entry, key))})

    def _load_shape(self, shape: Shape) -> Shape:
        """Return the contents of `shape` in metres if it is a WKT file, or else `shape` itself."""
        if not (isinstance(shape, str) and shape.lower().endswith(".wkt")):
            return shape
        text = _read_text(self._directory / Path(shape).expanduser())
        return self._convert_units(to_geometry(text, shape))

    def _convert_units(self, geometry: BaseGeometry) -> str:
        self._has_used_units = True
        scale = METRES_PER_UNIT[self._scenario.units or "m"]
        return to_wkt(affinity.scale(geometry, scale, scale, origin=(0, 0)))

    def _find_exit_line(self, storey: Storey, coordinates: Sequence[float]) -> BaseGeometry | None:
        """Return the line between an `--exit`'s two ends, or across the doorway at its point."""
        if len(coordinates) == 4:
            return shapely.LineString([coordinates[:2], coordinates[2:]])
        reader = self._open_drawing(storey.plan)
        return reader and find_doorway(shapely.Point(coordinates), reader.barriers)

    def _open_drawing(self, plan: Shape | StoreyPlan) -> DxfReader | None:
        """Return the reader of `plan` if it is the path of a DXF file."""
        if not (isinstance(plan, str) and plan.lower().endswith(".dxf")):
            return None
        if plan not in self._readers:
            from jostle.worlds.building.io.dxf.reader import DxfReader  # ezdxf is slow to import

            path = self._directory / Path(plan).expanduser()
            self._readers[plan] = DxfReader(plan, path, self._scenario.units, self._scenario.layers)
            self._has_used_units = True
        return self._readers[plan]

    def _load_storey_plan(self, storey: Storey, openings: list[Shape]) -> StoreyPlan:
        """Read a storey's plan. `openings` are its stair doors, and the exits that are added."""
        label = f"the region of storey {storey.name}"
        region = None if storey.region is None else to_area(self._load_shape(storey.region), label)
        reader = self._open_drawing(storey.plan)
        key = repr((storey.plan, reader and (openings, storey.region)))
        if key not in self._plan_cache and reader:
            opening_label = f"an exit or stair door of storey {storey.name}"
            shapes = [to_geometry(self._load_shape(shape), opening_label) for shape in openings]
            self._plan_cache[key] = reader.read_plan(shapes, region)
            self.warnings = list(dict.fromkeys(self.warnings + reader.warnings))
        elif key not in self._plan_cache:
            self._plan_cache[key] = self._load_plan(storey.plan)
        plan = self._plan_cache[key]
        return plan if region is None else _crop_plan(plan, region, label)

    def _load_plan(self, plan: Shape | StoreyPlan) -> StoreyPlan:
        """Read a `plan` that is not a DXF drawing."""
        if isinstance(plan, StoreyPlan):
            return plan
        if not isinstance(plan, str) or is_wkt(plan):
            return StoreyPlan(
                source=self._name, floor=to_wkt(to_area(plan, f"{self._name}'s plan"))
            )
        if "\n" in plan:
            return parse_text_plan(f"{self._name}'s plan", plan)
        return self._read_plan_file(plan)

    def _read_plan_file(self, name: str) -> StoreyPlan:
        path = self._directory / Path(name).expanduser()
        suffix = path.suffix.lower()
        if suffix in _UNREAD_FORMATS:
            raise InputError(
                f"{name} is {_UNREAD_FORMATS[suffix]}, which jostle does not read: export the "
                "plan of each storey as DXF"
            )
        text = _read_text(path)
        if suffix != ".wkt" and not is_wkt(text):
            return parse_text_plan(name, text)
        return StoreyPlan(source=name, floor=self._convert_units(to_area(text, name)))


def _crop_plan(plan: StoreyPlan, area: BaseGeometry, label: str) -> StoreyPlan:
    """Return the part of `plan` that lies in `area`, which is called `label` in errors."""
    floor = shapely.from_wkt(plan.floor).intersection(area).buffer(0)
    if floor.is_empty:
        raise InputError(f"{label}, at {format_centroid(area)}, misses the floor of {plan.source}")
    update = {
        key: [shape for shape in getattr(plan, key) if area.intersects(shapely.from_wkt(shape))]
        for key in ("exits", "starts")
    }
    walls = shapely.from_wkt(plan.walls).intersection(area)
    return plan.model_copy(update={"floor": to_wkt(floor), "walls": to_wkt(walls), **update})


def _read_text(path: Path) -> str:
    return read_plan_text(
        str(path), {file.stem: file for file in sorted(BUILTIN_DIRECTORY.glob("*.toml"))}
    )


def _parse_exit(plan: StoreyPlan, coordinates: Sequence[float], line: BaseGeometry | None) -> Exit:
    """Create an exit from the coordinates of `--exit`, and the `line` that was found for them.

    Four values are a door's two ends. Two values are a column and row of a text plan, or else a
    point in a doorway or near a wall, where the exit is at most `POINT_EXIT_WIDTH_M` wide.
    """
    if len(coordinates) == 4:
        return Exit(at=[(coordinates[0], coordinates[1]), (coordinates[2], coordinates[3])])
    if plan.origin is not None:
        left = coordinates[0] * CELL_M
        top = (plan.rows - coordinates[1]) * CELL_M
        return Exit(at=to_wkt(shapely.box(left, top - CELL_M, left + CELL_M, top)))
    floor = shapely.from_wkt(plan.floor)
    if line is not None and floor.dwithin(line.centroid, _TOUCH_M):
        width = POINT_EXIT_WIDTH_M if line.length > POINT_EXIT_WIDTH_M else None
        return Exit(at=to_wkt(line), width=width)
    point = shapely.Point(coordinates) if line is None else line.centroid
    return Exit(at=to_wkt(snap_to_wall(point, floor, plan.source)))
