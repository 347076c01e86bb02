"""Record layouts and tables on which the kernels of the `roads` world operate.

The lane table holds both ordinary lanes and *links*, SUMO's internal lanes across a junction.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Floats, Ints, build_record_dtype
from jostle.worlds.roads.network.conflict_zones import find_conflict_zones
from jostle.worlds.roads.network.drivable_area import DrivableArea, build_drivable_area
from jostle.worlds.roads.network.grade_separation import (
    GradeSeparationIndex,
    build_grade_separation_index,
)
from jostle.worlds.roads.network.lane_geometry import BIN_M
from jostle.worlds.roads.network.lane_tables import build_class_limits, build_lane_tables
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.network.signal_tables import SignalTables, build_signal_tables
from jostle.worlds.roads.simulation.light_state import DETECTION, LIGHT

MAX_SEGMENTS = 24  # lanes on one car's lookahead path
_MAX_MARKS = 4  # per car: its lane, an adjacent lane, and two previous lanes under its rear

ROAD_CAR = build_record_dtype(
    x=float,  # of the car's centre, in metres
    y=float,
    cos=float,  # of the heading
    sin=float,
    speed=f32,  # m/s
    half_length=f32,  # of the front section, whose pose this is; see `vehicle_body`
    half_width=f32,
    rear_m=f32,  # from the centre to the tail
    rear_cos=f32,  # the direction of the rear section; on a rigid vehicle, its own
    rear_sin=f32,
    is_articulated=np.bool_,
    is_isolated=np.bool_,  # no other car, line or foe is near
    acceleration=f32,  # m/s²
    curvature=f32,  # 1/m, positive to the left
    lane=i32,  # an index into the lane table, which includes junction links
    leg=i32,  # first route-table row of the current edge; on a link, of the next edge
    along_m=f32,  # longitudinal position of the centre in `lane`
    offset_m=f32,  # lateral position of the centre, positive to the left
    sin_heading_error=f32,  # relative to the lane's direction
    front_lane=i32,  # the lane and position of the front bumper
    front_m=f32,
    stretched_edge=i32,  # its edge plus 1 if that has a given length, or else 0
    extra_length_m=f32,  # on such an edge, the result of `get_extra_length_m` at its position
    lane_cos=f32,  # and the lane's direction there
    lane_sin=f32,
    standstill_s=f32,  # duration of the current standstill
    queue_head_s=f32,  # the part of `standstill_s` spent at the head of a queue
    yielded_s=f32,  # time spent at a stop line, yielding to foes
    first_segment=i32,  # with `end_segment`, the range of its path in `Occupancy.segments`
    end_segment=i32,
    next_in_cell=i32,  # seat of the next car in the same spatial-hash cell
    blocker_seat=i32,  # the car that prevents it from moving, or NONE
    indicator=np.int8,  # 1 for left, −1 for right
    lane_change_side=np.int8,  # side of a lane change completed in the last step, or 0
    preferred_side=np.int8,  # side to which a lane change would be rewarded, or 0
    outcome=np.int8,  # an `Outcome`
    bypass_side=np.int8,  # the side on which it plans to pass an obstruction, or 0
    obstructed_side=np.int8,  # the side of a lane that it should not enter yet, or 0
    within_lane=np.bool_,  # its whole body is inside `lane`
    off_road=np.bool_,  # a corner is outside the drivable area
    was_off_road=np.bool_,  # at any time in this trip
    needs_reroute=np.bool_,
    has_met_rerouter=np.bool_,  # a rerouter on its current edge has considered it
    has_met_calibrator=np.bool_,  # likewise
    is_surplus=np.bool_,  # a calibrator removes it in the next step
    is_parked=np.bool_,  # it is beside the road, where its actions have no effect
    parking_offset_m=f32,  # how far to the right of its pose a parked car is shown
    collided=np.bool_,
    collider_life=np.int64,  # life id of the car that it collided with
    ran_red=np.bool_,  # in the last step
    left_drivable_area=np.bool_,  # for the first time, in the last step
    previous_lane=i32,
    second_previous_lane=i32,
    # What the driver sees of other cars. Pairs are (right, left).
    leader_life=np.int64,
    perceived_gap_m=f32,  # to that leader
    perceived_speed=f32,  # of that leader
    perceived_acceleration=f32,
    obstruction_m=f32,  # to a vehicle that stops in its lane
    halt_m=f32,  # to the line at which it expects to yield
    detour_m=f32,  # how far left of its path it aims, to pass a standing car
    requester_seat=(i32, 2),  # the nearest car that indicates and that it could let in, or NONE
    requester_gap_m=(f32, 2),
    # Results of `scan_path`. Distances are from the front bumper.
    desired_speed=f32,  # the driver's, on the current lane
    safe_speed=f32,  # the highest from which it can slow for the curves and limits ahead
    stop_m=f32,  # to the nearest line at which it must stop
    yellow_m=f32,  # to a yellow signal that it will pass
    green_m=f32,  # to a signal that lets it go
    signal_m=f32,  # to the start of `signal_link`
    sign_m=f32,  # to a stop sign or a scheduled stop
    scheduled_stop_m=f32,  # to the end of its next stop or waypoint
    signal_link=i32,  # the next link with a signal
    passed_link=i32,  # the last link whose signal it passed
    passed_m=f32,  # value of `driven_m` at the furthest signal line passed
    cleared_link=i32,  # the last link at whose stop sign it stopped
    dead_end=i32,  # the lane in which its path ends before its destination, or NONE
    rerouted_dead_end=i32,  # the last `dead_end` from which rerouting was tried
    served_stop_count=i32,  # of its route's stops, those that it has served or missed
    dwell_s=float,  # at the current scheduled stop; 0 if it is not at one
    planned_speed=f32,  # what its stops allow it, before and after them; 0 if they allow any
    approach_loss_s=f32,  # time lost on the way to `signal_link`
    # The driver and the trip.
    max_speed=f32,
    max_acceleration=f32,
    speed_factor=f32,
    headway_s=f32,  # the desired time gap, which drifts about `mean_headway_s`
    mean_headway_s=f32,
    reaction_s=f32,
    min_gap_m=f32,  # to its leader, at a standstill
    rng_key=np.int64,
    vehicle_class_mask=i32,
    life=np.int64,
    trip=i32,
    action_index=i32,  # row of its next action
    depart_tick=i32,
    depart_lane=i32,
    depart_position_m=f32,
    depart_speed=f32,
    # The last step.
    advanced_m=f32,  # progress along the route
    previous_offset_m=f32,
    lane_change_reward=f32,  # for completing a change to `preferred_side`
    jerk=f32,
    reward=f32,
    shift=i32,  # lane changes that its route now requires, positive to the left
    # Accumulated over the trip.
    idle_s=f32,  # current standstill with a free path ahead
    driven_m=float,
    completed_lanes_m=float,  # the sum of the nominal lengths of the lanes that it has left
    waiting_s=f32,
    waiting_count=i32,
    time_loss_s=f32,
    total_dwell_s=float,
    missed_stop_count=i32,
    parking_count=i32,
    banned_change_count=i32,  # lane changes across a solid line
    moving_s=f32,
    jerk_squared_sum=f32,  # integrated over `moving_s`
    swerving_s=f32,  # time with excessive lateral acceleration
    off_centre_s=f32,
    off_centre_spell_s=f32,  # current interval off centre, or −1 if it belongs to a lane change
    signals_passed=i32,
    red_runs=i32,
    collisions=i32,  # each is counted by only one of its two cars
    reroute_count=i32,
)
ROAD_REPLICA = build_record_dtype(
    rng_key=np.int64,
    draw_count=np.int64,  # random numbers drawn so far
    life_count=np.int64,  # cars inserted so far
    begin_s=float,
    now_s=float,
    id=i32,
    tick=i32,
    last_tick=i32,
    last_departure_tick=i32,  # on a patch
    car_count=i32,  # cars on the road
    patch=i32,
    first_program=i32,
    program_count=i32,
    departure_probability=f32,  # per step, on a patch
    started=np.bool_,  # false until the episode is initialized
    failed=np.bool_,  # a car crashed or left the road in this episode
    over=np.bool_,
)
# One lane of a car's lookahead path; `start_m` is from the car's centre to the lane's start.
# A claimed segment, which the car expects to enter, is linked into its lane's claim list. So is one
# for each junction link that its tail has yet to leave.
SEGMENT = build_record_dtype(
    seat=i32, lane=i32, start_m=f32, next=i32, signal_state=np.int8, claimed=np.bool_
)  # fmt: skip
# A car's centre, projected onto a lane that its body overlaps.
MARK = build_record_dtype(seat=i32, along_m=f32, bin_index=i32, next=i32)
LIST_SIZES = build_record_dtype(segment_count=i32, mark_count=i32)


class NetworkTables(NamedTuple):
    """The static tables of a road network, shared by all replicas."""

    lanes: Array
    points: Array
    zones: Array
    class_limits: Array
    levels: GradeSeparationIndex
    drivable_area: DrivableArea
    signals: SignalTables


class RoadState(NamedTuple):
    """The dynamic state of the world. The first axis of each table is the replica.

    Checkpoints store these tables, and their records' fields, by name.
    """

    replicas: Array
    cars: Array  # shape [replicas, seats]
    seats: Ints  # a permutation whose first `car_count` entries are the occupied seats
    lights: Array  # shape [replicas, lights]
    signal_states: Ints  # the `SignalState` of each link, shape [replicas, lights, links]
    detections: Array  # shape [replicas, lights, detectors]
    parking_counts: Ints  # the cars in each parking area
    edge_slowdowns: Floats  # a moving average of 1 − mean speed / speed limit, for routing
    departure_counts: Ints  # cars inserted from each departure queue


class Occupancy(NamedTuple):
    """Linked lists that index one replica's cars by lane and by position. Empty between steps."""

    sizes: Array
    segments: Array
    marks: Array
    claim_heads: Ints  # per lane, the first segment that claims it
    mark_heads: Ints  # per lane bin, the first mark in it
    cell_heads: Ints  # per spatial-hash bucket, the seat of the first car in it


