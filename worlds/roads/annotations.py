"""Build each step's annotations for traces and rendering: incidents, new cars and signals."""

from functools import cache
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Ints
from jostle.worlds.protocol import Annotations, Incident, Outcome, Rows, Signal, Status
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.roads.render_geometry import build_render_geometry, find_signalled_links
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import RoadState

INCIDENTS = {
    "crashed": "collision",
    "out_of_road": "lost car",
    "stalled": "stuck car",
    "timed_out": None,  # not an incident: the car was still driving at the time limit
    "red_run": "red run",
    "off_road": "departure from the road",
}
_HELD_M = 6.0  # a car that stands this near to a stop line is held by it
_AXES = ("x", "cos"), ("y", "sin")
_DISPLAY_BY_STATE = {SignalState.RED: Signal.STOP, SignalState.YELLOW: Signal.CAUTION}
DISPLAY_SIGNALS = np.array(
    [_DISPLAY_BY_STATE.get(signal_state, Signal.GO) for signal_state in SignalState], np.int8
)


class Annotator:
    """Build the `Annotations` of a scenario's steps. `trips` are the world's, which may grow."""

    def __init__(self, scenario: RoadScenario, trips: list[Trip]) -> None:
        self._scenario = scenario
        self._trips = trips
        self._rendered_replicas = set[int]()
        self._get_signal_indices = cache(self._find_signal_indices)

    def annotate(self, state: RoadState, replica_index: int, rows: Rows) -> Annotations:
        """Return the annotations of one replica's latest step.

        A replica outside the first network file also gets its render geometry, once.

        Args:
            replica_index: The replica's index in `state`.
            rows: The rows of that replica only.
        """
        scenario = self._scenario
        replica = state.replicas[replica_index]
        cars = state.cars[replica_index]
        patches = scenario.schedule_and_routes[0].patches
        file_index = int(patches["file_index"][replica["patch"]]) if len(patches) else 0
        geometry = None
        if file_index and replica_index not in self._rendered_replicas:
            self._rendered_replicas.add(replica_index)
            geometry = build_render_geometry(scenario.network, scenario.network.files[file_index])
        program, signal = self._get_signal_indices(file_index)
        signal_states = state.signal_states[
            replica_index, program - replica["first_program"], signal
        ]

        incidents = [
            Incident(incident_name, (life,))
            for incident_name, flag in (("red_run", "ran_red"), ("off_road", "left_drivable_area"))
            for life in rows.life[cars[flag][rows.seat]].tolist()
        ]
        crashed = cars[rows.seat[rows.outcome == Outcome.CRASHED]]
        pairs = {tuple(sorted((int(car["life"]), int(car["collider_life"])))) for car in crashed}
        incidents += [Incident("crashed", pair) for pair in sorted(pairs)]
        stalled_seats = rows.seat[rows.outcome == Outcome.STALLED]
        incidents += [self._explain_stall(cars, cars[seat]) for seat in stalled_seats]
        new_cars = cars[rows.seat[rows.status == Status.NEW]]
        car_infos = [(int(car["life"]), self._get_car_info(car)) for car in new_cars]
        return Annotations(incidents, car_infos, DISPLAY_SIGNALS[signal_states], geometry)

    def _explain_stall(self, cars: Array, car: Any) -> Incident:
        """Return the incident of a removed car, with what held it and for how long."""
        lanes = self._scenario.network.lanes
        lives = [int(car["life"])]
        position = None
        if car["is_surplus"]:
            cause = "removed by a calibrator"
        elif car["stop_m"] < _HELD_M:
            is_signal = car["signal_link"] != NONE and car["stop_m"] < car["scheduled_stop_m"]
            cause = "held before a closed lane, a stop sign or a full parking area"
            if is_signal and car["green_m"] > car["stop_m"]:
                program = self._scenario.network.programs[lanes[car["signal_link"]].program]
                cause = f"held by a red signal at {program.name}"
            ahead_m = car["half_length"] + car["stop_m"]
            position = [float(car[axis] + ahead_m * car[part]) for axis, part in _AXES]
        elif car["indicator"]:
            cause = f"waiting to change lane from {lanes[car['lane']].name}"
        else:
            cause = "with a free road" if car["blocker_seat"] == NONE else "blocked by another car"
        if position is None and car["blocker_seat"] != NONE:
            lives.append(int(cars["life"][car["blocker_seat"]]))
        return Incident(
            "stalled", lives, round(float(car["standstill_s"]) / STEP_S), cause, position
        )

    def _get_car_info(self, car: Any) -> dict[str, Any]:
        """Return a car's size and driver parameters, and its trip's name and type if any."""
        sizes_m = car["half_length"] + car["rear_m"], 2 * car["half_width"]
        body = [round(float(size_m), 2) for size_m in sizes_m]
        driver = {name: round(float(car[name]), 2) for name in ("speed_factor", "headway_s")}
        if self._scenario.uses_patches:
            return {"body": body, **driver}
        trip = self._trips[car["trip"]]
        return {"name": trip.name, "type": trip.vehicle_type.name, "body": body, **driver}

    def _find_signal_indices(self, file_index: int) -> tuple[Ints, Ints]:
        """Return the program index and signal index of each signalled link in a network file."""
        network = self._scenario.network
        links = self._scenario.tables.lanes[
            find_signalled_links(network, network.files[file_index])
        ]
        return links["program"], links["signal_index"]
