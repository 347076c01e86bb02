"""Layouts of the tables from which the simulation inserts cars."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Ints, build_record_dtype

DEPARTURE = build_record_dtype(
    depart_s=float,
    trip=i32,
    leg=i32,  # first row of the trip's route in the route table
    lane_mask=np.int64,  # bit i is set if lane i of the first edge suits `lane_rule`
    index_in_edge=i32,  # of the lane that the file gives, or NONE
    lane_rule=np.int8,
    position_rule=np.int8,
    speed_rule=np.int8,
    may_overhang=np.bool_,  # the rear may start before the lane
    start_fraction=f32,  # position of the front bumper, as a fraction of the first edge
    max_start_fraction=f32,
    speed=f32,  # the one that the file gives, or `UNLIMITED_SPEED_M_S`
    vehicle_class_mask=i32,
    length_m=f32,
    width_m=f32,
    max_speed=f32,
    desired_max_speed=f32,
    acceleration=f32,  # m/s², at full throttle
    min_gap_m=f32,  # SUMO's `minGap`
    speed_factor=f32,
    is_speed_factor_final=np.bool_,  # if false, it is multiplied by a random value for each driver
)


PATCH = build_record_dtype(
    first_departure=i32,
    departure_count=i32,
    first_program=i32,
    program_count=i32,
    capacity=f32,  # relative to a crossroads of single lanes
    file_index=i32,  # the network file that contains it
    file_patch_count=i32,  # patches in that file
)


class DepartureSchedule(NamedTuple):
    """The demand of a scenario, in the form that the step kernel reads."""

    departures: Array  # `DEPARTURE` records
    queue_starts: Ints  # offset in `departures` of each queue, and then their count
    origin_starts: Ints  # likewise, the groups of queues whose departures keep their order
    patches: Array  # `PATCH` records; empty when simulating a whole network
    begin_s: float
    step_count: int  # episode length on a whole network
    vehicles_per_hour: tuple[float, float]  # range of a patch's demand
    speed_factor: tuple[float, float]  # the ranges from which drivers are drawn
    headway_s: tuple[float, float]  # likewise
    reaction_s: tuple[float, float]
    restarts: bool  # start a new episode when one ends, as in training
    max_delay_s: float  # a departure that has waited for longer is discarded; may be infinite
    max_insertion_count: int  # in one step of one replica
