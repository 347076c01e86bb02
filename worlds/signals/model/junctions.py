"""Right of way at junctions: signals, gap acceptance, vehicles in the way, and keeping clear."""

import math
from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.signals.model.car_following import (
    HALTING_SPEED_M_S,
    compute_braking_distance,
    compute_follow_speed,
    compute_stop_speed,
    get_rear_m,
)
from jostle.worlds.signals.model.tables import UNLIMITED, Traffic

# These three are SUMO's defaults.
_STOP_LINE_GAP_M = f32(1.0)
_VISIBILITY_M = f32(4.5)  # a yielding driver sees its foes from this far before the yield line
_TIME_TO_IMPATIENCE_S = 180.0

_FOE_MARGIN_S = 1.0  # between the times at which two vehicles use a junction
_CONFLICT_RADIUS_M = f32(1.6)  # half the length of a conflict area
_MERGE_LENGTH_M = f32(6)  # two links that merge overlap for this long
_BLOCKER_TIMEOUT_S = 60  # crossing traffic finds a way around a vehicle that stands this long
_SLOTS_PER_S = 2  # of a reservation mask
_SLOT_COUNT = 30
_MAX_CLEARANCE_LANES = 6  # how far the search for space beyond a junction goes


@jit_inline
def _compute_travel_time_s(vehicle: Any, distance_m: Any, max_speed: Any) -> Any:
    """Return the time in which `vehicle` covers `distance_m`, accelerating to `max_speed`."""
    speed = vehicle.speed
    end_speed = math.sqrt(speed * speed + f32(2) * vehicle.acceleration * distance_m)
    if speed >= max_speed:
        return f32(2) * distance_m / (speed + max_speed)
    end_speed = min(end_speed, max_speed)
    accelerating_s = (end_speed - speed) / vehicle.acceleration
    return (
        accelerating_s + (distance_m - accelerating_s * (speed + end_speed) * f32(0.5)) / max_speed
    )


@jit_inline
def _build_mask(start_s: Any, end_s: Any) -> int:
    first_slot = min(int(max(start_s, 0) * _SLOTS_PER_S), _SLOT_COUNT)
    end_slot = min(int(max(end_s, 0) * _SLOTS_PER_S) + 1, _SLOT_COUNT)
    return (1 << end_slot) - (1 << first_slot)


@jit_inline
def _get_crossing_times_s(vehicle: Any, link: Any, start_m: Any) -> tuple[Any, Any]:
    """Return when `vehicle` would pass the yield line of `link`, and when it would have left."""
    speed = link.speed_limit * vehicle.speed_factor
    return (
        _compute_travel_time_s(vehicle, max(start_m + link.yield_line_m, f32(0)), speed),
        _compute_travel_time_s(vehicle, start_m + link.length_m + vehicle.length_m, speed),
    )


@jit_inline
def reserve_link(traffic: Traffic, vehicle: Any, link: int, start_m: Any, now_s: int) -> None:
    """Announce when `vehicle` will occupy `link`, which starts `start_m` ahead of it."""
    state = traffic.lane_states[link]
    if state.reserved_s != now_s:
        state.previous_reservations = state.reservations * (state.reserved_s == now_s - 1)
        state.reservations = 0
        state.reserved_s = now_s
    enter_s, leave_s = _get_crossing_times_s(vehicle, traffic.lanes[link], start_m)
    state.reservations |= _build_mask(enter_s, leave_s)


@jit_inline
def _get_reservations(state: Any, now_s: int) -> int:
    """Return the reservations of the previous step, as a mask that starts at `now_s`."""
    if state.reserved_s == now_s:
        return state.previous_reservations >> _SLOTS_PER_S  # type: ignore[no-any-return]
    return (state.reservations >> _SLOTS_PER_S) * (state.reserved_s == now_s - 1)  # type: ignore[no-any-return]


@jit_inline
def _is_gap_too_short(traffic: Traffic, vehicle: Any, link: Any, start_m: Any, now_s: int) -> bool:
    """Return whether a foe with priority will use the junction at the same time as `vehicle`."""
    enter_s, leave_s = _get_crossing_times_s(vehicle, link, start_m)
    # An impatient driver expects distant foes to brake.
    leave_s -= (leave_s - enter_s) * min(vehicle.standing_s / _TIME_TO_IMPATIENCE_S, 1)
    mask = _build_mask(enter_s, leave_s + _FOE_MARGIN_S)
    for index in range(link.first_foe, link.end_foe):
        foe = traffic.foes[index]
        if foe.has_priority and _get_reservations(traffic.lane_states[foe.link], now_s) & mask:
            return True
    return False


