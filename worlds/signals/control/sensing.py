"""Read the detectors, and build each signal's observation from their readings."""

import math
from typing import Any

from numpy import float32 as f32

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.signals.control.detector_placement import APPROACH_RANGE_M, EXIT_RANGE_M
from jostle.worlds.signals.control.features import describe_signal, get_demand
from jostle.worlds.signals.control.observation_layout import (
    PROFILE_FLOW,
    PROFILE_HALTED,
    PROFILE_MOVING,
    PROFILE_SIZE,
    PROFILE_UPSTREAM,
)
from jostle.worlds.signals.control.tables import DECISION_S, ControlState, ControlTables
from jostle.worlds.signals.control.timing import (
    get_first_state,
    get_scheduled_phase,
    update_timers,
)

_HALTING_SPEED_M_S = 0.5
_STOP_LINE_RANGE_M = 7.0
_LAST_BIN_POSITION = 4.999  # in the six bins of moving vehicles; the last also takes later ones
_FLOW_MEMORY_S = 400.0  # the time constant with which a crossing is forgotten
# The measured flows start from this many vehicles at the assumed shares, in this much time.
_PRIOR_COUNT = f32(3)
_PRIOR_DURATION_S = 30.0


@jit_inline
def clear_readings(state: ControlState, replica: int) -> None:
    """Prepare to sense the vehicles of one replica."""
    for detector in range(len(state.readings)):
        reading = state.readings[detector]
        reading.halted = reading.halted_within_30m = reading.halted_at_stop_line = 0
        reading.moving_within_35m = reading.moving_35_to_60m = reading.moving_beyond_60m = 0
        reading.speed_sum = 0
        for column in range(PROFILE_SIZE):
            reading.profile[column] = 0
    for link in range(len(state.link_readings)):
        state.link_readings[link].halted = state.link_readings[link].crossed = 0
    for seat in range(state.losses_s.shape[1]):
        state.losses_s[replica, seat] = 0


@jit_inline
def add_time_loss(
    tables: ControlTables, state: ControlState, replica: int, lane: int, loss_rate: float
) -> None:
    """Charge the owner of `lane` for one step, at `loss_rate` seconds lost in each second."""
    owner = tables.lanes[lane].owner
    if owner != NONE:
        state.losses_s[replica, owner] += DECISION_S * loss_rate


@jit_inline
def sense_vehicle(
    tables: ControlTables, state: ControlState, lane: int, position_m: float, speed: float
) -> None:
    """Add a vehicle, whose front is at `position_m` on `lane`, to the detectors that cover it."""
    link = tables.lanes[lane].link
    if link != NONE:
        state.link_readings[link].halted += speed < _HALTING_SPEED_M_S
        state.link_readings[link].crossed += DECISION_S * speed / tables.links[link].length_m
    for index in range(tables.lanes[lane].first_coverage, tables.lanes[lane].end_coverage):
        coverage = tables.coverage[index]
        distance_m = coverage.offset_m + coverage.direction * position_m
        if distance_m > (APPROACH_RANGE_M if coverage.direction < 0 else EXIT_RANGE_M):
            continue
        reading = state.readings[coverage.detector]
        weight = coverage.weight
        if speed < _HALTING_SPEED_M_S:
            reading.halted += weight
            reading.halted_within_30m += weight * (distance_m < 30)
            reading.halted_at_stop_line += weight * (distance_m < _STOP_LINE_RANGE_M)
        elif coverage.direction < 0:
            _add_arrival(reading, weight, distance_m, speed)
            reading.moving_beyond_60m += weight * (distance_m >= 60)
            reading.moving_35_to_60m += weight * (35 <= distance_m < 60)
            reading.moving_within_35m += weight * (distance_m < 35)
            reading.speed_sum += weight * speed * (distance_m < 35)


@jit_no_refcount
def observe_signals(
    tables: ControlTables, state: ControlState, replica: int, now_s: int, clock_s: float
) -> None:
    """Update the timers and write the observations of one replica, after its vehicles are sensed.

    Args:
        now_s: The time since the episode's start.
        clock_s: The scenario's time.
    """
    for seat in range(len(tables.signals)):
        _measure_flows(tables, state, replica, seat, now_s)
    for seat in range(len(tables.signals)):
        signal = tables.signals[seat]
        scheduled_phase = get_scheduled_phase(tables, signal, clock_s)
        update_timers(tables, state, replica, seat, now_s, scheduled_phase)
        _complete_profiles(tables, state, signal)
        describe_signal(tables, state, replica, seat, now_s, scheduled_phase)


