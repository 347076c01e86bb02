"""Decide which of two cars passes a conflict zone first, and with what time margin."""

import math
from typing import Any, NamedTuple

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.lane_geometry import get_stop_line_m
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.lookahead import NO_SIGNAL
from jostle.worlds.roads.simulation.parameters import FIRM_BRAKING_M_S2
from jostle.worlds.roads.simulation.vehicle_body import get_length_m
from jostle.worlds.roads.task.observation import SAFE_MARGIN_S

_START_ACCELERATION_M_S2 = 2.1  # assumed when predicting arrival times, if the vehicle can
_HESITATION_S = 2.5  # a foe that has stood for longer is assumed to be waiting for something else
AT_LINE_M = 5.0
MAX_YIELD_S = 25.0  # a car that has yielded at its line for this long gains priority
_TURN_S = 15.0  # for this long. It then yields again, so that others get a turn
# That priority applies only if both cars are slower than these: at first, and once a car is overdue
# by `_LATER_TURN_S`.
_PRIORITY_OVERRIDE_M_S = (8.0, 17.0)
_LATER_TURN_S = 60.0

# The margins that a driver wants between two cars' passages of a zone, which is wider than a car.
# They were fitted to the capacities in the Highway Capacity Manual, for each kind of conflict.
CROSSING, ONCOMING, MERGING = range(3)
_AHEAD_MARGINS_S = (1.5, 0.0, 0.8)  # to go before a foe
_STOP_SIGN_MARGINS_S = (1.9, 3.4, 0.15)  # added to that at a stop sign
_BEHIND_MARGINS_S = (0.0, 0.0, -0.1)  # to go after a foe
_URBAN_SPEED_M_S = 14.0
_FAST_MARGIN_S_PER_M_S = 0.08  # added to all, for the speed above that
_MERGE_MARGIN_S_PER_M_S = 0.2  # for the speed that a foe must lose behind a car that merges
_MERGE_CLEARANCE_M = 1.5  # behind a foe

# Phases of an approach. The car in the later phase goes first.
BEFORE_LINE, PAST_LINE, UNSTOPPABLE, INSIDE = range(4)


class Approach(NamedTuple):
    """One car's progress towards a conflict zone. Distances are from its current position."""

    enter_m: float  # until its front enters the zone
    leave_m: float  # until its rear leaves the zone
    wait_m: float  # to the position at which it would wait
    overrun_m: float  # by which firm braking would overrun its stop line
    phase: int
    overdue_s: float  # time spent yielding beyond `MAX_YIELD_S`
    speed: float


_Party = tuple[Any, Any, Approach]  # a car, its lane through the zone, and its approach


@jit_inline
def compute_approach(
    car: Any, lane: Any, start_m: float, enter_m: float, leave_m: float
) -> Approach:
    """Return the approach of `car` to the zone from `enter_m` to `leave_m` on `lane`.

    `start_m` is the distance from the car's centre to the start of `lane`.
    """
    line_m = enter_m
    if lane.edge == NONE:
        line_m = (
            lane.internal_stop_line_m
            if 0 < lane.internal_stop_line_m <= enter_m
            else get_stop_line_m(lane, car.vehicle_class_mask)
        )
    front_m = start_m - car.half_length
    stopping_m = car.speed**2 / (2 * FIRM_BRAKING_M_S2)
    to_zone_m = front_m + enter_m
    to_line_m = front_m + line_m
    phase = BEFORE_LINE
    if to_zone_m < -0.1:
        phase = INSIDE
    elif stopping_m > to_zone_m + 0.2:
        phase = UNSTOPPABLE
    elif stopping_m > to_line_m + 0.2:
        phase = PAST_LINE
    wait_m = to_line_m if phase == BEFORE_LINE else to_zone_m
    clear_m = start_m + leave_m + car.rear_m
    has_turn = wait_m < AT_LINE_M and car.yielded_s % (MAX_YIELD_S + _TURN_S) > MAX_YIELD_S
    overdue_s = (car.yielded_s - MAX_YIELD_S) * has_turn
    return Approach(to_zone_m, clear_m, wait_m, stopping_m - to_line_m, phase, overdue_s, car.speed)


@jit_inline
def _get_start_acceleration(car: Any) -> float:
    return float(min(_START_ACCELERATION_M_S2, car.max_acceleration))


@jit_inline
def _estimate_travel_time(car: Any, distance_m: float, speed: float, target_speed: float) -> float:
    """Return the seconds to cover `distance_m`, accelerating to `target_speed` if slower."""
    if distance_m <= 0:
        return 0.0
    target_speed = max(target_speed, speed)
    acceleration = _get_start_acceleration(car)
    acceleration_s = (target_speed - speed) / acceleration
    acceleration_m = acceleration_s * (target_speed + speed) / 2
    if distance_m < acceleration_m:
        return (math.sqrt(speed**2 + 2 * acceleration * distance_m) - speed) / acceleration
    return acceleration_s + (distance_m - acceleration_m) / target_speed


