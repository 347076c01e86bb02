"""The static tables and the state of the lane model, as kernels read them."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Ints, build_record_dtype

UNLIMITED = 1e5  # in place of a distance or speed that does not apply

# One row for each lane or link, in the order of `Network.lanes`. Speeds are in m/s.
LANE = build_record_dtype(
    length_m=f32,
    speed_limit=f32,
    yield_line_m=f32,  # on a link, where a vehicle waits for a gap
    edge=i32,  # NONE for a link
    index_in_edge=i32,
    edge_lane_count=i32,
    successor=i32,  # of a link, the lane that it enters
    allowed_class_mask=i32,
    program=i32,  # of the signal that controls a link, or NONE
    first_foe=i32,
    end_foe=i32,
    default_state=np.int8,  # a link's `SignalState` where no signal controls it
)
# A link that crosses or merges with another. Positions are from the start of each.
FOE = build_record_dtype(
    link=i32,
    conflict_m=f32,  # on the other link, which lists this one
    foe_conflict_m=f32,
    has_priority=np.bool_,
    is_merging=np.bool_,
)
# One lane of one edge of a route. The fields are those of `ROUTE_ENTRY`.
ROUTE_LANE = build_record_dtype(
    lane=i32,
    link=i32,
    shift=i32,
    next_row=i32,  # of the lane that `link` enters
    continuation_m=f32,
    arrival_m=f32,
)
TRIP = build_record_dtype(
    depart_s=float,
    first_row=i32,  # of its route, in the `ROUTE_LANE` table
    lane_mask=np.int64,  # bit i is set if it may depart on lane i of its first edge
    destination=i32,  # the last edge
    vehicle_class_mask=i32,
    first_stop=i32,
    end_stop=i32,
    start_fraction=f32,
    depart_speed=f32,  # the highest, which is lowered until it is safe
    length_m=f32,
    min_gap_m=f32,
    max_speed=f32,
    acceleration=f32,
    headway_s=f32,
    imperfection=f32,
    speed_factor=f32,
    speed_deviation=f32,
)
STOP = build_record_dtype(edge=i32, position_m=f32, duration_s=f32, until_s=float)

VEHICLE = build_record_dtype(
    lane=i32,  # NONE if the slot is free
    row=i32,  # in the `ROUTE_LANE` table. On a link, it is the row of the lane after the link
    leader=i32,  # the adjacent vehicles on its lane, or NONE
    follower=i32,  # in a free slot, the next free slot
    position_m=f32,  # of its front
    speed=f32,
    next_speed=f32,
    speed_cap=f32,  # for one step, to let a lane change happen
    length_m=f32,
    min_gap_m=f32,
    max_speed=f32,
    acceleration=f32,
    headway_s=f32,
    imperfection=f32,
    speed_factor=f32,
    trip=i32,
    next_stop=i32,  # in the `STOP` table, or NONE
    dwell_s=i32,  # at its current stop
    standing_s=i32,  # since it last moved
    waiting_s=i32,  # in the whole trip
    commit_s=i32,  # when it passed its link's yield line
    odometer_m=float,  # never reset, so that `LANE_STATE` can refer to a slot that is reused
)
LANE_STATE = build_record_dtype(
    first_vehicle=i32,  # the most advanced, or NONE
    last_vehicle=i32,
    exit_vehicle=i32,  # the latest to leave the lane, whose rear may still be on it
    signal_state=np.int8,
    exit_odometer_m=float,  # that vehicle's odometer at the end of the lane
    # The half-seconds in which approaching vehicles will occupy a link, as bit masks that start at
    # `reserved_s`. They are written in one step, and read in the next.
    reserved_s=i32,
    reservations=i32,
    previous_reservations=i32,
)
ORIGIN = build_record_dtype(
    next_due=i32,  # in the `TRIP` table: the first trip that is not yet due
    next_insertion=i32,  # the first that is not yet inserted
    backlog=i32,  # trips that are due and not inserted
    next_due_s=f32,  # on the episode's clock
)


class TrafficTables(NamedTuple):
    """The network and the demand."""

    lanes: Array  # `LANE`
    foes: Array  # `FOE`
    routes: Array  # `ROUTE_LANE`
    trips: Array  # `TRIP`, by origin edge and then by departure time
    origin_starts: Ints  # the first trip of each origin, and then the number of trips
    stops: Array  # `STOP`


class TrafficState(NamedTuple):
    """The state of several replicas, which are the first axis of each table."""

    episodes: Array  # `EPISODE`
    vehicles: Array  # `VEHICLE`
    lane_states: Array  # `LANE_STATE`
    origins: Array  # `ORIGIN`


class Traffic(NamedTuple):
    """The tables that moving one replica's vehicles needs."""

    lanes: Array
    foes: Array
    routes: Array
    vehicles: Array
    lane_states: Array