@jit_no_refcount
def observe_vehicles(
    tables: ControlTables,
    state: ControlState,
    lanes: Ints,
    values: Floats,
    pending_lanes: Ints,
    now_s: int,
    clock_s: float,
) -> None:
    """Write the observations and time losses of replica 0, from a list of its vehicles.

    Args:
        lanes: The lane of each vehicle.
        values: Its position, speed and rate of time loss, with shape [vehicles, 3].
        pending_lanes: The origin lane, or `NONE`, of each vehicle that waits to depart.
    """
    clear_readings(state, 0)
    for index in range(len(lanes)):
        sense_vehicle(tables, state, lanes[index], values[index, 0], values[index, 1])
        add_time_loss(tables, state, 0, lanes[index], values[index, 2])
    for index in range(len(pending_lanes)):
        if pending_lanes[index] != NONE:
            add_time_loss(tables, state, 0, pending_lanes[index], 1.0)
    observe_signals(tables, state, 0, now_s, clock_s)


@jit_inline
def _add_arrival(reading: Any, weight: Any, distance_m: Any, speed: Any) -> None:
    """Share a moving vehicle between the two bins of the profile around its time of arrival."""
    # A slow vehicle is assumed to accelerate.
    arrival_s = max(distance_m, f32(0)) / max(speed, f32(0.5) * speed + f32(5))
    position = min(arrival_s / f32(2), f32(1.5) + arrival_s / f32(4), f32(_LAST_BIN_POSITION))
    lower_bin = int(position)
    upper_weight = weight * (position - f32(lower_bin))
    reading.profile[PROFILE_MOVING + lower_bin] += weight - upper_weight
    reading.profile[PROFILE_MOVING + lower_bin + 1] += upper_weight


@jit_inline
def _measure_flows(
    tables: ControlTables, state: ControlState, replica: int, seat: int, now_s: int
) -> None:
    """Update one signal's counts of crossings, and derive its flows and turning shares."""
    signal = tables.signals[seat]
    phase = state.lights[replica, seat].phase
    for index in range(signal.first_link, signal.end_link):
        count = state.crossing_counts[replica, index] * f32(1 - DECISION_S / _FLOW_MEMORY_S)
        count += state.link_readings[index].crossed
        state.crossing_counts[replica, index] = count
        state.readings[tables.links[index].approach].profile[PROFILE_FLOW] += count
    first_state = get_first_state(signal, phase, phase)
    for index in range(signal.first_link, signal.end_link):
        link = tables.links[index]
        reading = state.readings[link.approach]
        link_reading = state.link_readings[index]
        count = state.crossing_counts[replica, index] + _PRIOR_COUNT * link.share
        link_reading.share = count / (reading.profile[PROFILE_FLOW] + _PRIOR_COUNT)
        is_green = tables.states[first_state + index] != SignalState.RED.value
        link_reading.released = is_green * link_reading.share * get_demand(reading)
    counted_s = _FLOW_MEMORY_S * (1 - math.exp(-now_s / _FLOW_MEMORY_S)) + _PRIOR_DURATION_S
    for detector in range(signal.first_approach, signal.end_approach):
        state.readings[detector].profile[PROFILE_FLOW] *= f32(10 / counted_s)


@jit_inline
def _complete_profiles(tables: ControlTables, state: ControlState, signal: Any) -> None:
    """Add the halted vehicles, and those that upstream signals release, to a signal's profiles."""
    for index in range(signal.first_approach, signal.end_approach):
        reading = state.readings[index]
        reading.profile[PROFILE_HALTED] = reading.halted
        for row in range(tables.detectors[index].first_feeder, tables.detectors[index].end_feeder):
            feeder = tables.feeders[row]
            released = state.link_readings[feeder.link].released
            reading.profile[PROFILE_UPSTREAM] += feeder.weight * released