@jit_inline
def _is_exit_full(traffic: Traffic, vehicle: Any, link: int, row: int) -> bool:
    """Return whether a queue would leave `vehicle` standing on `link`, which leads to `row`."""
    space_m = -vehicle.length_m - vehicle.min_gap_m
    slot = vehicle.leader
    if slot != NONE:
        space_m -= traffic.vehicles[slot].length_m + vehicle.min_gap_m
    lane = link
    for _ in range(_MAX_CLEARANCE_LANES):
        is_link = traffic.lanes[lane].edge == NONE
        slot = traffic.lane_states[lane].last_vehicle
        while slot != NONE:
            other = traffic.vehicles[slot]
            if not is_link and space_m + get_rear_m(other) > 3 * other.length_m:
                return False
            if other.speed < HALTING_SPEED_M_S and not is_link:
                return space_m + get_rear_m(other) < 0  # type: ignore[no-any-return]
            space_m -= other.length_m + other.min_gap_m
            slot = other.leader
        if is_link:
            lane = traffic.routes[row].lane
            continue
        space_m += traffic.lanes[lane].length_m
        lane = traffic.routes[row].link
        if space_m >= 0 or lane == NONE:
            return False
        if traffic.lane_states[lane].signal_state == SignalState.RED.value:
            # Its own signal might never show both links green together, and another signal might
            # stay red until it detects this vehicle.
            is_other_signal = traffic.lanes[lane].program != traffic.lanes[link].program
            return bool(is_other_signal and vehicle.standing_s < _BLOCKER_TIMEOUT_S)
        row = traffic.routes[row].next_row
    return False


@jit_inline
def find_stop_distance(
    traffic: Traffic, vehicle: Any, link_index: int, row: int, start_m: Any, now_s: int
) -> Any:
    """Return the distance within which `vehicle` must stop for a link, or `UNLIMITED`.

    Args:
        row: The route row of the lane after the link.
        start_m: The distance to the link's start, which is negative once the vehicle is on it.
    """
    link = traffic.lanes[link_index]
    state = traffic.lane_states[link_index].signal_state
    braking_m = compute_braking_distance(vehicle.speed)
    if vehicle.lane != link_index:
        can_stop = braking_m <= start_m
        if state == SignalState.RED.value or (state == SignalState.YELLOW.value and can_stop):
            return max(start_m - _STOP_LINE_GAP_M, min(braking_m, start_m))
        if state == SignalState.STOP_THEN_GO.value and start_m > _STOP_LINE_GAP_M:
            return start_m
        is_near = start_m < braking_m + f32(3) * (vehicle.speed + vehicle.acceleration)
        keeps_clear = can_stop and is_near and link.end_foe > link.first_foe
        if keeps_clear and _is_exit_full(traffic, vehicle, link_index, row):
            return max(start_m - _STOP_LINE_GAP_M, braking_m)
    yield_m = start_m + link.yield_line_m
    has_priority = state == SignalState.GREEN.value or state == SignalState.RED.value
    if has_priority or yield_m < braking_m or (state == SignalState.YELLOW.value and start_m > 0):
        return f32(UNLIMITED)
    if yield_m > _VISIBILITY_M or _is_gap_too_short(traffic, vehicle, link, start_m, now_s):
        return max(yield_m - f32(0.1), f32(0))
    return f32(UNLIMITED)


@jit_inline
def compute_foe_speed(traffic: Traffic, slot: int, link_index: int, start_m: Any) -> Any:
    """Return the safe speed of a vehicle, given those that entered the junction before it.

    Args:
        start_m: The distance to the start of its link, which is negative once it is on it.
    """
    vehicle = traffic.vehicles[slot]
    link = traffic.lanes[link_index]
    is_committed = vehicle.lane == link_index and vehicle.position_m > link.yield_line_m
    safe_speed = f32(UNLIMITED)
    for index in range(link.first_foe, link.end_foe):
        foe = traffic.foes[index]
        other_slot = traffic.lane_states[foe.link].first_vehicle
        while other_slot != NONE:
            other = traffic.vehicles[other_slot]
            foe_link = traffic.lanes[foe.link]
            if other.position_m <= foe_link.yield_line_m:
                break
            is_first = not is_committed or (other.commit_s, other_slot) < (vehicle.commit_s, slot)
            other_slot = other.follower
            conflict_m = start_m + foe.conflict_m - _CONFLICT_RADIUS_M
            if foe.is_merging:
                lead_m = start_m + link.length_m - (foe_link.length_m - other.position_m)
                is_at_merge = foe_link.length_m - other.position_m < _MERGE_LENGTH_M
                if lead_m > 0 and (is_first or is_at_merge):
                    speed = compute_follow_speed(vehicle, lead_m - other.length_m, other.speed)
                    waiting_speed = compute_stop_speed(start_m + link.yield_line_m)
                    safe_speed = min(safe_speed, max(speed, waiting_speed))
            elif is_first and conflict_m > 0 and other.standing_s < _BLOCKER_TIMEOUT_S:
                remaining_m = foe.foe_conflict_m + _CONFLICT_RADIUS_M - get_rear_m(other)
                if remaining_m > 0:
                    gap_m = conflict_m - vehicle.min_gap_m
                    passing_speed = gap_m * other.speed / max(remaining_m, other.speed)
                    safe_speed = min(safe_speed, max(compute_stop_speed(gap_m), passing_speed))
    return safe_speed
