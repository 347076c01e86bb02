"""Keep a scenario's detectors up to date, for a program that reads them between steps."""

import numpy as np

from jostle.worlds.arrays import Arrays
from jostle.worlds.protocol import WorldSpec
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.ids import get_by_id
from jostle.worlds.roads.measurement.detectors import DetectorMeter
from jostle.worlds.roads.measurement.lane_spans import SpanTracker
from jostle.worlds.roads.records import extract_table
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.sumo.detector_reader import read_detectors
from jostle.worlds.roads.sumo.lane_positions import SumoPositions


class LiveDetectors:
    """The E1 and E2 detectors of one episode.

    Raises:
        InputError: If the definition of a detector is invalid.
    """

    def __init__(self, scenario: RoadScenario, trips: list[Trip], spec: WorldSpec) -> None:
        network = scenario.network
        positions = SumoPositions(network, scenario.tables)
        detectors = read_detectors(network, positions, scenario.elements, scenario.type_definitions)
        self._ids = [detector.name for detector in detectors]
        self._indices = {name: index for index, name in enumerate(self._ids)}
        self._tracker = SpanTracker(network, scenario.tables.lanes, spec.seats)
        self._meter = DetectorMeter(detectors, trips)

    def add_records(self, records: Arrays) -> None:
        """Measure a result of `World.take_records`."""
        if self._ids:
            spans = self._tracker.compute_spans(extract_table(records, "pose"))
            self._meter.add_spans(spans, int(records["clock.tick"][0]) + 1)

    def get_count(self, detector_id: str) -> int:
        """Return the number of vehicles that have reached a detector."""
        return int(self._meter.entered_counts[get_by_id(self._indices, "detector", detector_id)])

    def read_detectors(self) -> Arrays:
        """Return each detector's `id`, its `count` so far, and its current `vehicle_count`."""
        return {
            "id": np.array(self._ids, object),
            "count": self._meter.entered_counts.copy(),
            "vehicle_count": self._meter.count_vehicles(),
        }
