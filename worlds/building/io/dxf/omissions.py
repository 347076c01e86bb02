"""Detection of rooms and walls that a drawing shows, but that its floor would leave out."""

from collections.abc import Mapping

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.dxf.glazing import Pane
from jostle.worlds.building.io.shapes import format_centroid, split_parts, to_solid
from jostle.worlds.building.io.wall_gaps import MAX_WALL_THICKNESS_M, split_segments
from jostle.worlds.inputs import InputError

WALL_MARGIN_M = 0.3  # a line this near the floor's outline may be the outer wall
_CONTACT_M = 0.1
_MIN_ROOM_WIDTH_M = 1.8
_MIN_WALL_LENGTH_M = 3.0  # anything shorter may be a post
_MIN_PARTITION_LENGTH_M = 2.0
_MAX_UNUSED_FRACTION = 0.2  # of the walls' length, that may border no floor
# The fraction of a room's perimeter that is wall, with two sides of glass and with one.
_MIN_CORNER_WALL_FRACTION = 0.48
_MIN_RECESS_WALL_FRACTION = 0.55
_CLOSING_RADII_M = (6.0, 25.0)
_REGION_ADVICE = "if that is outdoors or another storey, leave it out with the storey's `region`"
_GLASS_ADVICE = (
    "if a side is glass, draw it or name its layer with --set world.layers.windows=NAME; "
    + _REGION_ADVICE
)


def find_glass_sides(
    lines_by_layer: Mapping[str, list[BaseGeometry]],
    walls: BaseGeometry,
    floor: BaseGeometry,
    openings: list[BaseGeometry],
) -> list[Pane]:
    """Return the lines that complete a room outside `floor`, of which `walls` are half or more.

    The space beyond one of `openings`, which are the exits and stair doors, is not a room.
    """
    if not lines_by_layer:
        return []
    body = _build_body(walls, floor, openings)
    rings = shapely.get_exterior_ring(split_parts(body))
    panes = []
    for layer, lines in lines_by_layer.items():
        segments = split_segments(lines)
        outside = segments[~shapely.covers(body, segments)]
        if not shapely.intersects(body, outside).any():
            continue
        noded = shapely.union_all([*rings, *outside], grid_size=1e-4)
        faces = split_parts(shapely.polygonize(split_parts(noded)))
        for room in _select_rooms(faces, body, floor, openings, _MIN_CORNER_WALL_FRACTION):
            sides = room.exterior - body.buffer(1e-3)
            panes.append(Pane(to_solid(shapely.line_merge(sides)), layer, is_certain=True))
    return panes


def find_recesses(
    walls: BaseGeometry, floor: BaseGeometry, openings: list[BaseGeometry]
) -> list[BaseGeometry]:
    """Return the spaces outside `floor` that have `walls` on three sides. They may overlap.

    The space beyond one of `openings`, which are the exits and stair doors, is left out.
    """
    body = _build_body(walls, floor, openings)
    outline = body.simplify(_CONTACT_M / 4)
    spaces = []
    for radius_m in _CLOSING_RADII_M:
        closed = outline.buffer(radius_m, join_style="mitre").buffer(-radius_m, join_style="mitre")
        eroded = (closed - body).buffer(-_CONTACT_M, join_style="mitre")  # removes slivers
        spaces += split_parts(eroded.buffer(_CONTACT_M, join_style="mitre"))
    return _select_rooms(spaces, body, floor, openings, _MIN_RECESS_WALL_FRACTION)


def check_open_rooms(
    label: str,
    walls: BaseGeometry,
    floor: BaseGeometry,
    openings: list[BaseGeometry],
    region: BaseGeometry | None,
) -> list[str]:
    """Check that a derived `floor` leaves out no room in `region` that has an open side.

    Returns:
        A warning if a gap leads from the floor into a recess.

    Raises:
        InputError: If walls that border no floor are round a recess, or are many. The message
            starts with `label`.
    """
    own_walls = walls if region is None else walls & region
    unused_walls = own_walls - floor.buffer(MAX_WALL_THICKNESS_M, quad_segs=2)
    recesses = find_recesses(walls, floor, openings)
    unused_reach = unused_walls.buffer(2 * _CONTACT_M, quad_segs=2)
    for recess in recesses:
        if (recess.exterior & unused_reach).length >= _MIN_PARTITION_LENGTH_M:
            raise InputError(
                f"{label}: the walls round {recess.area:,.0f} m² at {format_centroid(recess)} "
                f"leave one side open, so it would not be floor; {_GLASS_ADVICE}"
            )
    if floor.area and unused_walls.length > _MAX_UNUSED_FRACTION * own_walls.length:
        longest = max(split_parts(unused_walls), key=shapely.length)
        raise InputError(
            f"{label}: {unused_walls.length / own_walls.length:.0%} of the walls, such as those at "
            f"{format_centroid(longest)}, border none of the {floor.area:,.0f} m² of floor that "
            f"was derived, so a room is probably missing; {_GLASS_ADVICE}"
        )
    gaps = floor.boundary - walls.buffer(_CONTACT_M, quad_segs=2)
    return [
        f"{label}: took {recess.area:,.0f} m² at {format_centroid(recess)} to be outdoors, since "
        "one side is open; if it is a room, draw that side"
        for recess in split_parts(shapely.union_all(recesses))
        if (gaps & recess.buffer(2 * _CONTACT_M)).length >= MIN_PASSAGE_WIDTH_M
    ]


