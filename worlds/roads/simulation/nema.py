"""Run a NEMA controller: two rings of actuated phases that cross each barrier together."""

import math
from typing import Any

from jostle.worlds.common.jit import jit_inline, jit_internal
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.roads.network.signal_tables import SignalTables
from jostle.worlds.roads.simulation.light_state import TIME_TOLERANCE_S, LightView, is_served
from jostle.worlds.roads.simulation.parameters import STEP_S

_CALL_S = 1.5 * STEP_S  # a detection this recent is a vehicle that is still on the detector


@jit_internal
def start_rings(signals: SignalTables, unit: LightView, now_s: float) -> None:
    """Start each ring: in a coordinated cycle at the phase that is due, and otherwise its first."""
    program = signals.programs[unit.light.program]
    for ring in range(2):
        first_phase = NONE
        first_end_s = math.inf
        for index in range(program.first_phase, program.end_phase):
            phase = signals.phases[index]
            min_end_s = now_s + phase.min_duration_s
            end_s = _get_force_off_s(program, phase, min_end_s) if program.cycle_s else 0.0
            is_compatible = ring == 0 or phase.side == signals.phases[unit.light.ring_phase[0]].side
            if phase.ring == ring and is_compatible and end_s < first_end_s:
                first_phase = index
                first_end_s = end_s
        _start_green(signals, unit.light, ring, first_phase, now_s)


@jit_internal
def advance_rings(signals: SignalTables, unit: LightView, now_s: float) -> None:
    """Advance both rings to `now_s`, and set the signals unless they are under manual control."""
    light = unit.light
    program = signals.programs[light.program]
    waiting_count = 0  # rings that are ready to cross the barrier
    for ring in range(2):
        if light.ring_target[ring] != NONE and now_s + TIME_TOLERANCE_S >= light.ring_end_s[ring]:
            _start_green(signals, light, ring, light.ring_target[ring], now_s)
        if light.ring_target[ring] == NONE and _can_end_green(signals, unit, ring, now_s):
            current = light.ring_phase[ring]
            side = signals.phases[current].side
            target = _find_called_phase(signals, unit, ring, side, current + 1, now_s)
            if target == NONE:
                waiting_count += 1
            else:
                _start_change(signals, light, ring, target, now_s)
    if waiting_count == 2:
        _cross_barrier(signals, unit, now_s)
    if not light.is_manual:
        _write_states(signals, unit, program.signal_count, now_s)


@jit_inline
def _get_force_off_s(program: Any, phase: Any, now_s: float) -> float:
    """Return the first time after `now_s` at which the cycle reaches the phase's force-off."""
    earliest_s = now_s + TIME_TOLERANCE_S
    return float(earliest_s + (program.offset_s + phase.force_off_s - earliest_s) % program.cycle_s)


@jit_internal
def _start_green(signals: SignalTables, light: Any, ring: int, index: int, now_s: float) -> None:
    program = signals.programs[light.program]
    phase = signals.phases[index]
    end_s = now_s + phase.max_duration_s
    if program.cycle_s:
        force_off_s = _get_force_off_s(program, phase, now_s)
        is_fixed = phase.is_coordinated or program.has_fixed_force_off
        end_s = force_off_s if is_fixed else min(end_s, force_off_s)
    light.ring_phase[ring] = index
    light.ring_target[ring] = NONE
    light.ring_start_s[ring] = now_s
    light.ring_end_s[ring] = end_s


@jit_inline
def _start_change(signals: SignalTables, light: Any, ring: int, target: int, now_s: float) -> None:
    phase = signals.phases[light.ring_phase[ring]]
    light.ring_target[ring] = target
    light.ring_start_s[ring] = now_s
    light.ring_end_s[ring] = now_s + phase.yellow_s + phase.red_s


@jit_inline
def _get_last_detection_s(signals: SignalTables, unit: LightView, phase: Any) -> float:
    last_s = -math.inf
    for index in range(signals.programs[unit.light.program].detector_count):
        if is_served(signals, phase, index):
            last_s = max(last_s, unit.detections[index].occupied_s)
    return last_s


