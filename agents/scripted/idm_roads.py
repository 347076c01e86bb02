"""The rule-based `follower` of the `roads` world, which uses only its own observation.

It steers by pure pursuit, stops at lines, yields to foes, and changes lane by gap acceptance. It
follows by a linear controller (Helly, 1959), with the Intelligent Driver Model (Treiber, Hennecke
and Helbing, 2000) as a limit at short gaps. Its gains were fitted with `jostle bench manners`.
"""

import math
from typing import Any

import numpy as np

from jostle.agents.population import Population
from jostle.agents.protocol import Agent, Percepts
from jostle.agents.scripted.idm import compute_desired_gap
from jostle.worlds.arrays import Array, Floats
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Status, WorldSpec
from jostle.worlds.roads.simulation.parameters import (
    ACCELERATION_M_S2,
    BRAKING_M_S2,
    FIRM_BRAKING_M_S2,
    MIN_GAP_M,
    compute_aim_distance,
    compute_max_curvature,
)
from jostle.worlds.roads.task.observation import (
    ACCELERATION_UNIT,
    CLOSING_UNIT,
    LANE_CHANGE_GAIN,
    NEAREST,
    OBSERVATION,
    OBSERVATION_SIZE,
    SPEED_UNIT,
    TIGHTEST,
    TIME_UNIT,
    compute_comfortable_acceleration,
    decode_distance,
)

_MAX_ACCELERATION_M_S2 = 2.5
_COMFORT_BRAKING_M_S2 = 2.0
_MAX_YIELD_BRAKING_M_S2 = 2.5
_STOP_MARGIN_M = 0.9
_LANE_CHANGE_M_S = 1.1  # lateral speed
_MAX_LANE_CHANGE_SLOPE = 0.4
_LANE_WIDTH_M = 3.2
_CREEPING_M_S = 3.0

# The linear controller's gains are (value at rest, change per m/s). The driver responds more
# strongly to a leader that pulls away than to one that slows, which makes slow traffic oscillate.
_OPENING_GAINS = (1.13, -0.012)  # 1/s
_CLOSING_GAINS = (0.45, 0.025)
_GAP_GAIN = 0.74  # 1/s², at rest
_GAP_GAIN_HALVING_M_S = 24.0
# The IDM limit uses these parts of the desired gap.
_SAFE_HEADWAY_FRACTION = 0.375
_SAFE_GAP_REDUCTION_M = 0.5
_SAFE_BRAKING_M_S2 = 2.2
_PLANNED_BRAKING_M_S2 = 1.6  # the driver approaches a line or a slow leader at this


class RoadIdmAgent(Agent):
    """An agent that drives with `compute_idm_actions`."""

    @classmethod
    def check_fits(cls, population: Population, spec: WorldSpec) -> None:
        """Raise `InputError` unless `spec` has the observation size of the `roads` world."""
        if spec.observation_size != OBSERVATION_SIZE:
            raise InputError(
                f"the roads follower needs a roads world's {OBSERVATION_SIZE} observation values; "
                f"got observation_size={spec.observation_size}"
            )

    def act(self, percepts: Percepts) -> Array:
        """Return steering and throttle for each row that needs an action."""
        return compute_idm_actions(percepts.observation[percepts.status <= Status.ACTING.value])


@jit_kernel
def compute_idm_actions(observations: Floats) -> Floats:
    """Compute the rule-based driver's action for each observation.

    The driver is stateless, so it also serves as the teacher for imitation.

    Args:
        observations: Shape [rows, OBSERVATION_SIZE].

    Returns:
        Steering and throttle in [−1, 1], shape [rows, 2].
    """
    actions = np.empty((len(observations), 2), np.float32)
    for row in range(len(observations)):
        observation = observations[row].view(OBSERVATION)[0]
        speed = observation.speed * SPEED_UNIT
        change_side = _choose_lane(observation, speed)
        acceleration = _compute_acceleration(observation, speed, change_side)
        throttle = acceleration / (ACCELERATION_M_S2 if acceleration > 0 else BRAKING_M_S2)
        actions[row, 0] = min(max(_compute_steering(observation, speed, change_side), -1.0), 1.0)
        actions[row, 1] = min(max(throttle, -1.0), 1.0)
    return actions


