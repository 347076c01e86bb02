"""Read SUMO's `<tlLogic>` elements, and place the detectors that their programs need."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jostle.worlds.roads.network.signal_programs import (
    STATE_BY_CHARACTER,
    Detector,
    ProgramKind,
    SignalPhase,
    SignalProgram,
)
from jostle.worlds.roads.sumo.nema_reader import NEMA_PARAMETERS, arrange_rings
from jostle.worlds.roads.sumo.xml_reader import MAX_TIME_S, Element

_MIN_PHASE_S = 0.01
_KINDS = {
    "static": ProgramKind.STATIC,
    "actuated": ProgramKind.ACTUATED,
    "delay_based": ProgramKind.DELAY_BASED,
    "NEMA": ProgramKind.NEMA,
}
_QUEUE_SPACING_M = 7.5  # SUMO's length of a queued car, for placing induction loops
# The parameters that are modelled, and those that only affect output or a conversion.
_KNOWN_PARAMETERS = re.compile(
    "max-gap(:.*)?|detector-gap|passing-time|inactive-threshold|detectorRange|minTimeloss"
    "|extendMaxDur|detector-length(-leftTurnLane)?|show-detectors|hide-conditions|file|freq"
    f"|extra-detectors|linkSignalID:.*|{'|'.join(NEMA_PARAMETERS)}"
)


class Approach(NamedTuple):
    """A lane that ends at a traffic light. It has one detector, which all its links share."""

    name: str
    length_m: float
    speed_limit: float
    is_only_lane: bool  # its edge has no other lane for motor vehicles
    directions: dict[int, str]  # SUMO's `dir` of each of its links, by signal index


class ProgramReader:
    """A parser of signal programs.

    Args:
        detectors: The `<inductionLoop>` and `<laneAreaDetector>` elements, by id.
        begin_s: The time at which the programs start to run.
        not_modelled: Incremented for each type or parameter that is not modelled.
    """

    def __init__(
        self, detectors: Mapping[str, Element], begin_s: float, not_modelled: Counter[str]
    ) -> None:
        self._detectors = detectors
        self._begin_s = begin_s
        self._not_modelled = not_modelled

    def read_program(self, logic: Element, approaches: Sequence[Approach]) -> SignalProgram:
        """Parse a `tlLogic` element that controls `approaches`.

        Raises:
            InputError: It has no phase, too few signals, or an invalid phase or parameter.
        """
        type_name = logic.get("type", "static")
        if type_name not in _KINDS:
            self._not_modelled[f"signal of type {type_name} (run as actuated)"] += 1
        kind = _KINDS.get(type_name, ProgramKind.ACTUATED)
        phases = _read_phases(logic, kind)
        needed_count = 1 + max((max(approach.directions) for approach in approaches), default=0)
        if len(phases[0].state) < needed_count:
            raise logic.make_error(
                f"has {len(phases[0].state)} signals, but a connection has "
                f"linkIndex {needed_count - 1}"
            )
        starts_at_begin = logic.get("offset") == "begin"
        offset_s = self._begin_s if starts_at_begin else logic.get_time("offset", 0.0, -MAX_TIME_S)
        program = SignalProgram(offset_s, phases, logic.get_string("id"), kind, self._begin_s)
        if kind == ProgramKind.STATIC:
            return program
        parameters = self._read_parameters(logic, approaches)
        detectors = [self._build_detector(program, parameters, approach) for approach in approaches]
        program = program._replace(
            phases=[
                phase._replace(detectors=_find_served_detectors(program, phase, approaches))
                for phase in phases
            ],
            detectors=tuple(detectors),
            inactive_threshold_s=parameters.get_time("inactive-threshold", 180.0),
            min_time_loss_s=parameters.get_number("minTimeloss", 1.0),
            exceeds_max_duration=parameters.get_flag("extendMaxDur"),
        )
        return arrange_rings(program, logic, parameters) if kind == ProgramKind.NEMA else program

    def _read_parameters(self, logic: Element, approaches: Sequence[Approach]) -> Element:
        """Return an element whose attributes are the `<param>` children of `logic`."""
        values = {
            parameter.get_string("key"): parameter.get("value")
            for parameter in logic.find_children("param")
        }
        for key in values.keys() - {approach.name for approach in approaches}:
            if not _KNOWN_PARAMETERS.fullmatch(key):
                self._not_modelled[f"signal parameter {key.partition(':')[0]}"] += 1
        return Element(logic.tag, values | {"id": logic.get("id")}, logic.file, logic.line)

    def _build_detector(
        self, program: SignalProgram, parameters: Element, approach: Approach
    ) -> Detector:
        """Return the detector that the parameters name for `approach`, or else SUMO's default."""
        max_gap_s = parameters.get_number("max-gap", 3.0)
        max_gap_s = parameters.get_number(f"max-gap:{approach.name}", max_gap_s)
        name = parameters.get(approach.name)
        if name == "NO_DETECTOR":
            return Detector(MAX_TIME_S, 0.0)  # an empty stretch
        if name:
            if name not in self._detectors:
                raise parameters.make_error(f"names the detector {name!r}, which no file defines")
            if self._detectors[name].get("lane") == approach.name:
                return Detector(*_read_extent(self._detectors[name], approach), max_gap_s)
            self._not_modelled["signal detector on another lane"] += 1
        if program.kind == ProgramKind.DELAY_BASED:
            return Detector(0.0, parameters.get_number("detectorRange", 100.0))
        if program.kind == ProgramKind.NEMA:
            is_left_turn_lane = set(approach.directions.values()) <= set("lLt")
            key = "detector-length" + "-leftTurnLane" * is_left_turn_lane
            return Detector(0.0, parameters.get_number(key, 20.0))
        # The loop is no further back than the queue that the shortest green can discharge.
        min_green_s = min(
            (
                phase.min_duration_s
                for phase in program.phases
                if phase.min_duration_s < phase.max_duration_s
                and any(phase.state[index] in "Gg" for index in approach.directions)
            ),
            default=MAX_TIME_S,
        )
        discharged_count = min_green_s / parameters.get_number("passing-time", 1.9, 0.01) + 0.5
        distance_m = min(
            parameters.get_number("detector-gap", 2.0) * approach.speed_limit,
            discharged_count * _QUEUE_SPACING_M,
        )
        return Detector(distance_m, distance_m, max_gap_s)


