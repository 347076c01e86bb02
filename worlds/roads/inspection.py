"""Read the first replica of a `roads` world, in its network file's own ids and coordinates."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Floats, Ints
from jostle.worlds.common.jit import jit_no_refcount
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.lane_choice import UNLIMITED_M
from jostle.worlds.roads.demand.route_table import RouteTable
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.ids import get_by_id
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import STATE_BY_CHARACTER
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.kinematics import STANDING_M_S
from jostle.worlds.roads.simulation.parameters import FAR_M
from jostle.worlds.roads.simulation.state import RoadState
from jostle.worlds.roads.simulation.vehicle_body import get_chord_pose, get_length_m
from jostle.worlds.roads.sumo.lane_positions import SumoPositions, locate_position

_VALUE_NAMES = ("x", "y", "heading", "speed", "acceleration", "length", "width", "lane_position")
_CHARACTER_BY_STATE = {STATE_BY_CHARACTER[character]: character for character in "gsyGr"}


class RoadInspector:
    """A read-only view of a world's state. `Simulation` documents the results.

    Args:
        lanes: The world's `LANE` table, with its current closures and speed limits.
        trips: The world's trips, which may grow.
    """

    def __init__(
        self,
        scenario: RoadScenario,
        state: RoadState,
        lanes: Array,
        route_table: RouteTable,
        trips: list[Trip],
    ) -> None:
        self._scenario = scenario
        self._network_file = scenario.network.files[0]
        self._state = state
        self._cars = state.cars[0]
        self._car_counts = state.replicas["car_count"]
        self._lanes = lanes
        self._route_table = route_table
        self._trips = trips
        self._trip_indices: dict[str, int] = {}
        self._vehicle_ids = np.empty(0, object)  # by trip; it may be longer than `trips`

    @cached_property
    def positions(self) -> SumoPositions:
        """The converter to SUMO's lanes and positions."""
        return SumoPositions(self._scenario.network, self._scenario.tables)

    @property
    def time_s(self) -> float:
        """The scenario's clock."""
        return round(float(self._state.replicas["now_s"][0]), 6)

    @property
    def seats(self) -> Ints:
        """The seats of the cars on the road, in order of departure."""
        return self._state.seats[0, : self._car_counts[0]]

    @property
    def trip_indices(self) -> dict[str, int]:
        """The index of each trip, by its vehicle's id."""
        self._index_new_trips()
        return self._trip_indices

    def get_trips(self, seats: Ints) -> Ints:
        """Return the trip of the car in each of `seats`."""
        trips: Ints = self._cars["trip"][seats]
        return trips

    def find_seat(self, vehicle_id: str) -> int | None:
        """Return the seat of a vehicle, or None if it is not on the road."""
        seats = self.seats
        matches = seats[
            self.get_trips(seats) == get_by_id(self.trip_indices, "vehicle", vehicle_id)
        ]
        return int(matches[0]) if len(matches) else None

    def get_lane_row(self, lane_id: str) -> int:
        """Return the row of a lane, which may be internal, in the result of `read_lanes`."""
        return int(self._rows_by_part[self._get_part(lane_id)])

    def get_road_lane(self, lane_id: str) -> int:
        """Return the index in `Network.lanes` of a lane that is not internal."""
        lane = int(self.positions.parts["lane"][self._get_part(lane_id)])
        if self._lanes["edge"][lane] == NONE:
            raise InputError(f"lane {lane_id!r} is inside a junction; name a lane of an edge")
        return lane

    @cached_property
    def light_indices(self) -> dict[str, int]:
        """The index in `Network.programs` of each traffic light, by its id."""
        return {light.name: index for index, light in enumerate(self._scenario.network.programs)}

    def get_light(self, signal_id: str) -> int:
        """Return the index in `Network.programs` of a traffic light."""
        return get_by_id(self.light_indices, "signal", signal_id)

    def read_vehicles(self, seats: Ints) -> Arrays:
        """Return the columns of `Simulation.get_vehicles` for the cars in `seats`."""
        self._index_new_trips()
        values = np.empty((len(_VALUE_NAMES), len(seats)))
        indices = np.empty((2, len(seats)), np.int64)
        positions = self.positions
        origin_x, origin_y = self._network_file.origin
        _read_vehicles(
            *(self._cars, seats, self._lanes, positions.parts, positions.first_parts),
            *(origin_x, origin_y, self._network_file.y_sign, values, indices),
        )
        columns = {"id": self._vehicle_ids[indices[0]], "lane": self._lane_ids[indices[1]]}
        columns.update(zip(_VALUE_NAMES, values, strict=True))
        return columns

    def read_vehicle(self, seat: int) -> dict[str, Any]:
        """Return the values of `Simulation.get_vehicle` for the car in `seat`."""
        car = self._cars[seat]
        columns = self.read_vehicles(np.array([seat], np.int32))
        return {name: column.item() for name, column in columns.items()} | {
            "safe_speed": float(car["safe_speed"]),
            "stop_line_m": float(car["stop_m"]) if car["stop_m"] < FAR_M else math.inf,
        }

    def read_lanes(self) -> Arrays:
        """Return the columns of `Simulation.get_lanes`."""
        seats = self.seats[~self._cars["is_parked"][self.seats]]
        vehicles = self.read_vehicles(seats)
        part_indices, _ = self.positions.convert_position(
            self._cars["front_lane"][seats], self._cars["front_m"][seats]
        )
        rows = self._rows_by_part[part_indices]
        parts = self.positions.parts
        row_count = len(self._parts_by_row)
        counts = np.bincount(rows, minlength=row_count)
        mean_speeds = self._lanes["speed_limit"][parts["lane"][self._parts_by_row]].astype(float)
        speed_sums = np.bincount(rows, vehicles["speed"], row_count)
        np.divide(speed_sums, counts, out=mean_speeds, where=counts > 0)
        is_halting = vehicles["speed"] < STANDING_M_S
        fronts_m = parts["length_m"][self._parts_by_row[rows]] - vehicles["lane_position"]
        queues_m = np.zeros(row_count)
        np.maximum.at(queues_m, rows[is_halting], (fronts_m + vehicles["length"])[is_halting])
        return {
            "id": self._lane_ids[self._parts_by_row],
            "vehicle_count": counts,
            "halting_count": np.bincount(rows[is_halting], minlength=row_count),
            "mean_speed": mean_speeds,
            "queue_m": queues_m,
        }

    def read_signal(self, signal_id: str) -> dict[str, Any]:
        """Return the values of `Simulation.get_signal`."""
        light = self.get_light(signal_id)
        program = self._scenario.network.programs[light]
        states = self._state.signal_states[0, light, : program.signal_count].tolist()
        lanes = self._scenario.network.lanes
        links: list[tuple[str, str] | None] = [None] * program.signal_count
        for link in np.flatnonzero(self._lanes["program"] == light).tolist():
            ends = lanes[lanes[link].from_lane].name, lanes[lanes[link].to_lane].name
            links[lanes[link].signal_index] = ends
        return {
            "state": "".join(_CHARACTER_BY_STATE[state] for state in states),
            "phases": [phase.state for phase in program.phases],
            "links": links,
        }

    def read_path(self, seat: int, distance_m: float) -> Arrays:
        """Return the columns of `Simulation.get_path` for the car in `seat`."""
        car = self._cars[seat]
        rows = self._route_table.rows
        lane_index = int(car["lane"])
        leg = int(car["leg"])
        start_m = -float(car["along_m"] + car["half_length"])  # from the front to the lane's start
        parts: list[Floats] = []
        while lane_index != NONE and (start_m <= distance_m or not parts):
            lane = self._lanes[lane_index]
            next_index = int(lane["successor"])
            if lane["edge"] != NONE:
                row_index = leg + int(lane["index_in_edge"])
                row = rows[row_index + int(rows["shift"][row_index])]
                lane = self._lanes[row["lane"]]
                next_index = int(row["link"]) if row["arrival_m"] >= UNLIMITED_M else NONE
                leg += int(lane["edge_lane_count"])
            points = self._scenario.tables.points[lane["first_point"] :][: lane["point_count"]]
            distances_m = start_m + np.linspace(0, lane["length_m"], len(points))
            parts.append(np.stack([distances_m, points["x"], points["y"]])[:, min(len(parts), 1) :])
            start_m += float(lane["length_m"])
            lane_index = next_index
        path = np.concatenate(parts, axis=1)
        is_ahead = (path[0] >= 0) & (path[0] <= distance_m)
        distances_m, x, y = path[:, is_ahead] if is_ahead.any() else path[:, -1:]
        origin_x, origin_y = self._network_file.origin
        return {
            "x": origin_x + x,
            "y": origin_y + self._network_file.y_sign * y,
            "distance_m": distances_m,
        }

    @cached_property
    def _lane_ids(self) -> Array:
        return np.array(self.positions.lane_ids, object)

    @cached_property
    def _parts_by_row(self) -> Ints:
        """The first part with each id. A link with no internal lane repeats its incoming lane's."""
        return np.array(list(self.positions.indices_by_id.values()))

    @cached_property
    def _rows_by_part(self) -> Ints:
        first_parts = [self.positions.indices_by_id[name] for name in self.positions.lane_ids]
        return np.searchsorted(self._parts_by_row, first_parts)

    def _get_part(self, lane_id: str) -> int:
        indices = self.positions.indices_by_id
        if str(lane_id) in self._network_file.lane_ids and str(lane_id) not in indices:
            raise InputError(f"lane {lane_id!r} is closed to road vehicles")
        return get_by_id(indices, "lane", lane_id)

    def _index_new_trips(self) -> None:
        if (known_count := len(self._trip_indices)) == len(self._trips):
            return
        if len(self._vehicle_ids) < len(self._trips):
            self._vehicle_ids = np.append(self._vehicle_ids, np.empty(len(self._trips), object))
        for index, trip in enumerate(self._trips[known_count:], known_count):
            self._trip_indices[trip.name] = index
            self._vehicle_ids[index] = trip.name


@jit_no_refcount
def _read_vehicles(
    cars: Array,
    seats: Ints,
    lanes: Array,
    parts: Array,
    first_parts: Ints,
    origin_x: float,
    origin_y: float,
    y_sign: int,
    values: Floats,
    indices: Ints,
) -> None:
    """Write a column of `_VALUE_NAMES` to `values` for each seat, and its trip and SUMO lane."""
    for column in range(len(seats)):
        car = cars[seats[column]]
        x = car.x + car.half_length * car.cos + car.parking_offset_m * car.sin
        y = car.y + car.half_length * car.sin - car.parking_offset_m * car.cos
        values[0, column] = origin_x + x
        values[1, column] = origin_y + y_sign * y
        values[2, column] = y_sign * get_chord_pose(car)[2]
        values[3, column] = car.speed
        values[4, column] = car.acceleration
        values[5, column] = get_length_m(car)
        values[6, column] = 2 * car.half_width
        indices[0, column] = car.trip
        indices[1, column], values[7, column] = locate_position(
            lanes, parts, first_parts, car.front_lane, car.front_m
        )