@jit_inline
def _compute_steering(observation: Any, speed: float, change_side: int) -> float:
    """Return pure-pursuit steering, with the aim point shifted towards `change_side`."""
    if not change_side and speed < (8 if observation.in_junction else 4):
        return float(observation.aim[0])
    aim_m = compute_aim_distance(speed, 10 * observation.length)
    max_shift_m = aim_m * min(_LANE_CHANGE_M_S / max(speed, 0.1), _MAX_LANE_CHANGE_SLOPE) + 3 * abs(
        observation.curve_steering
    )
    offset_m = observation.offset + min(
        max(change_side * _LANE_WIDTH_M - observation.offset, -max_shift_m), max_shift_m
    )
    return float(
        observation.aim[0] + 2 * offset_m / (aim_m * (aim_m + 2.4)) / compute_max_curvature(speed)
    )


@jit_inline
def _choose_lane(observation: Any, speed: float) -> int:
    """Return the side to change lane to: 1 for left, −1 for right, or 0 to stay.

    The thresholds fall once a change has started, so that the driver does not oscillate.
    """
    for side in range(2):
        direction = 2 * side - 1
        across_m = direction * observation.offset
        is_required = direction * observation.shift > 0
        has_started = across_m > 0.15 and direction * observation.lateral_speed > 0.1 * min(
            speed, 2.0
        )
        has_started |= across_m > 0.6
        is_faster = (
            observation.side_gain[side] > LANE_CHANGE_GAIN * (0.2 if has_started else 1.0)
            and speed > _CREEPING_M_S
        )
        caution = 0.5 if has_started else 1.0 if is_required else 2.5
        is_desired = (is_required or is_faster) and across_m > -0.55
        if is_desired and (across_m > 1.2 or _has_gap(observation, speed, side, caution)):
            return direction
    return 0


@jit_inline
def _has_gap(observation: Any, speed: float, side: int, caution: float) -> bool:
    """Return whether the gap on `side` is acceptable. `caution` scales the required margins."""
    follower_speed = speed + observation.behind_closing[side] * CLOSING_UNIT
    braking = (
        max(observation.ahead_braking[side], observation.behind_braking[side]) * ACCELERATION_UNIT
    )
    return bool(
        decode_distance(observation.ahead_gap[side]) > caution * (0.8 + 0.25 * speed)
        and decode_distance(observation.behind_gap[side]) > caution * (0.8 + 0.35 * follower_speed)
        and braking < _COMFORT_BRAKING_M_S2 / caution
    )


@jit_inline
def _compute_following_acceleration(
    observation: Any, speed: float, gap: float, closing: float, min_gap_m: float
) -> float:
    """Return the acceleration for following a car, in m/s², without regard to the speed limit.

    `gap` and `closing` are in the observation's encoding.
    """
    gap_m = max(decode_distance(gap), 0.1)
    closing_speed = closing * CLOSING_UNIT
    safe_gap_m = compute_desired_gap(
        speed,
        closing_speed,
        min_gap_m - _SAFE_GAP_REDUCTION_M,
        _SAFE_HEADWAY_FRACTION * observation.headway,
        _MAX_ACCELERATION_M_S2,
        _SAFE_BRAKING_M_S2,
    )
    safe_acceleration = _MAX_ACCELERATION_M_S2 * (1 - (safe_gap_m / gap_m) ** 2)
    surplus_m = gap_m - min_gap_m - observation.headway * speed
    rest_gain, gain_slope = _CLOSING_GAINS if closing_speed > 0 else _OPENING_GAINS
    speed_gain = rest_gain + gain_slope * speed
    gap_gain = _GAP_GAIN / (1 + speed / _GAP_GAIN_HALVING_M_S)
    return float(min(safe_acceleration, gap_gain * surplus_m - speed_gain * closing_speed))


@jit_inline
def _compute_stopping_acceleration(speed: float, distance_m: float) -> float:
    """Return the acceleration that stops the car `_STOP_MARGIN_M` before `distance_m`."""
    distance_m -= _STOP_MARGIN_M
    if distance_m < 0.1:
        return -1.2 - 4 * speed
    required_braking = speed**2 / (2 * max(distance_m - 0.2 * speed, 0.3 * distance_m))
    # The last metres are driven more briskly, or moving up to a stop sign would take too long.
    approach_speed = math.sqrt(2 * _PLANNED_BRAKING_M_S2 * distance_m + min(2.5 * distance_m, 10))
    return max(approach_speed - speed, 0.0) / 0.6 - required_braking


