"""The timing rules, which turn any controller's actions into legal signal states."""

from typing import Any

from jostle.worlds.arrays import Ints
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.signals.control.tables import DECISION_S, ControlState, ControlTables

_STOP_LINE_WEIGHT = 0.3  # the detector weight from which a vehicle counts as first in its lane
_FALLBACK_CYCLES = 2


@jit_inline
def get_first_state(signal: Any, previous_phase: int, phase: int) -> int:
    """Return where a transition's link states are in `ControlTables.states`, less `first_link`."""
    link_count = signal.end_link - signal.first_link
    display = previous_phase * signal.phase_count + phase
    return signal.first_state + display * link_count - signal.first_link  # type: ignore[no-any-return]


@jit_inline
def get_shown_states(signal: Any, light: Any, now_s: int) -> int:
    """Return `get_first_state` for what `light` shows in the second that starts at `now_s`."""
    previous_phase = light.previous_phase if now_s < light.green_start_s else light.phase
    return get_first_state(signal, previous_phase, light.phase)


@jit_inline
def get_scheduled_phase(tables: ControlTables, signal: Any, clock_s: float) -> int:
    """Return the phase that the file's plan shows or leads to at the scenario's time `clock_s`."""
    cycle_time_s = (clock_s - signal.offset_s) % signal.cycle_s
    entry = signal.first_plan_entry
    while tables.plan[entry].end_s <= cycle_time_s and tables.plan[entry].end_s < signal.cycle_s:
        entry += 1
    return tables.plan[entry].phase  # type: ignore[no-any-return]


@jit_inline
def is_locked(tables: ControlTables, light: Any, now_s: int) -> bool:
    """Return whether `light` is in its yellow or its minimum green."""
    return now_s < light.green_start_s + tables.min_green_s  # type: ignore[no-any-return]


@jit_no_refcount
def start_lights(tables: ControlTables, state: ControlState, replica: int, clock_s: float) -> None:
    """Start each signal of one replica in the phase that its plan gives for the time `clock_s`."""
    for seat in range(len(tables.signals)):
        light = state.lights[replica, seat]
        light.phase = get_scheduled_phase(tables, tables.signals[seat], clock_s)
        light.previous_phase = light.phase
        light.green_start_s = 0
        light.fallback_phase = NONE
    for link in range(len(tables.links)):
        state.red_waits_s[replica, link] = 0
        state.crossing_counts[replica, link] = 0
    for detector in range(len(tables.detectors)):
        state.stalls_s[replica, detector] = state.standstills_s[replica, detector] = 0


@jit_no_refcount
def apply_actions(
    tables: ControlTables, state: ControlState, replica: int, actions: Ints, now_s: int
) -> None:
    """Start the phase changes that one replica's `actions`, by signal, request and may make."""
    for seat in range(len(tables.signals)):
        signal = tables.signals[seat]
        light = state.lights[replica, seat]
        if is_locked(tables, light, now_s):
            continue
        phase = light.candidates[actions[seat]]
        if light.fallback_phase != NONE:
            phase = light.fallback_phase
        overdue_link = _find_overdue_link(state, replica, signal)
        if overdue_link != NONE:
            phase = _find_serving_phase(tables, signal, light, overdue_link, phase)
        if phase != light.phase:
            light.previous_phase = light.phase
            light.phase = phase
            light.green_start_s = now_s + tables.yellow_s
            for detector in range(signal.first_approach, signal.end_approach):
                state.stalls_s[replica, detector] = 0


@jit_inline
def update_timers(
    tables: ControlTables,
    state: ControlState,
    replica: int,
    seat: int,
    now_s: int,
    scheduled_phase: int,
) -> None:
    """Advance one signal's timers by a step, from the detectors' readings.

    A vehicle is *starved* if it stands at a stop line through its greens, as when another stream
    always fills its exit first. The signal then follows its plan, for at most two cycles at a time.
    """
    signal = tables.signals[seat]
    light = state.lights[replica, seat]
    first_state = get_shown_states(signal, light, now_s - 1)
    for link in range(signal.first_link, signal.end_link):
        reading = state.readings[tables.links[link].approach]
        wait_s = state.red_waits_s[replica, link]
        # A vehicle that creeps forwards is still waiting.
        is_waiting = reading.halted > 0 or (wait_s > 0 and reading.speed_sum > 0)
        is_red = tables.states[first_state + link] == SignalState.RED.value
        state.red_waits_s[replica, link] = (wait_s + DECISION_S) * (
            is_red and is_waiting and tables.links[link].is_served
        )
    first_service = get_first_service(signal, light.phase)
    light.fallback_phase = NONE
    for detector in range(signal.first_approach, signal.end_approach):
        is_green = (
            now_s > light.green_start_s and tables.services[first_service + detector].served > 0
        )
        is_standing = state.readings[detector].halted_at_stop_line > _STOP_LINE_WEIGHT
        stall_s = state.stalls_s[replica, detector] + DECISION_S
        state.stalls_s[replica, detector] = stall_s * (is_green and is_standing)
        standstill_s = state.standstills_s[replica, detector] + DECISION_S
        is_expired = standstill_s > tables.max_standstill_s + _FALLBACK_CYCLES * signal.cycle_s
        state.standstills_s[replica, detector] = standstill_s * (is_standing and not is_expired)
        if state.standstills_s[replica, detector] >= tables.max_standstill_s:
            light.fallback_phase = scheduled_phase


@jit_inline
def get_first_service(signal: Any, phase: int) -> int:
    """Return where a phase's records are in `ControlTables.services`, less `first_approach`."""
    approach_count = signal.end_approach - signal.first_approach
    return signal.first_service + phase * approach_count - signal.first_approach  # type: ignore[no-any-return]


@jit_inline
def _find_overdue_link(state: ControlState, replica: int, signal: Any) -> int:
    """Return the link with the longest wait if that is at least `overdue_s`, or else `NONE`."""
    overdue_link = NONE
    longest_s = signal.overdue_s - 1
    for link in range(signal.first_link, signal.end_link):
        if state.red_waits_s[replica, link] > longest_s:
            overdue_link = link
            longest_s = state.red_waits_s[replica, link]
    return overdue_link


@jit_inline
def _find_serving_phase(
    tables: ControlTables, signal: Any, light: Any, link: int, requested_phase: int
) -> int:
    """Return `requested_phase` if it gives `link` a green, or else the next phase that does."""
    phase = requested_phase
    for distance in range(1, signal.phase_count + 1):
        if tables.states[get_first_state(signal, phase, phase) + link] != SignalState.RED.value:
            break
        phase = (light.phase + distance) % signal.phase_count
    return phase
