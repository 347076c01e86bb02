"""Decide from detections when a phase ends, and which phase follows it, by SUMO's rules."""

import math
from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.signal_programs import ProgramKind
from jostle.worlds.roads.network.signal_tables import SignalTables
from jostle.worlds.roads.simulation.light_state import TIME_TOLERANCE_S, LightView, is_served

_RECHECK_S = 1.0  # for how long a phase is held before the choice is made again
_SERVED_PRIORITY = 10  # of a detector with traffic whose lane has green; any other has 1


@jit_inline
def decide_phase(signals: SignalTables, unit: LightView) -> tuple[int, float]:
    """Make the decision that is due at `unit.light.decision_s`.

    Returns:
        The next phase, and the time until which the current one is extended first. If that is not
            later than the decision, the next phase starts at once.
    """
    light = unit.light
    program = signals.programs[light.program]
    phase = signals.phases[light.phase]
    now_s = light.decision_s
    next_phase = int(signals.successors[phase.first_successor])
    for index in range(program.detector_count):
        if is_served(signals, phase, index):
            unit.detections[index].served_s = now_s
    if program.kind == ProgramKind.DELAY_BASED.value and phase.is_green:
        return next_phase, _get_delay_based_end_s(signals, unit, program, phase)
    if phase.end_successor > phase.first_successor + 1:
        next_phase = _choose_successor(signals, unit, program, phase)
        return next_phase, now_s + _RECHECK_S * (next_phase == light.phase)
    requested_s = 0.0  # since the start of the phase
    for index in range(program.detector_count):
        if is_served(signals, phase, index):
            gap_end_s = _get_gap_end_s(signals, unit, program, index)
            requested_s = max(requested_s, gap_end_s - light.phase_start_s)
    requested_s = math.ceil(requested_s - TIME_TOLERANCE_S)
    return next_phase, light.phase_start_s + min(requested_s, phase.max_duration_s)


@jit_inline
def _get_gap_end_s(signals: SignalTables, unit: LightView, program: Any, index: int) -> float:
    """Return the time until which a detector's last detection extends a green."""
    max_gap_s = signals.detectors[program.first_detector + index].max_gap_s
    return float(unit.detections[index].occupied_s + max_gap_s)


@jit_inline
def _get_delay_based_end_s(
    signals: SignalTables, unit: LightView, program: Any, phase: Any
) -> float:
    """Return when the delayed vehicles will have passed, or hold a green that delays nobody."""
    now_s = unit.light.decision_s
    max_end_s = unit.light.phase_start_s + phase.max_duration_s
    end_s = now_s
    has_waiting_traffic = False
    for index in range(program.detector_count):
        detection = unit.detections[index]
        if is_served(signals, phase, index):
            end_s = max(end_s, min(detection.requested_s, max_end_s))
        else:
            has_waiting_traffic |= now_s - detection.occupied_s < _RECHECK_S
    if not has_waiting_traffic:
        end_s = max(end_s, now_s + _RECHECK_S)
        if program.exceeds_max_duration:
            return float(end_s)
    return float(min(end_s, max_end_s))


@jit_inline
def _get_detector_priority(
    signals: SignalTables, unit: LightView, program: Any, phase: Any, index: int
) -> int:
    """Return how urgently a detector's lane needs green, during `phase`."""
    now_s = unit.light.decision_s
    detection = unit.detections[index]
    is_active = _get_gap_end_s(signals, unit, program, index) > now_s
    if not (is_active or detection.occupied_s > detection.served_s):
        return 0
    if now_s - detection.served_s > program.inactive_threshold_s:
        return int(now_s - detection.served_s)
    if is_served(signals, phase, index):
        return _SERVED_PRIORITY if _can_extend(unit.light, phase) else 0
    return 1


@jit_inline
def _can_extend(light: Any, phase: Any) -> bool:
    return bool(light.decision_s + TIME_TOLERANCE_S < light.phase_start_s + phase.max_duration_s)


@jit_inline
def _find_green_phase(signals: SignalTables, program: Any, index: int) -> Any:
    """Return the green phase that the transition starting with phase `index` leads to."""
    phase = signals.phases[index]
    for _ in range(program.end_phase - program.first_phase):
        if not phase.is_green:
            phase = signals.phases[signals.successors[phase.first_successor]]
    return phase


@jit_inline
def _choose_successor(signals: SignalTables, unit: LightView, program: Any, phase: Any) -> int:
    """Return the current phase or the entry of `next` whose lanes have the highest priority."""
    default_phase = int(signals.successors[phase.first_successor])
    best_phase = default_phase
    best_priority = 0
    # The slot before the successors stands for the current phase.
    for slot in range(phase.first_successor - _can_extend(unit.light, phase), phase.end_successor):
        is_current = slot < phase.first_successor
        candidate = int(unit.light.phase if is_current else signals.successors[slot])
        green_phase = _find_green_phase(signals, program, candidate)
        priority = 0
        for index in range(program.detector_count):
            if is_served(signals, green_phase, index):
                priority += _get_detector_priority(signals, unit, program, phase, index)
        if priority > best_priority:
            best_phase = candidate
            best_priority = priority
    for index in range(program.detector_count):
        # A lane that no candidate serves is reached by way of the default phase.
        if _get_detector_priority(signals, unit, program, phase, index) > best_priority:
            return default_phase
    return best_phase
