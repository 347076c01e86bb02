"""The layout and encoding of a car's observation, which is the same on every network.

Values are of order 1. A distance d is encoded as d / (|d| + 10 m), so 1 means that no object is
present. Speeds are in units of 10 m/s, and accelerations of 4 m/s². Left is positive, and a pair of
sides is ordered (right, left). On a left-hand network the observation is mirrored.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Floats, build_record_dtype
from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.simulation.parameters import ACCELERATION_M_S2, FAR_M

SPEED_UNIT = 10.0
CLOSING_UNIT = 5.0
ACCELERATION_UNIT = 4.0
TIME_UNIT = 4.0
OBSERVATION_BOUND = 6.0  # every value is clipped to ± this
RIGHT = 0
LEFT = 1
TIGHTEST = 0  # conflict slot: of the foes that go first, the one with the smallest time margin
NEAREST = 1  # of the foes that go first within `SAFE_MARGIN_S`, the one to wait for soonest
YIELDING = 2  # of the foes that go after the ego, the one with the smallest time margin
CONFLICT_SLOT_COUNT = 3
SAFE_MARGIN_S = 1.5  # a driver accepts a gap whose time margin is at least this
LANE_CHANGE_GAIN = 0.4  # the `side_gain` above which a lane change is worthwhile
SECTOR_COUNT = 8
_DISTANCE_SCALE_M = 10.0

OBSERVATION = build_record_dtype(
    speed=f32,
    acceleration=f32,
    steering=f32,  # the current curvature, as a fraction of `compute_max_curvature`
    offset=f32,  # metres from the lane's centre
    lateral_speed=f32,  # m/s across the lane
    heading=f32,  # 3 × the sine of the angle to the lane
    spare_width=f32,  # metres on each side of a centred car
    length=f32,  # of the front section, in units of 10 m
    desired_speed=f32,  # this driver's, on this lane
    headway=f32,  # this driver's, in seconds
    standstill=f32,  # seconds, up to 30, encoded like a distance
    in_junction=f32,
    aim=(f32, 3),  # pure-pursuit steering, at 1, 2 and 3 × `compute_aim_distance`, with any detour
    curve_steering=f32,  # the steering that follows the lane's curvature
    safe_speed=f32,  # for the curves and speed limits ahead
    speed_margin=f32,  # `safe_speed` minus speed, in units of 5 m/s
    shift=f32,  # lane changes that the route, or a vehicle stopped ahead, now requires
    lane_end=f32,  # a quarter of the distance that it can drive without changing lane
    lane_end_braking=f32,  # each `*_braking` is the deceleration needed to stop before the object
    stop_line=f32,  # the next signal, sign, scheduled stop, obstacle or blocked junction
    stop_braking=f32,
    yellow_line=f32,  # a yellow signal that it is too close to stop for, and can pass before red
    green_line=f32,
    junction=f32,  # the stop line of the next link that conflicts with another
    gives_way=f32,  # whether it must yield there
    exit_space=f32,  # left for it beyond that junction, once the cars ahead have joined the queue
    leader_gap=f32,  # this, `leader_closing` and `leader_acceleration` lag by the reaction time
    leader_closing=f32,  # in units of 5 m/s
    leader_acceleration=f32,
    leader_braking=f32,
    gap_ratio=f32,  # the desired gap over the actual gap
    obstacle=f32,  # how far it can follow its path before touching a slow car
    obstacle_braking=f32,
    side_open=(f32, 2),  # whether an adjacent lane exists, and this vehicle may change to it
    side_lane_end=(f32, 2),
    side_gain=(f32, 2),  # speed advantage of that lane if it suits the route, in units of 5 m/s
    # `ahead_*` and `behind_*` describe the nearest cars in the adjacent lanes. Unless the ego is
    # heading there, `ahead_*` instead describes any car that indicates and that it could let in.
    ahead_gap=(f32, 2),
    ahead_closing=(f32, 2),
    ahead_braking=(f32, 2),
    ahead_indicating=(f32, 2),  # that car asks the ego to let it in, or to swap lanes with it
    behind_gap=(f32, 2),
    behind_closing=(f32, 2),
    behind_braking=(f32, 2),  # needed by that car if the ego changed lane
    wait_line=(f32, CONFLICT_SLOT_COUNT),  # where the ego would wait for the foe
    wait_braking=(f32, CONFLICT_SLOT_COUNT),
    zone=(f32, CONFLICT_SLOT_COUNT),  # from the ego to the conflict zone
    foe_zone=(f32, CONFLICT_SLOT_COUNT),  # from the foe to the conflict zone
    foe_speed=(f32, CONFLICT_SLOT_COUNT),
    foe_cos=(f32, CONFLICT_SLOT_COUNT),  # of the angle between the two lanes
    overlap=(f32, CONFLICT_SLOT_COUNT),  # `SAFE_MARGIN_S` minus the time margin, in units of 4 s
    intrusion=f32,  # from 0 to 1: how much it obstructs a foe that has priority
    clearance=(f32, SECTOR_COUNT),  # 1 / (1 + gap in metres), anticlockwise from straight ahead
)
OBSERVATION_SIZE = OBSERVATION.itemsize // np.dtype(f32).itemsize

# The (centre, spread) by which a policy normalizes each field. An absent object maps to 0.
_SCALES = {
    (1.0, 0.5): "lane_end stop_line yellow_line green_line junction exit_space leader_gap obstacle "
    "ahead_gap behind_gap wait_line zone foe_zone",
    (0.0, 0.35): "steering aim curve_steering heading acceleration leader_acceleration clearance "
    "side_gain",
    (1.0, 0.8): "speed desired_speed safe_speed",
    (1.3, 0.6): "headway",
    (0.6, 0.4): "length spare_width",
    (-SAFE_MARGIN_S / TIME_UNIT, 0.4): "overlap",
}


def get_input_scales() -> tuple[Floats, Floats]:
    """Return the centre and spread that normalize observations, each [OBSERVATION_SIZE]."""
    scales = np.array([[0.0], [0.7]], f32).repeat(OBSERVATION_SIZE, axis=1)
    for centre_and_spread, names in _SCALES.items():
        for name in names.split():
            scales.view(OBSERVATION)[name].T[...] = centre_and_spread
    return scales[0], scales[1]


@jit_inline
def encode_distance(distance_m: float) -> float:
    """Map a distance in metres into (−1, 1]. `FAR_M` and beyond map to 1."""
    return 1.0 if distance_m >= FAR_M else distance_m / (abs(distance_m) + _DISTANCE_SCALE_M)


@jit_inline
def decode_distance(value: float) -> float:
    """Invert `encode_distance`, returning metres."""
    return _DISTANCE_SCALE_M * value / max(1 - abs(value), _DISTANCE_SCALE_M / FAR_M)


@jit_inline
def compute_comfortable_acceleration(observation: Any) -> float:
    """Return the most that drivers like to accelerate, in m/s².

    It falls with speed, as in recordings of real traffic, unless they must clear a conflict zone.
    """
    if observation.gives_way or observation.zone[YIELDING] < 1:
        return ACCELERATION_M_S2
    speed = observation.speed * SPEED_UNIT
    starting = ACCELERATION_M_S2 - 0.162 * speed
    return float(max(starting, min(1.53, 2.45 - 0.065 * speed), 0.7))
