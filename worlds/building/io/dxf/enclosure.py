"""Derivation of a storey's floor from its walls, whose windows and doors are gaps.

The space between the walls is triangulated, and flooded from outside through the widest gaps first.
A region stays inside if it is wider than the gap that leads into it, as a room behind a window is,
or if it is a long corridor. A porch or the corner between two wings is neither.
"""

import heapq

import numpy as np
import shapely
from scipy.spatial import Delaunay
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Bools, Floats, Ints
from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.shapes import repair_polygon, split_parts
from jostle.worlds.building.io.wall_gaps import MAX_GAP_M

_SPACING_M = 0.25  # between the triangulation's points along a wall
_GRID_M = 1e-5  # overlays snap to this grid, since their inputs' edges nearly coincide
_EXIT_CLEARANCE_M = 0.025
_MAX_CORRIDOR_WIDTH_M = 3.0
_MIN_CORRIDOR_ASPECT = 2.0  # length over width
_MIN_WIDENING = 1.2  # a room's width over that of its widest gap


def derive_floor(
    walls: BaseGeometry, exits: list[BaseGeometry], indoors: list[BaseGeometry]
) -> BaseGeometry:
    """Return the floor that `walls` enclose, which is empty if they enclose none.

    Args:
        walls: The area of the walls, in metres.
        exits: Lines or areas that close the gaps in which they lie.
        indoors: Areas that are known to be floor. They close gaps too.
    """
    barriers = shapely.segmentize([walls, *exits, *indoors], _SPACING_M)
    points = np.unique(shapely.get_coordinates(barriers).round(6), axis=0)
    triangulation = Delaunay(points - points[0])
    # Edge k of a triangle is opposite its vertex k, as is its neighbour k.
    edges = points[triangulation.simplices[:, [[1, 2], [2, 0], [0, 1]]]]
    vectors = edges[:, :, 1] - edges[:, :, 0]
    areas = abs(np.linalg.det(vectors[:, :2])) / 2
    is_inside = _find_inside(triangulation.neighbors, np.linalg.norm(vectors, axis=2), areas)
    is_boundary = is_inside[:-1, None] & ~is_inside[triangulation.neighbors]
    boundary = shapely.node(shapely.multilinestrings(edges[is_boundary]))
    # An exit may lie on a wall that is a single line, with no gap.
    exit_lines = shapely.MultiLineString([line for line in exits if line.geom_type == "LineString"])
    solid = walls.difference(exit_lines.buffer(_EXIT_CLEARANCE_M, cap_style="flat"))
    floor = shapely.difference(shapely.build_area(boundary), solid, grid_size=_GRID_M)
    floor = floor.buffer(0).simplify(2 * _GRID_M)
    # A morphological opening removes what is too narrow to walk in, such as a wall's cavity.
    eroded = floor.buffer(-MIN_PASSAGE_WIDTH_M / 2, join_style="mitre")
    walkable = eroded.buffer(MIN_PASSAGE_WIDTH_M / 2, join_style="mitre")
    walkable = shapely.intersection(
        repair_polygon(walkable), repair_polygon(floor), grid_size=_GRID_M
    )
    return shapely.MultiPolygon(
        [part for part in split_parts(walkable) if part.area > MIN_PASSAGE_WIDTH_M**2]
    )


def _find_inside(neighbours: Ints, lengths: Floats, areas: Floats) -> Bools:
    """Return whether each triangle is inside, followed by False for the region round them all.

    Args:
        neighbours: The triangle across each edge, or -1 on the convex hull, [triangles, 3].
        lengths: The length of each edge in metres, [triangles, 3].
        areas: The area of each triangle in m², [triangles].
    """
    outside = len(areas)
    triangle, edge = np.nonzero(
        (neighbours < np.arange(outside)[:, None]) & (lengths >= MIN_PASSAGE_WIDTH_M)
    )
    gaps_m = lengths[triangle, edge]
    columns = (-gaps_m, gaps_m, triangle, neighbours[triangle, edge] % (outside + 1))
    queue = sorted(zip(*(column.tolist() for column in columns), strict=True))
    # A union-find structure of regions. The outside stays its own root.
    parent = list(range(outside + 1))
    width_m = [*lengths.max(axis=1).tolist(), 0.0]
    area_m2 = [*areas.tolist(), 0.0]
    is_room = [False] * (outside + 1)

    def find_root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    while queue:
        priority, gap_m, first, second = heapq.heappop(queue)
        region, other = sorted((find_root(first), find_root(second)))
        if region == other:
            continue
        if other != outside:
            parent[region] = other
            width_m[other] = max(width_m[other], width_m[region])
            area_m2[other] += area_m2[region]
            is_room[other] |= is_room[region]
        elif priority == -gap_m:
            # Decide later, when the region has joined all that is about as wide as this gap.
            heapq.heappush(queue, (priority / _MIN_WIDENING, gap_m, first, second))
        else:
            is_wider = gap_m <= MAX_GAP_M and width_m[region] > _MIN_WIDENING * gap_m
            is_corridor = (
                gap_m <= _MAX_CORRIDOR_WIDTH_M and area_m2[region] > _MIN_CORRIDOR_ASPECT * gap_m**2
            )
            is_room[region] |= is_wider or is_corridor
            if not is_room[region]:
                parent[region] = outside
    return np.array([find_root(index) != outside for index in range(outside + 1)])