@jit_inline
def _can_end_green(signals: SignalTables, unit: LightView, ring: int, now_s: float) -> bool:
    """Return whether a ring's green is past its minimum, and has gapped out or maxed out."""
    light = unit.light
    phase = signals.phases[light.ring_phase[ring]]
    end_s = light.ring_end_s[ring]
    if not (phase.is_coordinated or phase.has_max_recall):
        end_s = min(end_s, _get_last_detection_s(signals, unit, phase) + phase.extension_s)
    end_s = max(end_s, light.ring_start_s[ring] + phase.min_duration_s)
    return bool(now_s + TIME_TOLERANCE_S >= end_s)


@jit_internal
def _find_called_phase(
    signals: SignalTables, unit: LightView, ring: int, side: int, first_phase: int, now_s: float
) -> int:
    """Return the first called phase from `first_phase` on, in one ring and side, or NONE."""
    for index in range(first_phase, signals.programs[unit.light.program].end_phase):
        phase = signals.phases[index]
        if phase.ring != ring or phase.side != side or index == unit.light.ring_phase[ring]:
            continue
        if phase.has_recall or now_s - _get_last_detection_s(signals, unit, phase) < _CALL_S:
            return index
    return NONE


@jit_inline
def _cross_barrier(signals: SignalTables, unit: LightView, now_s: float) -> None:
    """Change both rings to the other side if that has a call, or else restart this side."""
    light = unit.light
    program = signals.programs[light.program]
    current_side = signals.phases[light.ring_phase[0]].side
    for side in (1 - current_side, current_side):
        targets = (
            _find_called_phase(signals, unit, 0, side, program.first_phase, now_s),
            _find_called_phase(signals, unit, 1, side, program.first_phase, now_s),
        )
        if targets[0] == NONE and targets[1] == NONE:
            continue
        for ring in range(2):
            if targets[ring] != NONE:
                _start_change(signals, light, ring, targets[ring], now_s)
            elif side != current_side:
                _start_change(
                    signals, light, ring, _get_last_phase(signals, program, ring, side), now_s
                )
        if side != current_side:
            end_s = max(light.ring_end_s[0], light.ring_end_s[1])
            light.ring_end_s[0] = light.ring_end_s[1] = end_s
        return
    for ring in range(2):  # with no call, a coordinated green rests until its next force-off
        phase = signals.phases[light.ring_phase[ring]]
        if phase.is_coordinated:
            light.ring_end_s[ring] = _get_force_off_s(program, phase, now_s)


@jit_inline
def _get_last_phase(signals: SignalTables, program: Any, ring: int, side: int) -> int:
    """Return the phase before the barrier, which a ring with no call of its own shows."""
    last_phase = NONE
    for index in range(program.first_phase, program.end_phase):
        if signals.phases[index].ring == ring and signals.phases[index].side == side:
            last_phase = index
    return last_phase


@jit_inline
def _get_permissiveness(state: int) -> int:
    if state == SignalState.RED.value or state == SignalState.YELLOW.value:
        return int(state == SignalState.YELLOW.value)
    return 2 if state == SignalState.STOP_THEN_GO.value else 3 + int(state)


@jit_inline
def _write_states(signals: SignalTables, unit: LightView, signal_count: int, now_s: float) -> None:
    """Give each link the more permissive of the states that the two rings show it."""
    light = unit.light
    light.yellow_end_s = math.inf
    for signal in range(signal_count):
        unit.states[signal] = SignalState.RED.value
    for ring in range(2):
        phase = signals.phases[light.ring_phase[ring]]
        is_changing = light.ring_target[ring] != NONE
        yellow_end_s = light.ring_start_s[ring] + phase.yellow_s
        if is_changing and now_s + TIME_TOLERANCE_S >= yellow_end_s:
            continue
        if is_changing:
            light.yellow_end_s = min(light.yellow_end_s, yellow_end_s)
        for signal in range(signal_count):
            state = int(signals.states[phase.first_state + signal])
            if is_changing and _get_permissiveness(state) > 2:
                state = SignalState.YELLOW.value
            if _get_permissiveness(state) > _get_permissiveness(unit.states[signal]):
                unit.states[signal] = state
