"""A picture of the floor, doors, exits and stairs that were found in a building's plans."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from shapely.geometry.base import BaseGeometry
from shapely.plotting import patch_from_polygon

from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.scenario import BuildingScenario, Shape
from jostle.worlds.building.io.shapes import split_parts, to_area, to_geometry, to_solid
from jostle.worlds.building.io.storeys import build_floor, get_plan
from jostle.worlds.building.mesh.doors import WallIndex, create_opening
from jostle.worlds.inputs import InputError

_COLOURS = {"exit": "#1b8a4f", "stair door": "#0072b2", "door": "#b36b00", "refused": "#d7191c"}
_WALL_COLOUR = "#464a54"
_GLAZING_COLOUR = "#56c1e8"
_OUTSIDE_COLOUR = "#dfe0e4"
_START_COLOUR = "#fdf0c2"
_UNREACHABLE_COLOUR = "#f6c6c6"
_INCHES_PER_METRE = 0.3  # enough for a label at each door
_PANEL_INCHES = (9, 30)  # the range of a panel's longer side
_MAX_FIGURE_INCHES = 60


class Marker(NamedTuple):
    """An opening in the picture."""

    kind: str  # a key of `_COLOURS`
    name: str  # empty for a detected door
    shape: BaseGeometry
    width_m: float | None  # None if the opening was refused


class StoreySurvey(NamedTuple):
    """What was found on one storey, in its plan's coordinates."""

    name: str
    floor: BaseGeometry
    walls: BaseGeometry
    glazing: BaseGeometry
    starts: BaseGeometry
    unreachable: BaseGeometry  # the floor that no passage connects to an exit or stair door
    markers: list[Marker]


def survey_storeys(scenario: BuildingScenario) -> list[StoreySurvey]:
    """Measure the openings of each storey of a resolved scenario, without building its cells."""
    return [_survey_storey(scenario, index) for index in range(len(scenario.storeys))]


def _survey_storey(scenario: BuildingScenario, index: int) -> StoreySurvey:
    storey = scenario.storeys[index]
    names = (storey.name,) if index else (storey.name, None)
    floor = build_floor(storey)
    markers = [
        _create_marker("exit", f"exit {exit_.name or number}", exit_.at, floor, exit_.width)
        for number, exit_ in enumerate(scenario.exits, 1)
        if exit_.storey in names
    ]
    markers += [
        _create_marker("stair door", stair.name or f"stair {number}", shape, floor)
        for number, stair in enumerate(scenario.stairs, 1)
        for name, shape in zip(stair.storeys, stair.storey_doors, strict=True)
        if name == storey.name
    ]
    ways_out = shapely.union_all([marker.shape for marker in markers]).buffer(0.01)
    markers += [
        _create_marker("door", door.name or f"door {number}", door.at, floor)
        for number, door in enumerate(scenario.doors, 1)
        if door.storey in names
    ]

    passages = shapely.linestrings(WallIndex(floor).find_doors())
    is_passable = shapely.length(passages) >= MIN_PASSAGE_WIDTH_M
    doors = passages[is_passable][np.argsort(shapely.length(passages[is_passable]))]
    markers += _merge_doors(list(doors), [marker.shape for marker in markers])
    rooms = split_parts(
        floor.difference(to_solid(shapely.multilinestrings(passages[~is_passable])))
    )
    unreachable = [room for room in rooms if ways_out.area and not ways_out.intersects(room)]

    starts: list[Shape] = [*get_plan(storey).starts]
    starts += [group.area for group in scenario.groups if group.area and group.storey in names]
    start_area = shapely.union_all([to_area(shape, "a start area") for shape in starts])
    obstacles = [to_solid(to_geometry(shape, "an obstacle")) for shape in storey.obstacles]
    walls = shapely.union_all([shapely.from_wkt(get_plan(storey).walls), *obstacles])
    glazing = shapely.union_all(shapely.from_wkt(get_plan(storey).glazing)) & walls
    return StoreySurvey(
        storey.name,
        floor,
        walls,
        glazing,
        start_area & floor,
        shapely.union_all(unreachable),
        markers,
    )


def _create_marker(
    kind: str, name: str, shape: Shape, floor: BaseGeometry, width_m: float | None = None
) -> Marker:
    with suppress(InputError):
        opening = create_opening(shape, floor, name)
        return Marker(kind, name, opening.shape, width_m or opening.width)
    return Marker("refused", name, to_solid(to_geometry(shape, name)), None)