def check_stray_walls(
    label: str, walls: BaseGeometry, floor: BaseGeometry, region: BaseGeometry | None
) -> list[str]:
    """Check the groups of `walls` in `region` that miss `floor`.

    Returns:
        A warning if any is as small as a post.

    Raises:
        InputError: If any is larger. The message starts with `label`.
    """
    walls = walls if region is None else walls & region
    groups = np.array(split_parts(walls.buffer(WALL_MARGIN_M, quad_segs=1)), object)
    shapely.prepare(floor)
    strays = groups[~shapely.intersects(floor, groups)]
    if not len(strays):
        return []
    sizes_m = 2 * (shapely.minimum_bounding_radius(strays) - WALL_MARGIN_M)
    largest = walls & strays[sizes_m.argmax()]
    if sizes_m.max() >= _MIN_WALL_LENGTH_M:
        raise InputError(
            f"{label}: {sizes_m.max():,.1f} m of walls at {format_centroid(largest)} miss the "
            f"floor by {largest.distance(floor):,.2f} m; {_REGION_ADVICE}"
        )
    return [
        f"{label}: ignored small obstacles that miss the floor: {len(strays):,}, the largest at "
        f"{format_centroid(largest)}"
    ]


def find_partitions(
    lines_by_layer: Mapping[str, list[BaseGeometry]], floor: BaseGeometry
) -> dict[str, BaseGeometry]:
    """Return, for each layer that has one, a straight line from a wall out across `floor`."""
    if not lines_by_layer:
        return {}
    interior = floor.buffer(-WALL_MARGIN_M, quad_segs=2)
    boundary = floor.boundary
    shapely.prepare([interior, boundary])
    partitions = {}
    for layer, lines in lines_by_layer.items():
        segments = split_segments(lines)
        segments = segments[shapely.length(segments) >= _MIN_PARTITION_LENGTH_M]
        is_attached = shapely.dwithin(boundary, shapely.boundary(segments), _CONTACT_M)
        segments = segments[is_attached & shapely.intersects(interior, segments)]
        crossings = shapely.intersection(interior, segments)
        crossings = crossings[shapely.length(crossings) >= _MIN_PARTITION_LENGTH_M - WALL_MARGIN_M]
        if len(crossings):
            partitions[layer] = crossings[0]
    return partitions


def _build_body(
    walls: BaseGeometry, floor: BaseGeometry, openings: list[BaseGeometry]
) -> BaseGeometry:
    """Return all that is known to be building, slightly enlarged and without holes."""
    parts = shapely.buffer([walls, floor, *openings], _CONTACT_M, join_style="mitre")
    rings = shapely.get_exterior_ring(split_parts(shapely.union_all(parts)))
    body = shapely.union_all(shapely.polygons(rings))
    shapely.prepare(body)
    return body


def _select_rooms(
    spaces: list[BaseGeometry],
    body: BaseGeometry,
    floor: BaseGeometry,
    openings: list[BaseGeometry],
    min_wall_fraction: float,
) -> list[BaseGeometry]:
    """Return the `spaces` outside `body` that are walled enough, and that no exit leads into."""
    margin = body.buffer(_CONTACT_M / 2, quad_segs=1)
    ways_out = [opening for opening in openings if opening.distance(floor) <= _CONTACT_M]
    return [
        space
        for space in spaces
        if not space.buffer(_CONTACT_M - _MIN_ROOM_WIDTH_M / 2).is_empty
        and not body.contains(space.representative_point())
        and (space.exterior & margin).length >= min_wall_fraction * space.exterior.length
        and not shapely.dwithin(space, ways_out, MAX_WALL_THICKNESS_M / 2).any()
    ]
