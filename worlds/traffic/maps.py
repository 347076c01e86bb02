"""The record types of a map's tables, and the map file format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Arrays, build_record_dtype
from jostle.worlds.common.state import deserialize_table, serialize_tables
from jostle.worlds.common.storage import FileFormat
from jostle.worlds.driving.constants import CAR_LENGTH_M, CAR_WIDTH_M
from jostle.worlds.driving.raycast import BOX
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Scenery

FORMAT = FileFormat("traffic map", version=1, max_bytes=64 << 20)
SURFACE_EDGE_COUNT = 4
WIDTH_SAMPLE_COUNT = 12


LANE = build_record_dtype(
    x=f32,  # where a straight lane starts, or an arc's centre
    y=f32,
    cos=f32,  # a straight lane's direction, or that from an arc's centre to its middle
    sin=f32,
    length=f32,
    width=f32,
    radius=f32,
    turn=f32,  # 1 for left, -1 for right, 0 for straight
    road=i32,
    # The lane's surface is the set of points within `outer_radius` of (x, y) whose projection on
    # each normal is at most that normal's `edge_offset`. MetaDrive uses the convex hull, so an
    # arc's surface includes the area inside the bend.
    outer_radius=f32,
    normal_x=(f32, SURFACE_EDGE_COUNT),
    normal_y=(f32, SURFACE_EDGE_COUNT),
    edge_offset=(f32, SURFACE_EDGE_COUNT),
)
ROAD = build_record_dtype(
    first_lane=i32,  # the leftmost
    last_lane=i32,
    start_node=i32,
    negative=np.bool_,  # the road runs against the direction in which the map was built
    toll=np.bool_,
    end_x=f32,  # the pose at the end of the leftmost lane
    end_y=f32,
    end_cos=f32,
    end_sin=f32,
    bend_rad=f32,
    widths=(f32, WIDTH_SAMPLE_COUNT),  # in metres, sampled evenly from start to end
)
LEG = build_record_dtype(road=i32)
# `parking_space` is a mask with one bit set, or 0 if no parking space is involved.
ROUTE = build_record_dtype(first_leg=i32, last_leg=i32, parking_space=i32)
SPAWN_POINT = build_record_dtype(
    lane=i32, slot_count=i32, first_route=i32, last_route=i32, parking_space=i32
)
RULES = build_record_dtype(
    first_spawn_point=i32,
    last_spawn_point=i32,
    default_spawn_point=i32,  # used by MetaDrive's stock parking respawn
    speed_reward=f32,
    reversing=np.bool_,
    must_stay_on_lanes=np.bool_,
    negative_roads_reverse_reward=np.bool_,
)

TABLES = {
    "rules": RULES,  # one row
    "lanes": LANE,
    "lane_bounds": BOX,
    "roads": ROAD,
    "legs": LEG,
    "routes": ROUTE,
    "spawn_points": SPAWN_POINT,
    "borders": BOX,  # the lines and sidewalks that a car must not touch
    "booths": BOX,
    "solid_lines": BOX,  # the two line tables are empty unless the scene has detectors
    "broken_lines": BOX,
}

# For each table, the fields that are row indices, and the table that each points into.
FOREIGN_KEYS = {
    "rules": {
        "first_spawn_point": "spawn_points",
        "last_spawn_point": "spawn_points",
        "default_spawn_point": "spawn_points",
    },
    "lanes": {"road": "roads"},
    "roads": {"first_lane": "lanes", "last_lane": "lanes"},
    "legs": {"road": "roads"},
    "routes": {"first_leg": "legs", "last_leg": "legs"},
    "spawn_points": {"lane": "lanes", "first_route": "routes", "last_route": "routes"},
}


# A file stores each column under the key TABLE.FIELD, except for these.
_FILE_KEY_BY_COLUMN = {
    "rules.first_spawn_point": "rules.first_place",
    "rules.last_spawn_point": "rules.last_place",
    "rules.default_spawn_point": "rules.default_place",
    "lanes.outer_radius": "lanes.reach",
    "lanes.edge_offset": "lanes.edge",
    "roads.bend_rad": "roads.bend",
    "roads.widths": "roads.span",
    "routes.parking_space": "routes.space",
    "spawn_points.lane": "places.lane",
    "spawn_points.slot_count": "places.slots",
    "spawn_points.first_route": "places.first_route",
    "spawn_points.last_route": "places.last_route",
    "spawn_points.parking_space": "places.space",
}
_COLUMN_BY_FILE_KEY = {key: column for column, key in _FILE_KEY_BY_COLUMN.items()}


@dataclass(frozen=True)
class RoadMap:
    """One map: its tables for the simulation, and its geometry for rendering."""

    tables: Arrays  # by name, with the dtypes of `TABLES`
    scenery: Scenery

    def save(self, path: Path) -> None:
        """Write the map to `path` atomically, in the format that `read_map` reads."""
        areas = self.scenery.areas
        lines = self.scenery.lines
        shape_arrays = {f"picture.{name}": shapes for name, shapes in (areas | lines).items()}
        metadata = {"areas": list(areas), "lines": list(lines)}
        columns = serialize_tables(self.tables)
        arrays = {_FILE_KEY_BY_COLUMN.get(name, name): column for name, column in columns.items()}
        FORMAT.write(path, arrays | shape_arrays, metadata)


def read_map(path: Path) -> RoadMap:
    """Read a map file, and validate its row indices.

    Raises:
        InputError: The file is not a map, lacks a column, or has an index that is out of range.
    """
    arrays, metadata = FORMAT.read(path)
    columns = {_COLUMN_BY_FILE_KEY.get(key, key): array for key, array in arrays.items()}
    try:
        tables = {name: deserialize_table(columns, name, dtype) for name, dtype in TABLES.items()}
        areas, lines = (
            {name: arrays[f"picture.{name}"] for name in metadata[kind]}
            for kind in ("areas", "lines")
        )
    except (InputError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}); delete it to export it again") from None
    # Kernels have no bounds checks, so a bad index must be caught here.
    for name, foreign_keys in FOREIGN_KEYS.items():
        for field, target in foreign_keys.items():
            if not np.isin(tables[name][field], np.arange(len(tables[target]))).all():
                raise InputError(f"{path} is damaged: {name}.{field} points outside {target}")
    return RoadMap(tables, Scenery(areas, lines, (CAR_LENGTH_M, CAR_WIDTH_M)))