@jit_inline
def _compute_acceleration(observation: Any, speed: float, change_side: int) -> float:
    """Return the lowest acceleration that the safe speed, leaders, lines and foes require."""
    acceleration = max(observation.speed_margin * CLOSING_UNIT / 0.8, -FIRM_BRAKING_M_S2)
    if abs(observation.heading) > 1.5 or abs(observation.offset) > 2:  # far from the lane's line
        acceleration = min(acceleration, (2.5 - speed) / 0.5)
    required_side = int(np.sign(observation.shift))
    pending_side = required_side * (not change_side)

    stop_m = decode_distance(observation.stop_line)
    tolerated_overlap_s = min(decode_distance(observation.standstill) / 40, 0.7)
    for slot in (TIGHTEST, NEAREST):
        if observation.overlap[slot] * TIME_UNIT > tolerated_overlap_s:
            stop_m = min(stop_m, decode_distance(observation.wait_line[slot]))
    return min(
        acceleration,
        compute_comfortable_acceleration(observation),
        _compute_leader_limit(observation, speed, pending_side),
        _compute_adjacent_lane_limit(observation, speed, required_side, change_side),
        _compute_lane_end_limit(observation, speed, pending_side),
        _compute_stopping_acceleration(speed, stop_m),
    )


@jit_inline
def _compute_leader_limit(observation: Any, speed: float, pending_side: int) -> float:
    """Return the acceleration limit for following the leader.

    While a lane change to `pending_side` waits, the gap is longer, to leave room for pulling out.
    """
    min_gap_m = MIN_GAP_M + 3 * abs(pending_side)
    acceleration = _compute_following_acceleration(
        observation, speed, observation.leader_gap, observation.leader_closing, min_gap_m
    )
    required_braking = observation.leader_braking * ACCELERATION_UNIT
    # Do not brake hard for a leader that has cut in but is pulling away, unless it is very near.
    shortfall = max(1 - decode_distance(observation.leader_gap) / (1 + 0.7 * speed), 0.0)
    acceleration = max(acceleration, -1.2 - 2 * required_braking - 4 * shortfall)
    return float(min(acceleration, _plan_braking(required_braking)))


@jit_inline
def _plan_braking(required_braking: float) -> float:
    """Return the acceleration limit under which `required_braking` settles at the planned value."""
    return 2 * _PLANNED_BRAKING_M_S2 - 3 * required_braking


@jit_inline
def _compute_lane_end_limit(observation: Any, speed: float, pending_side: int) -> float:
    """Return the acceleration limit that leaves room for a lane change to `pending_side`."""
    lane_end_m = 4 * decode_distance(observation.lane_end)
    acceleration = (math.sqrt(4 + FIRM_BRAKING_M_S2 * max(lane_end_m, 0.0)) - speed) / 0.5
    if not pending_side:
        return acceleration
    manoeuvre_m = abs(observation.shift) * (6 + 10 * observation.length)
    side = int(pending_side > 0)
    is_just_ahead = observation.behind_gap[side] < 0.1 and observation.ahead_gap[side] > 0.2
    if is_just_ahead and speed < _CREEPING_M_S:
        manoeuvre_m -= 8  # use the last metres to get clear of the car alongside
    stopping_acceleration = _compute_stopping_acceleration(speed, lane_end_m - manoeuvre_m)
    return min(acceleration, max(stopping_acceleration, -FIRM_BRAKING_M_S2))


@jit_inline
def _compute_adjacent_lane_limit(
    observation: Any, speed: float, required_side: int, change_side: int
) -> float:
    """Return the acceleration limit for merging behind an adjacent car, or letting one in.

    Of two cars that must swap lanes, the one behind drops back, even from alongside.
    """
    acceleration = _MAX_ACCELERATION_M_S2
    for side in range(2):
        gap = observation.ahead_gap[side]
        closing = observation.ahead_closing[side]
        following_acceleration = _compute_following_acceleration(
            observation, speed, gap, closing, MIN_GAP_M
        )
        if change_side == 2 * side - 1:
            acceleration = min(acceleration, max(following_acceleration, -FIRM_BRAKING_M_S2))
        elif observation.ahead_indicating[side]:
            required_braking = observation.ahead_braking[side] * ACCELERATION_UNIT
            limit = min(following_acceleration, _plan_braking(required_braking))
            acceleration = min(acceleration, max(limit, -_MAX_YIELD_BRAKING_M_S2))
        elif (
            required_side == 2 * side - 1
            and 4 * decode_distance(observation.lane_end) < 60 + 8 * speed
            and speed > _CREEPING_M_S
        ):
            acceleration = min(acceleration, max(following_acceleration, -1.0))
    return acceleration
