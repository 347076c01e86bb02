"""Give cars new routes: after a missed turn, by congestion, and by a scenario's rerouters."""

import random
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.roads.demand.route_table import RouteSpec, RouteTable
from jostle.worlds.roads.demand.routing import Route, Router
from jostle.worlds.roads.demand.stops import Stop, locate_stops
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.network.changes import END_ROUTE, KEEP_DESTINATION, Diversion
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.congestion import (
    REROUTING,
    SAMPLE_TICKS,
    CongestionMonitor,
    compute_sample_weight,
    sample_congestion,
    write_conditions,
)
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import RoadState

# A car that is nearer to a junction than this time, at its speed, keeps its way across it.
_COMMITTED_S = 3.0


class RouteUpdater:
    """The rerouting of all replicas of a whole network.

    Args:
        state: The world's state, whose cars get their new routes in place.
        lanes: The world's `LANE` table, with its current closures and speed limits.
        route_table: The world's routes, to which new ones are appended.
        trips: The world's trips. Call `extend_trips` after appending to them.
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
        self._trips = trips
        self._state = state
        self._lanes = lanes
        self._route_table = route_table
        graph = scenario.router.graph
        self._router = scenario.router.with_conditions(graph.times_s, graph.allowed_class_masks)
        self._monitor = _create_monitor(scenario, lanes, self._router, state.seats.shape[1])
        self._diversions = [
            (diversion, np.isin(lanes["edge"], list(diversion.edges)))
            for diversion in scenario.changes.diversions
        ]

    def extend_trips(self) -> None:
        """Allow for the trips that were added, which congestion does not reroute."""
        if self._monitor and len(self._monitor.trips) < len(self._trips):
            trips = np.zeros(2 * len(self._trips), REROUTING)
            trips[: len(self._monitor.trips)] = self._monitor.trips
            self._monitor = self._monitor._replace(trips=trips)

    def update_routes(self, has_stranded_cars: bool) -> None:
        """Reroute the cars that need it after a step.

        Args:
            has_stranded_cars: Whether some car has `needs_reroute`.
        """
        if not (has_stranded_cars or self._monitor or self._diversions):
            return
        replicas = self._state.replicas
        for replica_index, tick in enumerate(replicas["tick"].tolist()):
            is_sampled = self._monitor and tick % SAMPLE_TICKS == 0
            has_work = has_stranded_cars or is_sampled or self._diversions
            if not has_work or replicas["over"][replica_index]:
                continue
            if has_stranded_cars:
                self._reroute_stranded_cars(replica_index)
            if self._monitor and is_sampled:
                self._reroute_delayed_cars(self._monitor, replica_index, tick)
            if self._diversions:
                self._apply_diversions(replica_index)

    def _reroute_delayed_cars(
        self, monitor: CongestionMonitor, replica_index: int, tick: int
    ) -> None:
        """Measure congestion, and reroute the cars that are due to take a faster route."""
        state = self._state
        cars = state.cars[replica_index]
        seats = state.seats[replica_index, : state.replicas["car_count"][replica_index]]
        slowdowns = state.edge_slowdowns[replica_index]
        due_count = sample_congestion(monitor, cars, seats, tick, slowdowns, self._route_table.rows)
        for seat in monitor.due_seats[:due_count]:  # the router now has this replica's conditions
            self._reroute_car(cars[seat], self._get_remainder(cars[seat]))

    def _update_router(self, replica_index: int) -> None:
        """Give the router a replica's current travel times, and the current closures."""
        write_conditions(self._lanes, self._state.edge_slowdowns[replica_index], self._router.graph)

    def _get_remainder(self, car: Any) -> RouteSpec:
        return self._route_table.get_remaining_route(int(car["leg"]), int(car["served_stop_count"]))

    def _reroute_stranded_cars(self, replica_index: int) -> None:
        """Continue each route that ends in the wrong lane by one of that lane's links, if any."""
        cars = self._state.cars[replica_index]
        for seat in np.flatnonzero(cars["needs_reroute"]):
            car = cars[seat]
            car["needs_reroute"] = False
            car["rerouted_dead_end"] = lane = int(car["dead_end"])
            route = self._get_remainder(car)
            edge = self._scenario.network.lanes[lane].edge
            if edge in route.edges:
                kept_count = route.edges.index(edge) + 1
                self._update_router(replica_index)
                self._continue_route(car, route, kept_count, lane)

    def _reroute_car(self, car: Any, route: RouteSpec, destination: int = NONE) -> None:
        """Send a car the fastest way to its stops and destination, or else to `destination`."""
        if route.stops and route.edges[0] in route.edges[1:]:
            return  # a new route could not tell on which visit of this edge a stop is due
        network = self._scenario.network
        lane = network.lanes[car["lane"]]
        remaining_m = lane.length_m - car["along_m"] - car["half_length"]
        if lane.edge == NONE:
            remaining_m += network.get_edge_length_m(route.edges[0])
        kept_count = 1
        while kept_count < len(route.edges) and remaining_m < _COMMITTED_S * car["speed"]:
            remaining_m += network.get_edge_length_m(route.edges[kept_count])
            kept_count += 1
        if destination != NONE:
            stops = [
                stop for index, stop in locate_stops(route.edges, route.stops) if index < kept_count
            ]
            edges = route.edges[:kept_count] + (destination,) * (
                destination != route.edges[kept_count - 1]
            )
            route = route._replace(edges=edges, end_fraction=1.0, stops=tuple(stops))
        self._continue_route(car, route, kept_count, NONE)

    def _continue_route(self, car: Any, route: RouteSpec, kept_count: int, exit_lane: int) -> None:
        """Replace a route after its first `kept_count` edges. If there is no way, do nothing.

        Args:
            exit_lane: The lane by which the car must leave the last kept edge, or NONE for any.
        """
        mask = route.vehicle_class_mask
        edges = route.edges[:kept_count]
        goals = [route.edges[index] for index in self._iter_goal_indices(car, route, kept_count)]
        if exit_lane != NONE:
            onward = (
                self._router.find_route_from_lane(exit_lane, tuple(goals), mask) if goals else None
            )
            if not onward:
                return
            edges += onward
        else:
            for start, goal in pairwise((edges[-1], *goals)):
                part = self._router.find_route(start, goal, mask, float(car["max_speed"]))
                if not part or len(part) < 2:  # a loop back to the same edge stays as planned
                    return
                edges += part[1:]
        self._assign_route(car, route._replace(edges=edges))

    def _iter_goal_indices(self, car: Any, route: RouteSpec, kept_count: int) -> Iterator[int]:
        """Yield the positions in `route`, from `kept_count` on, of the edges that must remain."""
        via_edges = self._trips[car["trip"]].via_edges
        stop_indices = {index for index, _ in locate_stops(route.edges, route.stops)}
        for index in range(kept_count, len(route.edges)):
            if (
                index in stop_indices
                or route.edges[index] in via_edges
                or index + 1 == len(route.edges)
            ):
                yield index

    def _assign_route(self, car: Any, route: RouteSpec) -> None:
        """Put a car on `route`, which starts with its current leg, unless it is on that already."""
        remainder = self._get_remainder(car)
        if route.edges == remainder.edges or self._router.find_tight_turns(
            route.edges, route.vehicle_class_mask
        ):
            return
        # A stop that is being served stays the first one, so its parking space is freed later.
        stops: tuple[Stop, ...] = route.stops or remainder.stops[: int(car["dwell_s"] > 0)]
        car["leg"] = self._route_table.add_routes([route._replace(stops=stops)])[0]
        car["served_stop_count"] = car["shift"] = 0
        car["reroute_count"] += 1

    def _apply_diversions(self, replica_index: int) -> None:
        """Let each active rerouter consider the cars on its edges that it has not yet."""
        replica = self._state.replicas[replica_index]
        now_s = replica["now_s"]
        active = [pair for pair in self._diversions if pair[0].begin_s <= now_s < pair[0].end_s]
        if not active:
            return
        cars = self._state.cars[replica_index]
        seats = self._state.seats[replica_index, : replica["car_count"]]
        seats = seats[~cars["has_met_rerouter"][seats]]
        lanes = cars["lane"][seats]
        for diversion, is_trigger_lane in active:
            for seat in seats[is_trigger_lane[lanes]]:
                car = cars[seat]
                car["has_met_rerouter"] = True
                rng = random.Random(f"{replica['rng_key']} {car['trip']} {replica['tick']}")
                type_name = self._trips[car["trip"]].vehicle_type.name
                applies = type_name in diversion.type_names or not diversion.type_names
                if applies and rng.random() < diversion.probability:
                    self._divert_car(replica_index, car, diversion, rng)

    def _divert_car(
        self, replica_index: int, car: Any, diversion: Diversion, rng: random.Random
    ) -> None:
        """Give a car one of a rerouter's routes or destinations, or a way round its closures."""
        route = self._get_remainder(car)
        if diversion.routes:
            edges: Route = _sample_key(diversion.routes, rng)
            if route.edges[0] in edges:
                edges = edges[edges.index(route.edges[0]) :]
                self._assign_route(car, route._replace(edges=edges, end_fraction=1.0))
            return
        mask = route.vehicle_class_mask
        is_blocked = any(diversion.closed_edges.get(edge, 0) & mask for edge in route.edges)
        if diversion.closed_edges and not is_blocked:
            return
        self._update_router(replica_index)
        for edge, closed_mask in diversion.closed_edges.items():
            self._router.graph.allowed_class_masks[
                self._scenario.network.edges[edge].lanes
            ] &= ~closed_mask
        destination = KEEP_DESTINATION
        # With a closure, only a car that cannot reach its destination gets another.
        if diversion.destinations and not (
            is_blocked and self._router.find_route(route.edges[0], route.edges[-1], mask)
        ):
            destination = _sample_key(diversion.destinations, rng)
        if destination == END_ROUTE:
            self._assign_route(car, RouteSpec(route.edges[:1], mask))
        else:
            self._reroute_car(car, route, NONE if destination == KEEP_DESTINATION else destination)


