"""Write an evaluation's first episode as static signal programs, with which SUMO repeats it."""

from itertools import pairwise
from typing import IO, Any
from xml.sax.saxutils import quoteattr

from jostle.worlds.arrays import Arrays
from jostle.worlds.protocol import Ledger
from jostle.worlds.signals.scenario import SignalScenario

_PROGRAM_ID = "jostle"


class SignalPlanWriter:
    """An `Export` that writes a SUMO additional file, with one `tlLogic` for each signal."""

    def __init__(self, world: Any, file: IO[str]) -> None:
        self._scenario: SignalScenario = world.scenario
        self._yellow_s: int = world.options.yellow_s
        self._file = file
        # For each signal, the phase that starts at each time since the episode's start.
        self._phases_by_start: list[dict[int, int]] = [{} for _ in self._scenario.signals]

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Record the phase changes of one fragment."""
        if "light.phase" in records:
            columns = records["light.green_start_s"].T.tolist(), records["light.phase"].T.tolist()
            for phases_by_start, starts_s, phases in zip(
                self._phases_by_start, *columns, strict=True
            ):
                phases_by_start.update(zip(starts_s, phases, strict=True))

    def finish(self) -> None:
        """Write the programs. Each ends with a phase that lasts for the rest of the run."""
        scenario = self._scenario
        lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<additional>"]
        for signal, phases_by_start in zip(scenario.signals, self._phases_by_start, strict=True):
            greens = list(phases_by_start.items())
            steps: list[tuple[float, str]] = []
            for (start_s, phase), (next_start_s, next_phase) in pairwise(greens):
                steps.append((next_start_s - self._yellow_s - start_s, signal.phases[phase]))
                steps.append((self._yellow_s, signal.format_state(phase, next_phase)))
            for start_s, phase in greens[-1:]:
                steps.append(
                    (max(scenario.end_s - scenario.begin_s - start_s, 1), signal.phases[phase])
                )
            attributes = f'type="static" programID="{_PROGRAM_ID}" offset="{scenario.begin_s:.12g}"'
            lines.append(f"    <tlLogic id={quoteattr(signal.name)} {attributes}>")
            lines += [
                f'        <phase duration="{duration_s:.12g}" state="{state}"/>'
                for duration_s, state in steps
            ]
            lines.append("    </tlLogic>")
        self._file.write("\n".join([*lines, "</additional>\n"]))
