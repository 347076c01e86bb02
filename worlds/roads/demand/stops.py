"""A trip's scheduled stops: their data model, their table, and where they lie on a route."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import build_record_dtype
from jostle.worlds.roads.network.model import NONE

UNLIMITED_SPEED_M_S = 1000.0  # of a waypoint that may be passed at any speed


class Stop(NamedTuple):
    """A scheduled stop, which lasts for `duration_s` and at least until the time `until_s`.

    A stop with a `speed` is a waypoint. The vehicle passes it at up to that speed, and halts only
    if it reaches the end before `until_s`.
    """

    edge: int
    lane_index: int  # the file's index of the lane, or NONE for any
    position_fraction: float  # of the edge's length, at the front bumper
    duration_s: float = 0.0
    until_s: float = 0.0
    extent_m: float = 0.0  # the length of the platform or waypoint before that position
    speed: float = 0.0  # m/s
    is_parking: bool = False  # the vehicle leaves the lane while it is stopped
    parking_area: int = NONE  # the index of the area whose `capacity` it shares
    capacity: int = 0


# A stop on a route of the route table. It starts with the fields of `Stop`.
STOP = build_record_dtype(
    edge=i32,
    lane_index=i32,
    position_fraction=float,
    duration_s=f32,
    until_s=float,
    extent_m=f32,
    speed=f32,
    is_parking=np.bool_,
    parking_area=i32,
    capacity=i32,
    leg=i32,
    index_in_edge=i32,  # of the lane that cars head for, or NONE for any
)


def locate_stops(edges: Sequence[int], stops: Sequence[Stop]) -> list[tuple[int, Stop]]:
    """Return each stop that lies on the route `edges`, with the position of its edge there.

    A stop that lies upstream of the previous one on the same edge belongs to the next visit.
    """
    located = []
    index = 0
    previous_fraction = 0.0
    for stop in stops:
        is_behind = stop.edge == edges[index] and stop.position_fraction < previous_fraction
        try:
            index = edges.index(stop.edge, index + is_behind)
        except ValueError:
            continue
        located.append((index, stop))
        previous_fraction = stop.position_fraction
    return located
