"""Run traffic lights: switch their programs, advance their phases, and record detections."""

import math
from typing import Any

from jostle.worlds.common.jit import jit_inline, jit_internal
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import ProgramKind, SignalState
from jostle.worlds.roads.network.signal_tables import SignalTables
from jostle.worlds.roads.simulation.actuation import decide_phase
from jostle.worlds.roads.simulation.light_state import TIME_TOLERANCE_S, LightView
from jostle.worlds.roads.simulation.nema import advance_rings, start_rings
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import ReplicaView

_MAX_WARM_UP_S = 86_400.0  # for which a program runs without traffic before the replica starts


@jit_inline
def start_lights(view: ReplicaView, signals: SignalTables, replica: Any) -> None:
    """Start the replica's lights, as if their programs had run without traffic until now."""
    for index in range(replica.program_count):
        unit = LightView(view.lights[index], view.signal_states[index], view.detections[index])
        unit.light.is_manual = False
        unit.light.program = NONE
        _follow_plan(signals, unit, replica.first_program + index, replica.now_s)
        _advance_program(signals, unit, replica.now_s)


@jit_inline
def advance_lights(view: ReplicaView, signals: SignalTables, replica: Any) -> None:
    """Advance the replica's lights to its current time."""
    due_s = replica.now_s + TIME_TOLERANCE_S
    for index in range(replica.program_count):
        light = view.lights[index]
        if due_s >= min(light.switch_s, light.decision_s):
            unit = LightView(light, view.signal_states[index], view.detections[index])
            if due_s >= light.switch_s:
                _follow_plan(signals, unit, replica.first_program + index, replica.now_s)
            _advance_program(signals, unit, replica.now_s)


@jit_internal
def _follow_plan(signals: SignalTables, unit: LightView, first_program: int, now_s: float) -> None:
    """Start the program that the light's time-of-day plan gives for `now_s`, if it is another."""
    plan = signals.programs[first_program]
    due_s = now_s + TIME_TOLERANCE_S
    period_s = plan.switch_period_s
    period_start_s = due_s - due_s % period_s if period_s else 0.0
    program = first_program + 0
    unit.light.switch_s = math.inf
    if period_s and plan.end_switch > plan.first_switch:
        unit.light.switch_s = period_start_s + period_s + signals.switches[plan.first_switch].time_s
        if period_start_s > 0:
            program = signals.switches[plan.end_switch - 1].program + 0
    for index in range(plan.first_switch, plan.end_switch):
        switch = signals.switches[index]
        if period_start_s + switch.time_s > due_s:
            unit.light.switch_s = period_start_s + switch.time_s
            break
        program = switch.program + 0
    if program != unit.light.program:
        unit.light.program = program
        _start_program(signals, unit, now_s)


@jit_inline
def _start_program(signals: SignalTables, unit: LightView, now_s: float) -> None:
    """Put the light in the phase that its offset gives at the program's beginning."""
    light = unit.light
    program = signals.programs[light.program]
    begin_s = min(max(program.begin_s, now_s - _MAX_WARM_UP_S), now_s)
    for index in range(program.detector_count):
        detection = unit.detections[index]
        detection.occupied_s = detection.requested_s = -math.inf
        detection.served_s = begin_s
    if program.kind == ProgramKind.NEMA.value:
        light.decision_s = now_s  # it decides in every step
        start_rings(signals, unit, now_s)
        return
    cycle_s = 0.0
    for index in range(program.first_phase, program.end_phase):
        cycle_s += signals.phases[index].duration_s
    elapsed_s = (begin_s - program.offset_s) % cycle_s
    index = program.first_phase + 0
    while index + 1 < program.end_phase and elapsed_s >= signals.phases[index].duration_s:
        elapsed_s -= signals.phases[index].duration_s
        index += 1
    is_static = program.kind == ProgramKind.STATIC.value
    _start_phase(signals, light, index, begin_s - elapsed_s * is_static)


@jit_inline
def _start_phase(signals: SignalTables, light: Any, index: int, start_s: float) -> None:
    light.phase = index
    light.phase_start_s = start_s
    light.decision_s = start_s + signals.phases[index].min_duration_s


@jit_internal
def _advance_program(signals: SignalTables, unit: LightView, now_s: float) -> None:
    """Make each decision that is due by `now_s`, and set the signals unless they are manual."""
    light = unit.light
    program = signals.programs[light.program]
    if program.kind == ProgramKind.NEMA.value:
        advance_rings(signals, unit, now_s)
        return
    while now_s + TIME_TOLERANCE_S >= light.decision_s:
        next_phase, end_s = decide_phase(signals, unit)
        if end_s > light.decision_s + TIME_TOLERANCE_S:
            light.decision_s = end_s
        else:
            _start_phase(signals, light, next_phase, light.decision_s)
    if not light.is_manual:
        first_state = signals.phases[light.phase].first_state
        for signal in range(program.signal_count):
            unit.states[signal] = signals.states[first_state + signal]


@jit_inline
def get_signal_state(view: ReplicaView, replica: Any, link: Any) -> int:
    """Return the current `SignalState` value of a signalled link."""
    return view.signal_states[link.program - replica.first_program, link.signal_index]  # type: ignore[no-any-return]


@jit_inline
def compute_time_to_red(view: ReplicaView, signals: SignalTables, replica: Any, link: Any) -> float:
    """Return the seconds until a link's yellow ends, which may span several phases."""
    light = view.lights[link.program - replica.first_program]
    if light.is_manual or signals.programs[light.program].kind == ProgramKind.NEMA.value:
        return float(light.yellow_end_s - replica.now_s)
    phase = signals.phases[light.phase]
    remaining_s: float = light.phase_start_s - replica.now_s
    for _ in range(8):
        if signals.states[phase.first_state + link.signal_index] != SignalState.YELLOW.value:
            break
        remaining_s += phase.min_duration_s
        phase = signals.phases[signals.successors[phase.first_successor]]
    return remaining_s


@jit_inline
def record_detection(
    view: ReplicaView, signals: SignalTables, replica: Any, car: Any, link: Any, line_m: float
) -> None:
    """Record `car` on the detector before `link`, if it covered that in the last step.

    Args:
        line_m: The distance from the car's front to the start of `link`.
    """
    light_index = link.program - replica.first_program
    program = signals.programs[view.lights[light_index].program]
    if not program.detector_count:
        return
    detector = signals.detectors[program.first_detector + link.detector_index]
    rear_m = line_m + car.half_length + car.rear_m + car.speed * STEP_S
    if line_m > detector.far_m or rear_m < detector.near_m:
        return
    detection = view.detections[light_index, link.detector_index]
    detection.occupied_s = replica.now_s
    if car.approach_loss_s > program.min_time_loss_s:
        crossing_s = replica.now_s + line_m / view.lanes[link.predecessor].speed_limit
        detection.requested_s = max(detection.requested_s, crossing_s)
