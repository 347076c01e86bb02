"""Run SUMO's calibrators, which add or remove cars so that an edge carries a given flow.

Each car that a calibrator might add is a trip of the scenario. This module cancels those that are
not needed, just before they are due.
"""

import math

import numpy as np

from jostle.worlds.arrays import Bools, Ints
from jostle.worlds.roads.network.changes import Calibration
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import RoadState


class Calibrators:
    """The calibrators of all replicas of a whole network.

    Attributes:
        passed_counts: The cars that each interval has counted, shape [replicas, intervals].
    """

    def __init__(self, scenario: RoadScenario, state: RoadState) -> None:
        self._state = state
        self._calibrations = scenario.changes.calibrations
        self._schedule = schedule = scenario.schedule_and_routes[0]
        self.passed_counts = np.zeros((len(state.replicas), len(self._calibrations)), np.int32)
        indices = {id(entry.flow): index for index, entry in enumerate(self._calibrations)}
        trips = scenario.trips if indices else []
        # For each departure, the interval that it belongs to, or −1.
        owners = np.array([indices.get(id(trip.element), -1) for trip in trips], int)
        self._owners = owners[schedule.departures["trip"]] if indices else owners
        self._queues: list[Ints] = [
            np.unique(
                np.searchsorted(
                    schedule.queue_starts, np.flatnonzero(self._owners == index), "right"
                )
                - 1
            )
            for index in range(len(self._calibrations))
        ]
        lane_indices = np.arange(len(scenario.network.lanes))
        self._lane_masks: list[Bools] = [
            np.isin(lane_indices, entry.lanes) for entry in self._calibrations
        ]

    def calibrate_flows(self) -> None:
        """Count the cars that a step brought, mark surplus ones, and cancel needless departures."""
        for index, calibration in enumerate(self._calibrations):
            for replica_index, now_s in enumerate(self._state.replicas["now_s"].tolist()):
                if calibration.begin_s <= now_s < calibration.end_s:
                    self._count_cars(replica_index, index, calibration)
                if calibration.begin_s <= now_s + STEP_S and now_s < calibration.end_s + STEP_S:
                    self._cancel_departures(replica_index, index, calibration, now_s + STEP_S)

    def _count_cars(self, replica_index: int, index: int, calibration: Calibration) -> None:
        """Count new cars on the lanes. As in SUMO, any beyond the interval's total are surplus."""
        state = self._state
        cars = state.cars[replica_index]
        seats = state.seats[replica_index, : state.replicas["car_count"][replica_index]]
        is_new = self._lane_masks[index][cars["lane"][seats]] & ~cars["has_met_calibrator"][seats]
        for seat in seats[is_new]:
            cars["has_met_calibrator"][seat] = True
            if self.passed_counts[replica_index, index] < _get_due_count(
                calibration, calibration.end_s
            ):
                self.passed_counts[replica_index, index] += 1
            else:
                cars["is_surplus"][seat] = True

    def _cancel_departures(
        self, replica_index: int, index: int, calibration: Calibration, next_s: float
    ) -> None:
        """Skip the interval's due departures while enough cars have passed, or after its end."""
        schedule = self._schedule
        has_enough = self.passed_counts[replica_index, index] >= _get_due_count(calibration, next_s)
        if not (has_enough or next_s >= calibration.end_s):
            return
        departure_counts = self._state.departure_counts[replica_index]
        for queue in self._queues[index]:
            first = schedule.queue_starts[queue] + departure_counts[queue]
            for departure in range(first, schedule.queue_starts[queue + 1]):
                is_due = schedule.departures["depart_s"][departure] <= next_s + 1e-6
                if self._owners[departure] != index or not is_due:
                    break
                departure_counts[queue] += 1


def _get_due_count(calibration: Calibration, time_s: float) -> int:
    """Return how many cars should have passed by `time_s`. The first is due at the beginning."""
    elapsed_s = min(time_s + 1e-6, calibration.end_s - 1e-6) - calibration.begin_s
    return math.floor(calibration.vehicles_per_hour * elapsed_s / 3600) + bool(
        calibration.vehicles_per_hour
    )
