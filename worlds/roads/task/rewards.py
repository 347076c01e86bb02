"""The per-step reward: progress, minus penalties for discomfort, risk and rule violations.

Failures are too rare for a policy to learn safety margins from them, so near misses are penalized
in the step in which they occur.
"""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.parameters import MIN_GAP_M, STEP_S
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.simulation.vehicle_body import get_guide_m
from jostle.worlds.roads.task.observation import (
    ACCELERATION_UNIT,
    CLOSING_UNIT,
    LANE_CHANGE_GAIN,
    LEFT,
    NEAREST,
    RIGHT,
    TIGHTEST,
    TIME_UNIT,
    compute_comfortable_acceleration,
    decode_distance,
)

_PROGRESS_REWARD = 0.25  # per metre
_URBAN_SPEED_M_S = 14.0  # above this desired speed, progress reward per second is constant
_INDICATING_PENALTY = 0.3  # per step, so that a car merges into a queue before its lane ends
_LATERAL_SHAPING = 1.2  # per metre towards the preferred lane; refunded if the car moves back
_REQUIRED_CHANGE_REWARD = 3.0
_USEFUL_CHANGE_REWARD = 1.0
_NEEDLESS_CHANGE_REWARD = -2.0
_RED_LIGHT_PENALTY = 10.0
_OFF_ROAD_PENALTY = 20.0
_BLOCKING_PENALTY = 20.0
_CREEPING_PENALTY = 3.0
_COMFORT_BRAKING_M_S2 = 3.0
# Per step, for each second that a car has stood and indicated. It reaches the cars that could let
# it in only through their neighbourhood reward.
_WAITING_PENALTY = 0.04
_MAX_WAITING_S = 20.0


@jit_inline
def _clip_to_unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@jit_inline
def compute_reward(view: ReplicaView, car: Any, observation: Any) -> float:
    """Return the reward for the car's last step, given the observation that followed it.

    Also updates the car's preferred lane-change side, so it must be called once per step.
    """
    progress = _PROGRESS_REWARD * min(car.advanced_m, car.desired_speed * STEP_S)
    progress *= min(_URBAN_SPEED_M_S / car.desired_speed, 1.0)
    guide_offset_m = car.offset_m + get_guide_m(car) * car.sin_heading_error - car.detour_m
    off_centre = _clip_to_unit(abs(guide_offset_m) - 0.15) * (
        0.2 if car.preferred_side * car.offset_m > 0 else 0.6
    )
    merge_gap_ratio = _compute_merge_gap_ratio(car, observation)
    tailgating = min(max(observation.gap_ratio - 1, 0.0), 1.5) * 1.5
    reward = progress - abs(progress) * (off_centre + tailgating)
    reward -= _WAITING_PENALTY * abs(car.indicator) * min(car.standstill_s, _MAX_WAITING_S)
    reward += (
        _update_lane_change_reward(car, observation)
        - _compute_discomfort_penalty(car, observation)
        - _compute_risk_penalty(car, observation)
    )
    reward -= _compute_right_of_way_penalty(view, car, observation) + 0.4 * _compute_speed_deficit(
        car, observation, merge_gap_ratio
    )
    reward -= (
        _RED_LIGHT_PENALTY * car.ran_red
        + _OFF_ROAD_PENALTY * car.left_drivable_area
        + 0.5 * car.off_road
    )
    return float(reward)


@jit_inline
def _compute_discomfort_penalty(car: Any, observation: Any) -> float:
    """Return the penalty for speeding, hard acceleration in any direction, and jerk."""
    speeding = max(car.speed - min(car.desired_speed, 1.15 * car.safe_speed), 0.0)
    excess_lateral = max(car.speed**2 * abs(car.curvature) - 3.0, 0.0)
    braking = max(-car.acceleration - 1.8, 0.0)
    hurrying = max(car.acceleration - compute_comfortable_acceleration(observation), 0.0)
    jerk = min(car.jerk**2, 100.0)
    penalty = 0.15 * speeding + 0.06 * excess_lateral**2 + 0.03 * braking**2 + 0.5 * hurrying**2
    return float(penalty + 0.003 * jerk)


@jit_inline
def _update_lane_change_reward(car: Any, observation: Any) -> float:
    """Return the lane-change reward for the last step, and update `car.preferred_side`.

    Exploration noise seldom crosses a lane line, so lateral progress also earns a shaping reward.
    """
    reward = -_INDICATING_PENALTY * abs(car.indicator)
    previous_potential = car.preferred_side * car.previous_offset_m
    if car.lane_change_side:
        reward += (
            car.lane_change_reward
            if car.lane_change_side == car.preferred_side
            else _NEEDLESS_CHANGE_REWARD
        )
    car.preferred_side = max(min(car.shift, 1), -1)
    car.lane_change_reward = _REQUIRED_CHANGE_REWARD
    if (
        not car.preferred_side
        and max(observation.side_gain[LEFT], observation.side_gain[RIGHT]) > LANE_CHANGE_GAIN
    ):
        car.preferred_side = (
            1 if observation.side_gain[LEFT] >= observation.side_gain[RIGHT] else -1
        )
        car.lane_change_reward = _USEFUL_CHANGE_REWARD
    return float(
        reward
        if car.lane_change_side
        else reward + _LATERAL_SHAPING * (car.preferred_side * car.offset_m - previous_potential)
    )