class ReplicaView(NamedTuple):
    """The arrays that the parts of a step need: the network, one replica, and its occupancy."""

    lanes: Array
    points: Array
    zones: Array
    class_limits: Array
    routes: Array
    stops: Array
    cars: Array
    lights: Array
    signal_states: Ints
    detections: Array
    parking_counts: Ints
    segments: Array
    marks: Array
    claim_heads: Ints
    mark_heads: Ints
    cell_heads: Ints


def build_network_tables(network: Network, max_phase_s: float) -> NetworkTables:
    """Build the static tables of `network`, with each signal phase limited to `max_phase_s`."""
    lanes, points = build_lane_tables(network)
    levels = build_grade_separation_index(network)
    zones = find_conflict_zones(network, lanes, points, levels)
    signals = build_signal_tables(network.programs, max_phase_s)
    class_limits = build_class_limits(network)
    return NetworkTables(
        lanes, points, zones, class_limits, levels, build_drivable_area(network), signals
    )


def create_road_state(
    replica_count: int,
    seat_count: int,
    programs: Array,
    program_count: int,
    parking_area_count: int,
    edge_count: int,
    queue_count: int,
) -> RoadState:
    """Allocate the state of `replica_count` empty replicas.

    Args:
        seat_count: The maximum number of cars in one replica.
        programs: The `PROGRAM` table.
        program_count: The maximum number of traffic lights in one replica.
        queue_count: The number of departure queues.
    """
    light_shape = replica_count, program_count
    return RoadState(
        np.zeros(replica_count, ROAD_REPLICA),
        np.zeros((replica_count, seat_count), ROAD_CAR),
        np.tile(np.arange(seat_count, dtype=i32), (replica_count, 1)),
        np.zeros(light_shape, LIGHT),
        np.zeros((*light_shape, programs["signal_count"].max(initial=0)), np.int8),
        np.zeros((*light_shape, programs["detector_count"].max(initial=0)), DETECTION),
        np.zeros((replica_count, parking_area_count), i32),
        np.zeros((replica_count, edge_count)),
        np.zeros((replica_count, queue_count), i32),
    )


def create_occupancy(lanes: Array, seat_count: int) -> Occupancy:
    """Allocate empty occupancy lists for the lane table `lanes` and up to `seat_count` cars."""
    bin_count = lanes["first_bin"][-1] + int(lanes["length_m"][-1] / BIN_M) + 1
    return Occupancy(
        np.zeros(1, LIST_SIZES),
        np.zeros((seat_count + 1) * (MAX_SEGMENTS + _MAX_MARKS), SEGMENT),
        np.zeros(seat_count * _MAX_MARKS, MARK),
        np.full(len(lanes), NONE, i32),
        np.full(bin_count, NONE, i32),
        np.full(64 << seat_count.bit_length() // 2 + 2, NONE, i32),
    )