def _sample_key[Key](weights: dict[Key, float], rng: random.Random) -> Key:
    return rng.choices(list(weights), list(weights.values()))[0]


def _create_monitor(
    scenario: RoadScenario, lanes: Array, router: Router, seat_count: int
) -> CongestionMonitor | None:
    """Return the monitor of a scenario's congestion, or None if no route depends on it."""
    trips = np.zeros(len(scenario.trips), REROUTING)
    trips["at_departure"] = [trip.reroutes_at_departure for trip in scenario.trips]
    trips["period_ticks"] = np.ceil(
        [trip.rerouting_period_s / STEP_S - 1e-6 for trip in scenario.trips]
    )
    if not (
        trips["at_departure"].any() or trips["period_ticks"].any() or scenario.changes.diversions
    ):
        return None
    configuration = scenario.configuration
    interval_s = configuration.get_time("device.rerouting.adaptation-interval", 1.0, minimum=0)
    step_count = configuration.get_number("device.rerouting.adaptation-steps", 180, minimum=0)
    edges = scenario.network.edges
    return CongestionMonitor(
        lanes,
        router.graph,
        np.array([len(edge.lanes) for edge in edges]),
        trips,
        compute_sample_weight(interval_s * step_count) if interval_s else 0.0,
        np.zeros((len(edges), 2)),
        np.zeros(seat_count, np.int32),
    )
