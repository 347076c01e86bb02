"""The lane and point tables that kernels read, and lookups in them. Points are a metre apart."""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, build_record_dtype
from jostle.worlds.common.jit import jit_inline

BIN_M = 32.0  # the length of lane that one occupancy bin covers
CORNERING_ACCELERATION_M_S2 = 2.8  # lateral; it sets the speed in a curve
APPROACH_DECELERATION_M_S2 = 1.6  # for slowing down before a curve

# One row for each lane or link, in the order of `Network.lanes`. Speeds are in m/s.
LANE = build_record_dtype(
    length_m=f32,
    extra_length_m=f32,  # by which its given length exceeds the drawn one; usually 0
    rigid_end_m=f32,  # the length at each end that is driven as drawn
    nominal_length_m=f32,
    points_per_m=f32,
    half_width=f32,
    speed_limit=f32,
    free_flow_speed=f32,  # the speed limit, or the speed of its tightest curve if that is lower
    stop_line_m=f32,  # where cars wait to enter a link; negative if it is set back before the link
    internal_stop_line_m=f32,  # where they may wait inside the junction
    stop_offset_m=f32,  # the classes in `stop_offset_mask` wait at least this far before a link
    stop_offset_mask=i32,
    first_class_limit=i32,  # with `end_class_limit`, a range of the CLASS_LIMIT table
    end_class_limit=i32,
    first_point=i32,  # in the POINT table
    point_count=i32,
    first_bin=i32,  # among the occupancy bins
    first_zone=i32,  # in the table of conflict zones
    end_zone=i32,
    allowed_class_mask=i32,
    closed_class_mask=i32,  # the classes that a closure has removed from `allowed_class_mask`
    change_left_mask=i32,
    change_right_mask=i32,
    edge=i32,  # NONE for a link
    file_index=i32,  # SUMO's index of a lane in its edge
    index_in_edge=i32,  # from the kerb, counting only lanes that are open to modelled vehicles
    edge_lane_count=i32,
    left=i32,  # the adjacent lane or link, or NONE
    right=i32,
    predecessor=i32,  # of a link, the lanes that it joins; of a lane, its straightest links
    successor=i32,
    from_junction=i32,
    to_junction=i32,
    program=i32,
    signal_index=i32,
    detector_index=i32,
    has_stop_sign=np.bool_,
    has_speed_sign=np.bool_,  # a sign has set `speed_limit`, which then also caps class limits
    is_bicycle_lane=np.bool_,  # no motor vehicle may use it
    may_block=np.bool_,  # cars enter it even if they cannot leave it
    has_conflict=np.bool_,  # it is a link that crosses or merges with another
    keep_clear=np.bool_,  # a car that stopped on it would block other traffic
    gives_way=np.bool_,  # it is a link that must yield to another
)
CLASS_LIMIT = build_record_dtype(vehicle_class_mask=i32, speed_limit=f32)
# A sample of a lane's centre line.
POINT = build_record_dtype(
    x=float,
    y=float,
    z=f32,
    cos=f32,
    sin=f32,
    curvature=f32,  # in 1/m, positive to the left
    swept_curvature=f32,  # likewise, but over 12 m, as a car that rounds a corner drives it
    speed=f32,  # the highest that suits the curves from here to the lane's end
)


@jit_inline
def may_change_lane(lane: Any, side: int, vehicle_class_mask: int) -> bool:
    """Return whether the markings let a class leave `lane` on `side`, positive to the left."""
    mask = lane.change_left_mask if side > 0 else lane.change_right_mask
    return bool(mask & vehicle_class_mask)


@jit_inline
def get_stop_line_m(link: Any, vehicle_class_mask: int) -> float:
    """Return where a class waits to enter `link`, in metres from its start: 0 or negative."""
    has_offset = bool(link.stop_offset_mask & vehicle_class_mask)
    return float(min(link.stop_line_m, -link.stop_offset_m * has_offset))


@jit_inline
def get_nearest_point(points: Array, lane: Any, along_m: float) -> Any:
    """Return the `POINT` record of `lane` that is nearest to the position `along_m`."""
    step = min(max(int(along_m * lane.points_per_m + 0.5), 0), lane.point_count - 1)
    return points[np.uint32(lane.first_point + step)]


@jit_inline
def interpolate_pose(points: Array, lane: Any, along_m: float) -> tuple[float, float, float, float]:
    """Return x, y and the heading's cosine and sine at the position `along_m` on `lane`.

    Beyond either end, the lane is extended in a straight line.
    """
    clamped_m = min(max(along_m, 0.0), lane.length_m)
    position = clamped_m * lane.points_per_m
    step = min(int(position), lane.point_count - 2)
    fraction = position - step
    first = np.uint32(lane.first_point + step)
    start = points[first]
    end = points[first + np.uint32(1)]
    cos = start.cos + fraction * (end.cos - start.cos)
    sin = start.sin + fraction * (end.sin - start.sin)
    x = start.x + fraction * (end.x - start.x) + (along_m - clamped_m) * cos
    y = start.y + fraction * (end.y - start.y) + (along_m - clamped_m) * sin
    return x, y, cos, sin