def _read_extent(detector: Element, approach: Approach) -> tuple[float, float]:
    """Return the distances from the end of `approach` to the end and the start of `detector`."""

    def read_distance_m(key: str) -> float:
        position_m = detector.get_number(key, minimum=-1e9)
        return -position_m if position_m < 0 else approach.length_m - position_m

    length_m = detector.get_number("length", 0.0)
    far_m = read_distance_m("pos") if "pos" in detector else read_distance_m("endPos") + length_m
    return read_distance_m("endPos") if "endPos" in detector else far_m - length_m, far_m


def _read_phases(logic: Element, kind: ProgramKind) -> list[SignalPhase]:
    elements = logic.find_children("phase")
    if not elements:
        raise logic.make_error("has no phase")
    signal_count = len(elements[0].get_string("state").strip())
    phases = []
    for phase_index, phase in enumerate(elements):
        state = phase.get_string("state").strip()
        if set(state) - STATE_BY_CHARACTER.keys() or len(state) != signal_count:
            raise phase.make_error("needs a state as long as the first phase's, from rygGsuoO")
        duration_s = min_s = max_s = phase.get_time("duration", minimum=_MIN_PHASE_S)
        if kind != ProgramKind.STATIC and ("minDur" in phase or "maxDur" in phase):
            min_s = max(phase.get_time("minDur", duration_s), 1.0)
            max_s = max(phase.get_time("maxDur", MAX_TIME_S), min_s)
        names = phase.get("next").split()
        if names in ([], ["-1"]):
            names = [str((phase_index + 1) % len(elements))]
        for name in names:
            if not (name.isdecimal() and len(name) < 9 and int(name) < len(elements)):
                raise phase.make_error(f"has next={name!r}, which is not a phase")
        next_phase, *others = map(int, names)
        alternatives = tuple(others) if kind == ProgramKind.ACTUATED else ()
        phases.append(SignalPhase(state, min_s, max_s, next_phase, duration_s, alternatives))
    return phases


def _find_served_detectors(
    program: SignalProgram, phase: SignalPhase, approaches: Sequence[Approach]
) -> frozenset[int]:
    """Return the indices of the approaches whose traffic may extend or call `phase`."""

    def can_discharge(approach: Approach, index: int) -> bool:
        """Return whether a link cannot hold up the queue on its lane."""
        if phase.state[index] != "g":
            return phase.state[index] == "G"
        is_minor_movement = approach.directions[index] == "t" or all(
            other.state[index] != "G" for other in program.phases
        )
        shares_major_lane = any(phase.state[other] == "G" for other in approach.directions)
        return approach.is_only_lane or (is_minor_movement and shares_major_lane)

    def is_served(approach: Approach) -> bool:
        states = {phase.state[index] for index in approach.directions}
        if program.kind == ProgramKind.DELAY_BASED:
            return bool(states & set("Gg"))
        if program.kind == ProgramKind.NEMA:
            return "G" in states
        is_actuated = phase.min_duration_s < phase.max_duration_s or bool(phase.alternatives)
        return is_actuated and all(can_discharge(approach, index) for index in approach.directions)

    return frozenset(index for index, approach in enumerate(approaches) if is_served(approach))