def _merge_doors(doors: list[BaseGeometry], named: list[BaseGeometry]) -> list[Marker]:
    """Return one marker for each doorway, which is detected at both faces of its wall.

    Args:
        doors: The detected cross-sections, narrowest first.
        named: The openings that already have a marker.
    """
    midpoints = shapely.STRtree(shapely.centroid(doors))
    is_marked = np.zeros(len(doors), np.bool_)
    for shape in named:
        is_marked[midpoints.query(shape, "dwithin", MIN_PASSAGE_WIDTH_M)] = True
    markers = []
    for index, door in enumerate(doors):
        if not is_marked[index]:
            markers.append(Marker("door", "", to_solid(door), round(door.length, 2)))
            is_marked[midpoints.query(door.centroid, "dwithin", door.length / 2)] = True
    return markers


def write_plan_picture(storeys: list[StoreySurvey], path: Path) -> None:
    """Draw a panel for each storey, and write the picture in the format of the path's suffix."""
    bounds = shapely.bounds([storey.floor.envelope | storey.walls.envelope for storey in storeys])
    size_m = (bounds[:, 2:] - bounds[:, :2]).max(axis=0) + 2
    panel = size_m / size_m.max() * np.clip(size_m.max() * _INCHES_PER_METRE, *_PANEL_INCHES) + 1
    column_count = int(np.clip(math.sqrt(len(storeys) * panel[1] / panel[0]), 1, len(storeys)))
    row_count = math.ceil(len(storeys) / column_count)
    inches = np.maximum(panel * (column_count, row_count), (8, 3))
    figure = Figure(tuple(inches * min(_MAX_FIGURE_INCHES / inches.max(), 1)), layout="constrained")
    for number, storey in enumerate(storeys, 1):
        _draw_storey(figure.add_subplot(row_count, column_count, number), storey)
    kinds = {marker.kind for storey in storeys for marker in storey.markers}
    areas = {"floor": "white", "wall": _WALL_COLOUR, "not floor": _OUTSIDE_COLOUR}
    if any(storey.glazing.area for storey in storeys):
        areas["glazing"] = _GLAZING_COLOUR
    if any(storey.starts.area for storey in storeys):
        areas["start area"] = _START_COLOUR
    if any(storey.unreachable.area for storey in storeys):
        areas["no way out"] = _UNREACHABLE_COLOUR
    handles = [
        *(Patch(fc=colour, ec=_WALL_COLOUR, label=label) for label, colour in areas.items()),
        *(Line2D([], [], c=_COLOURS[kind], lw=3, label=kind) for kind in _COLOURS if kind in kinds),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=110, bbox_inches="tight")


def _draw_storey(axes: Axes, storey: StoreySurvey) -> None:
    _fill_area(axes, storey.floor, facecolor="white", lw=0)
    _fill_area(axes, storey.starts, facecolor=_START_COLOUR, lw=0)
    _fill_area(axes, storey.unreachable, facecolor=_UNREACHABLE_COLOUR, lw=0)
    _fill_area(axes, storey.floor, fill=False, edgecolor=_WALL_COLOUR, lw=0.8)
    _fill_area(axes, storey.walls, color=_WALL_COLOUR, lw=0.3)
    _fill_area(axes, storey.glazing, color=_GLAZING_COLOUR, lw=1)
    for marker in storey.markers:
        colour = _COLOURS[marker.kind]
        _fill_area(axes, marker.shape, color=colour, lw=2.5 if marker.name else 1)
        width = "refused" if marker.width_m is None else f"{marker.width_m:.2f}"
        left, bottom, right, top = marker.shape.bounds
        is_upright = top - bottom > right - left
        axes.annotate(
            f"{marker.name}: {width}" if marker.name else width,
            (right, (bottom + top) / 2) if is_upright else ((left + right) / 2, top),
            (4, 0) if is_upright else (0, 4),
            textcoords="offset points",
            ha="left" if is_upright else "center",
            va="center" if is_upright else "bottom",
            color=colour,
            fontsize=9 if marker.name else 7,
            fontweight="bold" if marker.name else "normal",
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5},
            parse_math=False,
            in_layout=bool(marker.name),
            zorder=5 if marker.name else 4,
        )
    axes.set_title(f"{storey.name}: {storey.floor.area:,.0f} m² of floor", parse_math=False)
    axes.set(aspect="equal", facecolor=_OUTSIDE_COLOUR, xlabel="metres; labels give clear widths")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.autoscale_view()


def _fill_area(axes: Axes, area: BaseGeometry, **style: Any) -> None:
    polygons = [part for part in split_parts(shapely.orient_polygons(area)) if part.area]
    if polygons:
        axes.add_patch(patch_from_polygon(shapely.multipolygons(polygons), **style))