@jit_inline
def get_priority(zone: Any, segment: Any, claim: Any) -> int:
    """Return 1 if the car on `segment` has priority, −1 if the car on `claim` has, or 0.

    Differing signal states decide first, and then the junction's right-of-way rules.
    """
    if (
        segment.signal_state != claim.signal_state
        and segment.signal_state != NO_SIGNAL
        and claim.signal_state != NO_SIGNAL
    ):
        return 1 if segment.signal_state > claim.signal_state else -1
    return 1 if zone.priority > 0 else -1 if zone.priority < 0 else 0


@jit_inline
def has_foe_precedence(
    zone: Any,
    segment: Any,
    claim: Any,
    ego_approach: Approach,
    foe_approach: Approach,
    lead_m: float,
) -> bool:
    """Return whether the foe goes first: by phase, yield timeout, priority, then position.

    `lead_m` is how much nearer the foe is to the point where the two lanes come closest.
    """
    if ego_approach.phase != foe_approach.phase:
        return foe_approach.phase > ego_approach.phase
    if ego_approach.phase == PAST_LINE:
        return foe_approach.overrun_m > ego_approach.overrun_m
    is_later_turn = max(ego_approach.overdue_s, foe_approach.overdue_s) > _LATER_TURN_S
    can_override = (
        ego_approach.phase == BEFORE_LINE
        and max(ego_approach.speed, foe_approach.speed) < _PRIORITY_OVERRIDE_M_S[int(is_later_turn)]
    )
    if can_override and ego_approach.overdue_s != foe_approach.overdue_s:
        return foe_approach.overdue_s > ego_approach.overdue_s
    priority = get_priority(zone, segment, claim)
    if ego_approach.phase == BEFORE_LINE and priority != 0:
        return priority < 0
    return lead_m > 0 or (lead_m == 0 and claim.seat < segment.seat)


@jit_inline
def compute_time_margin(ego_party: _Party, foe_party: _Party, kind: int) -> float:
    """Return the time margin between two cars' passages of a zone, in seconds.

    `ego_party` is the car that must yield. The result is offset so that it is `SAFE_MARGIN_S` for
    the smallest margin that its driver accepts.
    """
    car, lane, ego_approach = ego_party
    foe, foe_lane, foe_approach = foe_party
    ego_leave_m = ego_approach.leave_m
    foe_leave_m = foe_approach.leave_m
    if kind == MERGING:  # a merging car need only join the stream, not clear the zone
        ego_leave_m = min(ego_leave_m, ego_approach.enter_m + get_length_m(car))
        foe_leave_m = min(
            foe_leave_m, foe_approach.enter_m + get_length_m(foe) + _MERGE_CLEARANCE_M
        )
    foe_enter_s = _estimate_travel_time(
        foe, foe_approach.enter_m, foe.speed, foe_lane.free_flow_speed
    )
    if foe_approach.phase != INSIDE and not foe_approach.overdue_s:
        foe_enter_s += 3 * max(foe.standstill_s - _HESITATION_S, 0.0)
    # A car above the lane's free-flow speed will slow down on the way.
    ego_speed = min(car.speed, (car.speed + lane.free_flow_speed) / 2)
    ego_leave_s = _estimate_travel_time(car, ego_leave_m, ego_speed, lane.free_flow_speed)
    if kind == MERGING:
        merge_speed = min(
            ego_speed + _get_start_acceleration(car) * ego_leave_s,
            max(lane.free_flow_speed, ego_speed),
        )
        ego_leave_s += (
            max(min(foe.speed, foe_lane.free_flow_speed) - merge_speed, 0.0)
            * _MERGE_MARGIN_S_PER_M_S
        )
    foe_leave_s = foe_leave_m / max(min(foe.speed, (foe.speed + foe_lane.free_flow_speed) / 2), 0.5)
    ego_enter_s = _estimate_travel_time(car, ego_approach.enter_m, car.speed, lane.speed_limit)
    ahead_s = foe_enter_s - ego_leave_s - _AHEAD_MARGINS_S[kind]
    ahead_s -= _STOP_SIGN_MARGINS_S[kind] * lane.has_stop_sign
    behind_s = ego_enter_s - foe_leave_s - _BEHIND_MARGINS_S[kind]
    excess_speed = max(foe.speed, car.speed, _URBAN_SPEED_M_S) - _URBAN_SPEED_M_S
    return float(SAFE_MARGIN_S + max(ahead_s, behind_s) - _FAST_MARGIN_S_PER_M_S * excess_speed)
