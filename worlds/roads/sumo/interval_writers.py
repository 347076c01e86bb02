"""Write an evaluation's first episode as SUMO's edge data, or as the output of its detectors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import IO, Any
from xml.sax.saxutils import quoteattr

import numpy as np

from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Ledger
from jostle.worlds.roads.measurement.detectors import DetectorMeter
from jostle.worlds.roads.measurement.edge_data import EdgeMeter
from jostle.worlds.roads.measurement.lane_spans import SpanTracker
from jostle.worlds.roads.records import extract_table
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.sumo.detector_reader import read_detectors, read_edge_data_request
from jostle.worlds.roads.sumo.output_writers import SumoWriter


class _IntervalWriter(SumoWriter, ABC):
    """The base of writers that sum spans over intervals.

    As in SUMO, an interval has the step at its beginning, and not the one at its end. The last
    interval has both.
    """

    def __init__(self, world: Any, file: IO[str]) -> None:
        super().__init__(world, file)
        scenario = self._scenario
        self._tracker = SpanTracker(scenario.network, scenario.tables.lanes, world.spec.seats)
        self._last_tick = math.ceil((scenario.end_s - scenario.begin_s) / STEP_S - 1e-6)
        self._tick = 0

    @abstractmethod
    def _get_next_boundary(self) -> float:
        """Return the tick at which an interval next begins or ends. It may be infinite."""

    @abstractmethod
    def _add_spans(self, spans: Array, end_tick: int) -> None:
        """Add the spans of the steps before `end_tick`, none of which is past a boundary."""

    @abstractmethod
    def _close_intervals(self, tick: int, is_last: bool) -> None:
        """Write the intervals that end at `tick`, or all open ones if `is_last`."""

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Measure the `pose` table of `records`, and write the intervals that it completes."""
        if not records or records["clock.replica"][0] != 0:
            return
        self._tick = int(records["clock.tick"][0])
        spans = self._tracker.compute_spans(extract_table(records, "pose"))
        while (boundary := self._get_next_boundary()) <= min(self._tick, self._last_tick - 1):
            earlier_spans, spans = np.split(spans, [np.searchsorted(spans["tick"], boundary)])
            self._add_spans(earlier_spans, int(boundary))
            self._close_intervals(int(boundary), is_last=False)
        self._add_spans(spans, self._tick + 1)

    def finish(self) -> None:
        """Write the open intervals, and close the root element."""
        self._close_intervals(self._tick, is_last=True)
        super().finish()

    def _format_interval(self, name: str, begin_tick: float, end_tick: float) -> str:
        begin_s, end_s = (self._scenario.begin_s + tick * STEP_S for tick in (begin_tick, end_tick))
        return f'    <interval begin="{begin_s:.2f}" end="{end_s:.2f}" id={quoteattr(name)}'


class EdgeDataWriter(_IntervalWriter):
    """A writer of SUMO's `--edgedata-output`, which follows the scenario's first `<edgeData>`."""

    root = "meandata"

    def __init__(self, world: Any, file: IO[str]) -> None:
        super().__init__(world, file)
        scenario = self._scenario
        self._request = request = read_edge_data_request(
            scenario.network, scenario.elements, scenario.type_definitions
        )
        self._meter = EdgeMeter(scenario.network, scenario.tables.lanes)
        self._period_ticks = max(_to_ticks(request.period_s), 1)
        self._begin_tick = max(_to_ticks(request.begin_s - scenario.begin_s), 0)
        self._end_tick = _to_ticks(request.end_s - scenario.begin_s)

    def _get_next_boundary(self) -> float:
        if self._begin_tick >= self._end_tick:
            return math.inf
        return min(self._begin_tick + self._period_ticks, self._end_tick)

    def _add_spans(self, spans: Array, end_tick: int) -> None:
        spans = spans[spans["tick"] >= self._begin_tick]
        if type_names := self._request.type_names:
            trips = np.unique(spans["trip"]).tolist()
            selected = [trip for trip in trips if self._trips[trip].vehicle_type.name in type_names]
            spans = spans[np.isin(spans["trip"], selected)]
        self._meter.add_spans(spans)

    def _close_intervals(self, tick: int, is_last: bool) -> None:
        request = self._request
        if self._begin_tick >= self._end_tick or self._begin_tick > tick:
            return
        end_tick = max(tick, self._begin_tick + 1)
        lines = [self._format_interval(request.name, self._begin_tick, end_tick) + ">\n"]
        for name, attributes in self._meter.close_interval((end_tick - self._begin_tick) * STEP_S):
            is_selected = name in request.edge_ids or not request.edge_ids
            if is_selected and (any(attributes.values()) or not request.excludes_empty):
                lines.append(f"        <edge id={quoteattr(name)} {_format_values(attributes)}/>\n")
        self._file.write("".join([*lines, "    </interval>\n"]))
        self._begin_tick = tick


class DetectorWriter(_IntervalWriter):
    """A writer of the output of all the scenario's induction loops and lane area detectors."""

    root = "detector"

    def __init__(self, world: Any, file: IO[str]) -> None:
        super().__init__(world, file)
        scenario = self._scenario
        self._detectors = read_detectors(
            scenario.network, self._positions, scenario.elements, scenario.type_definitions
        )
        if not self._detectors:
            raise InputError(
                f"{world.setup.name} has no <inductionLoop> or <laneAreaDetector> to write; "
                "name a file that defines some in world.additional"
            )
        self._meter = DetectorMeter(self._detectors, self._trips)
        periods_ticks = [_to_ticks(detector.period_s) for detector in self._detectors]
        self._period_ticks = np.maximum(periods_ticks, 1)
        self._begin_ticks = np.zeros(len(self._detectors))

    def _get_next_boundary(self) -> float:
        return float((self._begin_ticks + self._period_ticks).min())

    def _add_spans(self, spans: Array, end_tick: int) -> None:
        self._meter.add_spans(spans, end_tick)

    def _close_intervals(self, tick: int, is_last: bool) -> None:
        for index in np.flatnonzero(is_last | (self._begin_ticks + self._period_ticks <= tick)):
            begin_tick = float(self._begin_ticks[index])
            end_tick = max(tick, begin_tick + 1)
            attributes = self._meter.close_interval(int(index), (end_tick - begin_tick) * STEP_S)
            opening = self._format_interval(self._detectors[index].name, begin_tick, end_tick)
            self._file.write(f"{opening} {_format_values(attributes)}/>\n")
            self._begin_ticks[index] = tick


def _to_ticks(duration_s: float) -> float:
    """Return a duration as a whole number of steps. An infinite one stays infinite."""
    return float(np.rint(duration_s / STEP_S))


def _format_values(attributes: Mapping[str, float]) -> str:
    return " ".join(
        f'{name}="{value}"' if isinstance(value, int) else f'{name}="{value:.2f}"'
        for name, value in attributes.items()
    )
