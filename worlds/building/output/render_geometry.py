"""A building's static geometry, for animations and reports."""

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats
from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.mesh.layout import BuildingLayout, Door
from jostle.worlds.building.simulation.closures import ClosureSchedule
from jostle.worlds.protocol import Scenery

_WALL_M = 0.2
_DOOR_MARGIN_M = 0.1  # makes a door that is drawn as a line visible


def build_render_geometry(layout: BuildingLayout, schedule: ClosureSchedule) -> Scenery:
    """Return the floors, stairs, walls and exits as polygons, in the coordinates of the rows."""

    def transform_shape(shape: BaseGeometry, section_index: int) -> BaseGeometry:
        return affinity.translate(layout.to_sheet(shape, section_index), *-layout.origin)

    def build_door_shape(door: Door) -> BaseGeometry:
        shape = transform_shape(door.opening.shape, door.storey)
        return shape.buffer(_DOOR_MARGIN_M, join_style="mitre")

    floors = [
        transform_shape(section.floor, index) for index, section in enumerate(layout.sections)
    ]
    doors = list(map(build_door_shape, layout.openings))
    storey_count = len(layout.storey_names)
    exit_count = len(layout.exits)
    walkable = shapely.union_all(floors + doors)
    areas = {
        "floor": floors[:storey_count],
        "stairs": floors[storey_count:] + doors[exit_count:],
        "wall": [shapely.union_all(floors).buffer(_WALL_M, join_style="mitre") - walkable],
        "exit": doors[:exit_count],
    }
    views = {
        section.name: floor.bounds for section, floor in zip(layout.sections, floors, strict=True)
    }
    return Scenery(
        {name: _to_quadrilaterals(shapes) for name, shapes in areas.items() if shapes},
        lines={},
        body=(CELL_M, CELL_M),
        views=views if len(views) > 1 else {},
        labels={
            opening.name: door.centroid.coords[0]
            for opening, door in zip(layout.exits, doors[:exit_count], strict=True)
        },
        closable_areas={
            closable.title: _to_quadrilaterals(list(map(build_door_shape, closable.doors)))
            for closable, bit in zip(layout.closables, schedule.bits, strict=True)
            if bit
        },
    )


def _to_quadrilaterals(shapes: list[BaseGeometry]) -> Floats:
    """Triangulate `shapes` as [count, 4, 2], with each triangle's first vertex repeated."""
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(shapes))
    return np.reshape(shapely.get_coordinates(triangles), (-1, 4, 2)).astype(np.float32)
