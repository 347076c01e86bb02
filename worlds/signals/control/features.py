"""Describe a signal's candidate phases and its junction, from the detectors' readings."""

import math
from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.signals.control.observation_layout import (
    CANDIDATE_COUNT,
    OBSERVATION_BOUND,
    PROFILE_SIZE,
)
from jostle.worlds.signals.control.tables import ControlState, ControlTables
from jostle.worlds.signals.control.timing import get_first_service, get_first_state, is_locked

_STALL_S = 4  # a lane is stalled if its first vehicle has stood this long at a green light
_QUEUE_SPACING_M = 7.0  # the length of lane that a halted vehicle fills
_BLOCKING_COUNT = 3.0  # this many halted vehicles within 30 m block an exit fully
_MAX_GREEN_TIME_MIN = 2.0  # a longer green is observed as this, so that the input stays in range


@jit_inline
def describe_signal(
    tables: ControlTables,
    state: ControlState,
    replica: int,
    seat: int,
    now_s: int,
    scheduled_phase: int,
) -> None:
    """Select one signal's candidate phases, and write its observation."""
    signal = tables.signals[seat]
    light = state.lights[replica, seat]
    for phase in range(signal.phase_count):
        state.demands[phase] = _sum_demand(tables, state, replica, seat, phase)
    _select_candidates(state, signal, light, scheduled_phase)
    for rank in range(min(CANDIDATE_COUNT, signal.phase_count)):
        phase = light.candidates[rank]
        candidate = state.observations[replica, seat].candidates[rank]
        candidate.is_scheduled = phase == scheduled_phase
        distance = phase - light.phase + signal.phase_count * (phase < light.phase)
        candidate.cycle_position = distance / signal.phase_count
        _describe_approaches(tables, state, replica, seat, phase, candidate)
        _describe_links(tables, state, replica, seat, phase, candidate)
        _describe_changes(tables, state, signal, light.phase, phase, candidate)
    _describe_junction(tables, state, replica, seat, now_s)


@jit_inline
def _compress_count(count: Any) -> Any:
    return min(math.sqrt(max(f32(count), f32(0))), f32(OBSERVATION_BOUND))


@jit_inline
def _compress_arrivals(count: Any) -> Any:
    """Return a value that is linear in a small `count`, so that a fraction stays small."""
    return min(count / math.sqrt(f32(1) + count), f32(OBSERVATION_BOUND))


@jit_inline
def get_demand(reading: Any) -> Any:
    """Return the vehicles that are halted, or that will reach the stop line in a few seconds."""
    return reading.halted + reading.moving_within_35m + reading.moving_35_to_60m


@jit_inline
def _get_discharge(service: Any, current_service: Any, stall_s: int) -> Any:
    """Return the fraction of an approach's vehicles that a phase would let go.

    A stalled lane moves only if the phase gives it more right of way than the current one does.
    """
    if stall_s < _STALL_S:
        return service.served
    is_protected = service.served > 0 and service.permissive < current_service.permissive
    is_relieved = service.served > current_service.served or is_protected
    return service.served if is_relieved else f32(0)


@jit_inline
def _sum_demand(
    tables: ControlTables, state: ControlState, replica: int, seat: int, phase: int
) -> float:
    signal = tables.signals[seat]
    first = get_first_service(signal, phase)
    first_current = get_first_service(signal, state.lights[replica, seat].phase)
    demand = 0.0
    for detector in range(signal.first_approach, signal.end_approach):
        discharge = _get_discharge(
            tables.services[first + detector],
            tables.services[first_current + detector],
            state.stalls_s[replica, detector],
        )
        demand += discharge * get_demand(state.readings[detector])
    return demand


@jit_inline
def _select_candidates(state: ControlState, signal: Any, light: Any, scheduled_phase: int) -> None:
    """List the current phase, and then the others by demand. The scheduled one is always listed."""
    is_scheduled_listed = light.phase == scheduled_phase
    light.candidates[0] = light.phase
    for rank in range(1, CANDIDATE_COUNT):
        state.demands[light.candidates[rank - 1]] = -1
        best_phase = light.phase
        for phase in range(signal.phase_count):
            if state.demands[phase] > state.demands[best_phase]:
                best_phase = phase
        if rank == CANDIDATE_COUNT - 1 and not is_scheduled_listed:
            best_phase = scheduled_phase
        is_scheduled_listed |= best_phase == scheduled_phase
        light.candidates[rank] = best_phase