@jit_inline
def _compute_risk_penalty(car: Any, observation: Any) -> float:
    """Return the penalty for needing hard braking, for low clearance, and for cutting in."""
    required_braking = max(
        observation.leader_braking, observation.stop_braking, observation.lane_end_braking
    )
    risk = 0.3 * min(max(required_braking * ACCELERATION_UNIT - _COMFORT_BRAKING_M_S2, 0.0), 5.0)
    moving = _clip_to_unit(car.speed / 1.5)
    max_proximity = 0.0
    for sector in range(len(observation.clearance)):
        max_proximity = max(max_proximity, observation.clearance[sector] * (not 3 <= sector <= 5))
    risk += moving * 1.5 * _clip_to_unit((max_proximity - 0.6) / 0.4)
    ahead_m = decode_distance(min(observation.obstacle, observation.leader_gap))
    risk += _CREEPING_PENALTY * _clip_to_unit(car.speed) * _clip_to_unit(1 - ahead_m)

    side = LEFT if car.offset_m > 0 else RIGHT
    braking = (
        max(observation.ahead_braking[side], observation.behind_braking[side]) * ACCELERATION_UNIT
    )
    gap_m = decode_distance(min(observation.ahead_gap[side], observation.behind_gap[side]))
    danger = max(
        _clip_to_unit((braking - 1.5) / 2), _clip_to_unit(1 - gap_m / (0.8 + 0.25 * car.speed))
    )
    return float(risk + moving * 1.5 * danger * _clip_to_unit(abs(car.offset_m) - 0.35))


@jit_inline
def _compute_right_of_way_penalty(view: ReplicaView, car: Any, observation: Any) -> float:
    """Return the penalty for failing to yield, and for blocking a junction."""
    too_close = _clip_to_unit(observation.overlap[TIGHTEST] * TIME_UNIT)
    priority_violation = too_close * _clip_to_unit(2 * observation.wait_braking[TIGHTEST] - 1.25)
    penalty = 1.5 * priority_violation + 1.5 * observation.intrusion
    if observation.exit_space < 0 and observation.junction < 0.02:
        penalty += _BLOCKING_PENALTY * _clip_to_unit(car.advanced_m)
    lane = view.lanes[car.lane]
    queueing = car.speed < 0.5 and decode_distance(observation.leader_gap) < 5
    return float(
        penalty + 0.4 * (queueing and lane.edge == NONE and lane.keep_clear and not lane.may_block)
    )


@jit_inline
def _compute_merge_gap_ratio(car: Any, observation: Any) -> float:
    """Return desired over actual gap to an adjacent car that indicates and could be let in."""
    max_ratio = 0.0
    for side in range(2):
        gap_m = decode_distance(observation.ahead_gap[side])
        if observation.ahead_indicating[side] and gap_m > 1:
            max_ratio = max(max_ratio, (2 * MIN_GAP_M + car.headway_s * car.speed) / gap_m)
    return max_ratio


@jit_inline
def _compute_speed_deficit(car: Any, observation: Any, merge_gap_ratio: float) -> float:
    """Return how far the car is below the speed that the road and traffic allow, from 0 to 1."""
    free_m = min(car.stop_m, decode_distance(observation.obstacle) - 1)
    free_m = min(
        free_m,
        decode_distance(min(observation.wait_line[NEAREST], observation.wait_line[TIGHTEST])),
    )
    if observation.exit_space < 0.1:
        free_m = min(free_m, decode_distance(observation.junction))
    if car.shift:
        free_m = min(free_m, 4 * decode_distance(observation.lane_end) - 25 * abs(car.shift))
    allowed_speed = min(car.safe_speed, (2.5 * max(free_m - 1.5, 0.0)) ** 0.5)
    leader_speed = car.speed - observation.leader_closing * CLOSING_UNIT
    allowed_speed = min(
        allowed_speed,
        (leader_speed**2 + 2 * max(decode_distance(observation.leader_gap), 0.0)) ** 0.5,
    )
    slack = _clip_to_unit(3 * (0.95 - max(observation.gap_ratio, merge_gap_ratio)))
    return slack * _clip_to_unit((allowed_speed - car.speed) / 4)
