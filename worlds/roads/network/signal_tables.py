"""Flatten traffic-light programs into the tables that kernels read."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Bools, Ints, build_record_dtype
from jostle.worlds.roads.network.signal_programs import (
    STATE_BY_CHARACTER,
    RingSlot,
    SignalPhase,
    SignalProgram,
)

# The fields of `SignalProgram` that `PROGRAM` repeats.
_PROGRAM_FIELDS = {
    "kind": i32,
    "offset_s": float,
    "begin_s": float,
    "inactive_threshold_s": float,
    "min_time_loss_s": float,
    "exceeds_max_duration": np.bool_,
    "cycle_s": float,
    "has_fixed_force_off": np.bool_,
    "switch_period_s": float,
    "signal_count": i32,
}
PROGRAM = build_record_dtype(
    first_phase=i32,
    end_phase=i32,
    first_detector=i32,
    detector_count=i32,
    first_switch=i32,
    end_switch=i32,
    **_PROGRAM_FIELDS,
)
PHASE = build_record_dtype(
    duration_s=float,
    min_duration_s=float,
    max_duration_s=float,
    first_state=i32,  # in `SignalTables.states`
    first_usage=i32,  # in `SignalTables.detector_usage`
    first_successor=i32,  # in `SignalTables.successors`; this one is the default
    end_successor=i32,
    is_green=np.bool_,
    **RingSlot.__annotations__,
)
DETECTOR = build_record_dtype(near_m=f32, far_m=f32, max_gap_s=f32)
SWITCH = build_record_dtype(time_s=float, program=i32)


class SignalTables(NamedTuple):
    """All programs as records. Row `i` of `programs` is the first program of traffic light `i`."""

    programs: Array
    phases: Array
    detectors: Array
    switches: Array
    states: Ints  # for each phase, the `SignalState` of each link
    detector_usage: Bools  # for each phase, whether it serves each detector of its program
    successors: Ints  # for each phase, the phases that may follow it


def build_signal_tables(first_programs: list[SignalProgram], max_phase_s: float) -> SignalTables:
    """Flatten each light's programs into tables, with no phase longer than `max_phase_s`."""
    programs = list(first_programs)
    program_rows = []
    phase_rows = list[tuple[float, ...]]()
    detectors = list[tuple[float, float, float]]()
    switches = list[tuple[float, int]]()
    states = list[int]()
    usage = list[bool]()
    successors = list[int]()
    for program in programs:  # the loop appends the programs of time-of-day plans
        first_phase = len(phase_rows)
        ranges = (
            *(first_phase, first_phase + len(program.phases)),
            *(len(detectors), len(program.detectors)),
            *(len(switches), len(switches) + len(program.switches)),
        )
        program_rows.append((*ranges, *(getattr(program, name) for name in _PROGRAM_FIELDS)))
        detectors += program.detectors
        for time_s, later_program in program.switches:
            switches.append((time_s, len(programs)))
            programs.append(later_program)
        for phase in program.phases:
            starts = len(states), len(usage), len(successors)
            states += map(STATE_BY_CHARACTER.__getitem__, phase.state)
            usage += (index in phase.detectors for index in range(len(program.detectors)))
            successors += (first_phase + index for index in (phase.next_phase, *phase.alternatives))
            durations = _limit_durations(phase, max_phase_s)
            phase_rows.append((*durations, *starts, len(successors), phase.is_green, *phase.slot))
    return SignalTables(
        np.array(program_rows, PROGRAM),
        np.array(phase_rows, PHASE),
        np.array(detectors, DETECTOR),
        np.array(switches, SWITCH),
        np.array(states, np.int8),
        np.array(usage, np.bool_),
        np.array(successors, i32),
    )


def _limit_durations(phase: SignalPhase, max_phase_s: float) -> list[float]:
    durations_s = phase.duration_s, phase.min_duration_s, phase.max_duration_s
    return [min(duration_s, max_phase_s) for duration_s in durations_s]
