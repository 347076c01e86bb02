"""Choose the programs that each traffic light runs, from `<tlLogic>` and `<WAUT>` elements."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from jostle.worlds.roads.network.signal_programs import SignalPhase, SignalProgram
from jostle.worlds.roads.sumo.signal_program_reader import Approach, ProgramReader
from jostle.worlds.roads.sumo.xml_reader import MAX_TIME_S, Element

_OFF = "off"  # the program id that switches a light off
_DETECTOR_TAGS = ("inductionLoop", "e1Detector", "laneAreaDetector", "e2Detector")


class TrafficLightReader:
    """The programs and time-of-day plans of one network's traffic lights.

    Args:
        network_logics: The `<tlLogic>` elements of the network file.
        elements: The top-level elements of the additional files.
        begin_s: The time at which the programs start to run.
        not_modelled: Incremented for each type or parameter that is not modelled.

    Raises:
        InputError: If an element names a light, program or plan that does not exist.
    """

    def __init__(
        self,
        network_logics: Sequence[Element],
        elements: Sequence[Element],
        begin_s: float,
        not_modelled: Counter[str],
    ) -> None:
        self._logics: dict[str, dict[str, Element]] = {
            logic.get_string("id"): {} for logic in network_logics
        }
        self._active_ids: dict[str, str] = {}  # as in SUMO, the last program that was defined
        self._plans: dict[str, Element] = {}
        detectors = {}
        plans = {}
        for element in (*network_logics, *elements):
            if element.tag == "tlLogic":
                self._add_logic(element)
            elif element.tag in _DETECTOR_TAGS:
                detectors[element.get_string("id")] = element
            elif element.tag == "WAUT":
                plans[element.get_string("id")] = element
            elif element.tag == "wautJunction":
                if element.get_string("wautID") not in plans:
                    raise element.make_error(f"names the unknown WAUT {element.get('wautID')!r}")
                if element.get_string("junctionID") not in self._logics:
                    raise element.make_error(
                        f"names the unknown light {element.get('junctionID')!r}"
                    )
                self._plans[element.get("junctionID")] = plans[element.get("wautID")]
        self._program_reader = ProgramReader(detectors, begin_s, not_modelled)

    def list_active_lights(self) -> list[str]:
        """Return the ids of the lights that are not switched off for the whole run."""
        return [
            light
            for light, program_id in self._active_ids.items()
            if program_id != _OFF or light in self._plans
        ]

    def read_light(
        self, light: str, approaches: Sequence[Approach], off_states: dict[int, str]
    ) -> SignalProgram:
        """Return a light's first program, with its later ones in `switches`.

        Args:
            approaches: The lanes that end at the light.
            off_states: The state character of each signal index while the light is off.
        """
        programs = dict[str, SignalProgram]()

        def get_program(program_id: str, source: Element) -> SignalProgram:
            if program_id == _OFF:
                return _build_off_program(light, off_states)
            if program_id not in self._logics[light]:
                raise source.make_error(f"names the program {program_id!r}, which {light!r} lacks")
            if program_id not in programs:
                logic = self._logics[light][program_id]
                programs[program_id] = self._program_reader.read_program(logic, approaches)
            return programs[program_id]

        if (plan := self._plans.get(light)) is None:
            program_id = self._active_ids[light]
            return get_program(program_id, self._logics[light][program_id])
        period_s = plan.get_time("period", 0.0)
        switches = []
        for switch in plan.find_children("wautSwitch"):
            time_s = plan.get_time("refTime", 0.0) + switch.get_time("time", minimum=-MAX_TIME_S)
            program = get_program(switch.get_string("to"), switch)
            switches.append((time_s % period_s if period_s else time_s, program))
        switches.sort(key=lambda switch: switch[0])
        first_program = get_program(plan.get_string("startProg"), plan)
        return first_program._replace(switches=tuple(switches), switch_period_s=period_s)

    def _add_logic(self, logic: Element) -> None:
        """Register a program. One with no phases only changes an existing program's settings."""
        light = logic.get_string("id")
        if light not in self._logics:
            raise logic.make_error("is for a signal that the network does not have")
        program_id = logic.get("programID")
        existing = self._logics[light].get(program_id)
        if logic.find_children("phase") or program_id == _OFF:
            self._logics[light][program_id] = logic
            self._active_ids[light] = program_id
        elif existing:
            self._logics[light][program_id] = replace(
                existing,
                attributes=existing.attributes | logic.attributes,
                children=existing.children + logic.children,
            )
        else:
            raise logic.make_error(f"has no phase, and {light!r} has no program {program_id!r} yet")


def _build_off_program(light: str, states: dict[int, str]) -> SignalProgram:
    state = "".join(states.get(index, "o") for index in range(1 + max(states, default=0)))
    return SignalProgram(0.0, [SignalPhase(state, MAX_TIME_S, MAX_TIME_S, 0, MAX_TIME_S)], light)