@jit_inline
def _describe_approaches(
    tables: ControlTables, state: ControlState, replica: int, seat: int, phase: int, candidate: Any
) -> None:
    """Write the fields of `candidate` that are sums over the lanes that `phase` serves."""
    signal = tables.signals[seat]
    first = get_first_service(signal, phase)
    first_current = get_first_service(signal, state.lights[replica, seat].phase)
    halted = longest_queue = saturation = lane_count = moving = speed_sum = f32(0)
    demand = gained = lost = permissive = stalled = relieved = f32(0)
    for detector in range(signal.first_approach, signal.end_approach):
        reading = state.readings[detector]
        service = tables.services[first + detector]
        current_service = tables.services[first_current + detector]
        stall_s = state.stalls_s[replica, detector]
        discharge = _get_discharge(service, current_service, stall_s)
        change = discharge - _get_discharge(current_service, current_service, stall_s)
        lane_demand = get_demand(reading)
        lost += max(-change, f32(0)) * lane_demand
        served = service.served
        if served == 0:
            continue
        demand += discharge * lane_demand
        gained += max(change, f32(0)) * lane_demand
        permissive += service.permissive * lane_demand
        queue = served * reading.halted
        if stall_s >= _STALL_S:
            stalled += queue
            relieved += discharge * reading.halted
        halted += queue
        longest_queue = max(longest_queue, queue)
        saturation = max(saturation, queue / (tables.detectors[detector].length_m + f32(1)))
        moving += served * reading.moving_within_35m
        speed_sum += served * reading.speed_sum
        lane_count += served
    candidate.halted = _compress_count(halted)
    candidate.longest_queue = _compress_count(longest_queue)
    candidate.moving_within_35m = _compress_count(moving)
    candidate.speed = min(f32(0.1) * speed_sum / max(moving, f32(1)), f32(OBSERVATION_BOUND))
    candidate.demand = _compress_count(demand)
    candidate.gained = _compress_count(gained)
    candidate.lost = _compress_count(lost)
    candidate.permissive = _compress_count(permissive)
    candidate.stalled = _compress_count(stalled)
    candidate.relieved = _compress_count(relieved)
    candidate.lane_count = _compress_count(lane_count)
    candidate.saturation = min(saturation * _QUEUE_SPACING_M, 1)


@jit_inline
def _describe_links(
    tables: ControlTables, state: ControlState, replica: int, seat: int, phase: int, candidate: Any
) -> None:
    """Write the fields of `candidate` that depend on its green links. `demand` must be set."""
    signal = tables.signals[seat]
    first_state = get_first_state(signal, phase, phase)
    exit_blocked = exit_halted = f32(0)
    red_wait_s = 0
    for index in range(signal.first_link, signal.end_link):
        if tables.states[first_state + index] == SignalState.RED.value:
            continue
        link = tables.links[index]
        link_demand = link.share * get_demand(state.readings[link.approach])
        exit_reading = state.readings[link.exit]
        blockage = min(exit_reading.halted_within_30m / f32(_BLOCKING_COUNT), f32(1))
        exit_blocked += link_demand * blockage
        # A queue on the exit cancels at most the link's own demand.
        exit_halted += min(link.share * exit_reading.halted, link_demand)
        red_wait_s = max(red_wait_s, state.red_waits_s[replica, index])
    candidate.exit_blocked = _compress_count(exit_blocked)
    candidate.pressure = _compress_count(candidate.demand**2 - exit_halted)
    candidate.red_wait = min(red_wait_s / 60, OBSERVATION_BOUND)


@jit_inline
def _describe_changes(
    tables: ControlTables,
    state: ControlState,
    signal: Any,
    current_phase: int,
    phase: int,
    candidate: Any,
) -> None:
    """Write the fields of `candidate` that depend on the links whose state `phase` would change."""
    first_state = get_first_state(signal, phase, phase)
    first_current = get_first_state(signal, current_phase, current_phase)
    for column in range(PROFILE_SIZE):
        candidate.started[column] = candidate.stopped[column] = 0
    protected = halted_inside = f32(0)
    for index in range(signal.first_link, signal.end_link):
        new_state = tables.states[first_state + index]
        old_state = tables.states[first_current + index]
        link_reading = state.link_readings[index]
        reading = state.readings[tables.links[index].approach]
        share = link_reading.share
        if new_state == SignalState.GREEN.value:
            halted_inside += link_reading.halted
            protected += (old_state < SignalState.YELLOW.value) * share * get_demand(reading)
        is_red = new_state == SignalState.RED.value
        if phase == current_phase or is_red != (old_state == SignalState.RED.value):
            profile = candidate.stopped if is_red else candidate.started
            for column in range(PROFILE_SIZE):
                profile[column] += share * reading.profile[column]
    for column in range(PROFILE_SIZE):
        candidate.started[column] = _compress_arrivals(candidate.started[column])
        candidate.stopped[column] = _compress_arrivals(candidate.stopped[column])
    candidate.protected = _compress_count(protected)
    candidate.halted_inside = _compress_count(halted_inside)


@jit_inline
def _describe_junction(
    tables: ControlTables, state: ControlState, replica: int, seat: int, now_s: int
) -> None:
    signal = tables.signals[seat]
    light = state.lights[replica, seat]
    halted = moving = halted_inside = exit_halted = f32(0)
    for index in range(signal.first_link, signal.end_link):
        link = tables.links[index]
        reading = state.readings[link.approach]
        halted += link.share * reading.halted
        moving += link.share * (get_demand(reading) - reading.halted + reading.moving_beyond_60m)
        halted_inside += state.link_readings[index].halted
        exit_halted += link.share * state.readings[link.exit].halted
    junction = state.observations[replica, seat].junction
    junction.green_time = min((now_s - light.green_start_s) / 60, _MAX_GREEN_TIME_MIN)
    choice_count = 1 if is_locked(tables, light, now_s) else signal.phase_count
    for action in range(CANDIDATE_COUNT):
        junction.action_mask[action] = action < choice_count
    junction.halted = _compress_count(halted)
    junction.moving = _compress_count(moving)
    junction.halted_inside = _compress_count(halted_inside)
    junction.exit_halted = _compress_count(exit_halted)
