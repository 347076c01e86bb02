"""Build trips during a run, and add them to the schedule that the step kernel reads."""

from collections.abc import Sequence

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.departure_schedule import build_departures
from jostle.worlds.roads.demand.departure_tables import DEPARTURE
from jostle.worlds.roads.demand.itineraries import Itinerary, build_routes
from jostle.worlds.roads.demand.route_table import RouteTable
from jostle.worlds.roads.demand.routing import Route
from jostle.worlds.roads.demand.trips import LaneRule, PositionRule, SpeedRule, Trip
from jostle.worlds.roads.demand.vehicle_types import VehicleType
from jostle.worlds.roads.ids import get_by_id
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.state import RoadState
from jostle.worlds.roads.sumo.demand_reader import find_size_problem


def get_vehicle_type(scenario: RoadScenario, type_id: str) -> VehicleType:
    """Return the scenario's `vType` with this id.

    Raises:
        InputError: If there is none, or if it is not a road vehicle of a valid size.
    """
    vehicle_type = get_by_id(scenario.type_definitions.get_types(), "vehicle type", type_id)
    if not vehicle_type.vehicle_class_mask:
        raise InputError(f"vehicle type {type_id!r} is not a road vehicle")
    if problem := find_size_problem(vehicle_type):
        raise InputError(f"a vehicle cannot have {problem}")
    return vehicle_type


def plan_route(scenario: RoadScenario, edge_ids: Sequence[str], vehicle_type: VehicleType) -> Route:
    """Return the route along `edge_ids`, with the fastest way between two that do not meet.

    Raises:
        InputError: If an edge is unknown, or a vehicle of that type cannot drive the route.
    """
    edge_indices = scenario.network.files[0].edge_indices
    edges = tuple(get_by_id(edge_indices, "edge", edge_id) for edge_id in edge_ids)
    if not edges:
        raise InputError("route needs at least one edge id; got route=[]")
    if NONE in edges:
        raise InputError(f"edge {edge_ids[edges.index(NONE)]!r} is closed to road vehicles")
    itinerary = Itinerary(vehicle_type.vehicle_class_mask, vehicle_type.max_speed, edges)
    planned = build_routes(scenario.router, [itinerary], repairs_gaps=True)[itinerary]
    if planned.problem or planned.change == "shortened":
        problem = planned.problem or "a U-turn that is too tight"
        raise InputError(f"route={list(edge_ids)} has {problem} for a {vehicle_type.vehicle_class}")
    return planned.edges


def set_departure(
    scenario: RoadScenario,
    trip: Trip,
    lane: int | None,
    position_m: float | None,
    speed: float | None,
) -> Trip:
    """Return `trip` with the lane, the position of its front and the speed that are not None.

    Raises:
        InputError: If the lane or the position is not on the route's first edge.
    """
    edge = scenario.network.edges[trip.edges[0]]
    if lane is not None:
        mask = trip.vehicle_type.vehicle_class_mask
        record = scenario.network.lanes[lane]
        if lane not in scenario.router.get_allowed_lanes(trip.edges[0], mask):
            raise InputError(
                f"lane {record.name!r} is not a lane of the route's first edge, {edge.name!r}, "
                f"that a {trip.vehicle_type.vehicle_class} may use"
            )
        trip = trip._replace(lane_rule=LaneRule.GIVEN, lane_index=record.index)
    if position_m is not None:
        if position_m > edge.nominal_length_m:
            raise InputError(
                f"lane_position={position_m:g} is beyond the end of edge {edge.name!r}, "
                f"at {edge.nominal_length_m:g} m"
            )
        fraction = position_m / edge.nominal_length_m
        trip = trip._replace(position_rule=PositionRule.GIVEN, start_fraction=fraction)
    if speed is not None:
        trip = trip._replace(speed_rule=SpeedRule.GIVEN, depart_speed=speed)
    return trip


class AddedDepartures:
    """The added trips of the first replica that have yet to depart, in a queue for each edge.

    `RoadState.departure_counts` has a spare column for each edge, after the scenario's queues.

    Attributes:
        schedule: The scenario's schedule with those queues.
    """

    def __init__(self, scenario: RoadScenario, state: RoadState, route_table: RouteTable) -> None:
        self._scenario = scenario
        self._route_table = route_table
        self._base = self.schedule = scenario.schedule_and_routes[0]
        self._inserted_counts = state.departure_counts[0, len(self._base.queue_starts) - 1 :]
        self._queues: dict[int, Array] = {}  # by edge
        self._buffer = self._base.departures

    def add_trip(self, trip: Trip, trip_index: int) -> Array:
        """Queue a trip, update `schedule`, and return the trip's `DEPARTURE` as an array of one."""
        scenario = self._scenario
        departures = build_departures(
            scenario.network, scenario.tables.lanes, self._route_table, [trip]
        )
        departures["trip"] = trip_index
        counts = zip(self._queues.items(), self._inserted_counts, strict=False)
        self._queues = {
            edge: queue[count:] for (edge, queue), count in counts if count < len(queue)
        }
        self._inserted_counts[:] = 0
        queue = self._queues.get(trip.edges[0], departures[:0])
        self._queues[trip.edges[0]] = np.concatenate([queue, departures])
        self._update_schedule()
        return departures

    def _update_schedule(self) -> None:
        base = self._base
        base_count = len(base.departures)
        ends = base_count + np.cumsum([len(queue) for queue in self._queues.values()])
        if ends[-1] > len(self._buffer):
            self._buffer = np.zeros(2 * ends[-1] - base_count, DEPARTURE)
            self._buffer[:base_count] = base.departures
        self._buffer[base_count : ends[-1]] = np.concatenate(list(self._queues.values()))
        # The added queues come first, so that a backlog cannot keep them waiting. The range from
        # their end back to the scenario's first queue is empty.
        added_starts = len(base.queue_starts) - 1 + np.arange(len(ends) + 1)
        self.schedule = base._replace(
            departures=self._buffer[: ends[-1]],
            queue_starts=np.concatenate([base.queue_starts, ends]),
            origin_starts=np.concatenate([added_starts, base.origin_starts]),
            max_insertion_count=base.max_insertion_count + len(ends),
        )
