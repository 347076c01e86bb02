"""Checks that exits and doors fit the openings in which they lie."""

import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.constants import CELL_M, MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.scenario import BuildingScenario, Shape
from jostle.worlds.building.io.shapes import format_centroid, split_parts, to_geometry
from jostle.worlds.building.io.storeys import build_floor, get_plan, get_storey_index
from jostle.worlds.building.io.wall_gaps import measure_clear_width
from jostle.worlds.building.mesh.doors import Opening, create_opening
from jostle.worlds.inputs import InputError

_TOLERANCE_M = 0.05
_JAMB_TOLERANCE_M = 0.1
_MAX_DOORWAY_WIDTH_M = 4.0
_MAX_OVERLAP = 0.25  # the fraction of an exit's area that it may share with another


def check_openings(scenario: BuildingScenario) -> tuple[BuildingScenario, list[str]]:
    """Check a loaded scenario's exits and doors against the floor.

    Returns:
        The scenario, in which each exit that overlaps the walls beside its doorway has the
        doorway's `width`, and a warning for each such exit.

    Raises:
        InputError: If an opening misses the floor, an exit's `width` or a stair door exceeds its
            doorway, two of them overlap, or an inner door does not span its opening.
    """
    storey_names = [storey.name for storey in scenario.storeys]
    floors = list(map(build_floor, scenario.storeys))
    walls = [shapely.from_wkt(get_plan(storey).walls) for storey in scenario.storeys]
    is_text_plan = [get_plan(storey).origin is not None for storey in scenario.storeys]

    def measure_opening(shape: Shape, storey: int, label: str) -> tuple[Opening, float]:
        opening = create_opening(shape, floors[storey], label)
        if is_text_plan[storey]:
            return opening, opening.width
        widths = (
            _measure_doorway(opening, floors[storey]),
            measure_clear_width(to_geometry(shape, label), walls[storey]),
        )
        narrower = [w for w in widths if MIN_PASSAGE_WIDTH_M <= w < opening.width - _TOLERANCE_M]
        return opening, round(min(narrower, default=opening.width), 2)

    exits = list(scenario.exits)
    warnings = []
    shapes: list[dict[str, BaseGeometry]] = [{} for _ in floors]
    for index, exit_ in enumerate(exits):
        label = f"exit {exit_.name or index + 1}"
        storey = get_storey_index(storey_names, exit_.storey)
        opening, width = measure_opening(exit_.at, storey, label)
        shapes[storey][label] = opening.shape
        subject = f"{label}, at {format_centroid(opening.shape)},"
        # A text plan can only draw whole cells.
        if (exit_.width or 0) > width + (CELL_M if is_text_plan[storey] else _TOLERANCE_M):
            raise InputError(
                f"{subject} has width = {exit_.width:g}, but its opening is {width:g} m wide; "
                "correct width, or widen the opening by changing `at`"
            )
        if exit_.width is None and width < opening.width:
            exits[index] = exit_.model_copy(update={"width": max(width, CELL_M)})
            warnings.append(
                f"{subject} is drawn {opening.width:g} m wide, and takes its doorway's {width:g} m"
            )

    for number, stair in enumerate(scenario.stairs, 1):
        for name, shape in zip(stair.storeys, stair.storey_doors, strict=True):
            label = f"the door of {stair.name or f'stair {number}'} on storey {name}"
            storey = get_storey_index(storey_names, name)
            opening, width = measure_opening(shape, storey, label)
            shapes[storey][label] = opening.shape
            if width < opening.width:
                raise InputError(
                    f"{label}, at {format_centroid(opening.shape)}, is drawn {opening.width:g} m "
                    f"wide over a doorway of {width:g} m; draw it from jamb to jamb"
                )
    for storey_shapes in shapes:
        _check_overlaps(storey_shapes)
    for number, door in enumerate(scenario.doors, 1):
        storey = get_storey_index(storey_names, door.storey)
        label = f"door {door.name or number}"
        _check_inner_door(to_geometry(door.at, label), floors[storey], shapes[storey], label)
    return scenario.model_copy(update={"exits": exits}), warnings


def _measure_doorway(opening: Opening, floor: BaseGeometry) -> float:
    """Return the total width of the narrower doorways that `opening` covers, or 0.

    A doorway is a recess or passage that a morphological opening removes from the floor.
    """
    radius = min(opening.width - _TOLERANCE_M, _MAX_DOORWAY_WIDTH_M) / 2
    nearby = floor.intersection(opening.shape.envelope.buffer(4 * radius, join_style="mitre"))
    room = nearby.buffer(-radius, join_style="mitre").buffer(radius + 1e-3, join_style="mitre")
    covered = opening.shape.buffer(_JAMB_TOLERANCE_M)
    total_m = 0.0
    for recess in split_parts(nearby.difference(room)):
        mouth = recess.boundary.intersection(room.buffer(1e-6))
        is_doorway = mouth.length >= MIN_PASSAGE_WIDTH_M and covered.covers(mouth)
        if is_doorway and recess.area >= _TOLERANCE_M * mouth.length:
            total_m += mouth.length
    return total_m


def _check_inner_door(
    line: BaseGeometry, floor: BaseGeometry, openings: dict[str, BaseGeometry], label: str
) -> None:
    """Refuse a line that occupants could walk round, unless it is drawn on one of `openings`."""
    subject = f"{label}, at {format_centroid(line)},"
    ends = shapely.get_coordinates(line)
    if len(ends) != 2:
        raise InputError(f"{subject} must be a line with two ends; got {len(ends)} points")
    reach = line.buffer(_JAMB_TOLERANCE_M)
    if any(reach.buffer(_TOLERANCE_M).covers(shape) for shape in openings.values()):
        return
    extended = shapely.LineString(ends + _JAMB_TOLERANCE_M * (ends - ends[::-1]) / line.length)
    interior = floor.intersection(reach.envelope.buffer(1)).buffer(-1e-3, join_style="mitre")
    spans = [
        part
        for part in split_parts(extended.intersection(interior))
        if part.length >= MIN_PASSAGE_WIDTH_M
    ]
    if len(spans) != 1:
        raise InputError(f"{subject} must cross one opening, but crosses {len(spans)}")
    if extended.boundary.distance(spans[0]) < 1e-6:
        raise InputError(f"{subject} does not reach the wall at both ends; draw it jamb to jamb")


def _check_overlaps(shapes_by_label: dict[str, BaseGeometry]) -> None:
    """Refuse exits and stair doors that overlap, since each would add the same opening's flow."""
    labels = list(shapes_by_label)
    tree = shapely.STRtree(list(shapes_by_label.values()))
    for first, second in tree.query(tree.geometries, "intersects").T:
        shape = tree.geometries[first]
        shared = shape.intersection(tree.geometries[second])
        if first != second and shared.area > _MAX_OVERLAP * shape.area:
            raise InputError(
                f"{labels[first]} overlaps {labels[second]}, at {format_centroid(shared)}; mark "
                "each opening once"
            )
