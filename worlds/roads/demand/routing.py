"""Find the fastest routes that a car with a limited turning circle can drive."""

import math
from collections.abc import Sequence
from copy import copy
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.roads.demand.shortest_paths import (
    ROUTE_QUERY,
    ROUTING_LANE,
    QueryBatch,
    RoutingGraph,
    load_or_search_routes,
    search_routes,
)
from jostle.worlds.roads.network.model import NONE, Lane, Network

type Route = tuple[int, ...]

TIGHT_TURN_PENALTY_S = 1e5  # more than any detour


class RoutingPenalties(NamedTuple):
    """The seconds that links add to a route's travel time, with the defaults of SUMO's options."""

    minor_s: float = 1.5  # `weights.minor-penalty`, for each line at which a car must yield
    turnaround_s: float = 5.0  # `weights.turnaround-penalty`
    signal_s: float = 0.0  # `weights.tls-penalty`


class RouteQuery(NamedTuple):
    """A request for the fastest route from any edge of `starts` to any edge of `goals`."""

    starts: Route
    goals: Route
    vehicle_class_mask: int
    max_speed: float = math.inf
    must_leave: bool = False  # the route leaves its only start edge, even if that is a goal


class Router:
    """A search for the fastest routes, by default at free flow. A route is a tuple of edges."""

    def __init__(self, network: Network, penalties: RoutingPenalties | None = None) -> None:
        self.network = network
        self.graph = _build_graph(network, penalties or RoutingPenalties())
        self._top_speed = max((lane.speed_limit for lane in network.lanes), default=0.0)
        self.get_turns = cache(self._find_turns)

    def with_conditions(
        self, lane_times_s: Floats | None = None, allowed_class_masks: Ints | None = None
    ) -> Router:
        """Return a router for the same network under congestion or closures.

        Args:
            lane_times_s: The travel time of each lane and link, or None to keep the present ones.
            allowed_class_masks: The classes that may enter each lane and link, or None likewise.
        """
        graph = self.graph
        if lane_times_s is not None:
            graph = graph._replace(times_s=np.array(lane_times_s, float))
        if allowed_class_masks is not None:
            graph = graph._replace(allowed_class_masks=np.array(allowed_class_masks, np.int64))
        router = copy(self)
        router.graph = graph
        return router

    def find_routes(self, queries: Sequence[RouteQuery]) -> list[Route | None]:
        """Return the fastest route for each query, or None where there is none."""
        batch, order = self._build_batch(queries)
        route_starts, edges = load_or_search_routes(self.graph, batch)
        # Sharing one `int` for each edge saves three quarters of the memory of many routes.
        edge_list = np.arange(len(self.network.edges), dtype=object)[edges].tolist()
        routes: list[Route | None] = [None] * len(queries)
        for index, (first, end) in zip(
            order.tolist(), pairwise(route_starts.tolist()), strict=True
        ):
            if first < end:
                prefix = queries[index].starts if queries[index].must_leave else ()
                routes[index] = (*prefix, *edge_list[first:end])
        return routes

    def find_route(
        self, start: int, goal: int, vehicle_class_mask: int, max_speed: float = math.inf
    ) -> Route | None:
        """Return the fastest route from edge `start` to edge `goal`, or None if there is none."""
        return self.find_routes([RouteQuery((start,), (goal,), vehicle_class_mask, max_speed)])[0]

    def find_route_from_lane(
        self, lane: int, goals: Route, vehicle_class_mask: int
    ) -> Route | None:
        """Return the edges that follow `lane`, for a car that can no longer change lanes.

        Args:
            goals: The edges to visit in order. The last is the destination.

        Returns:
            The route, or None if no drivable one starts with a link of `lane`.
        """
        lanes = self.network.lanes
        links = [link for link in lanes[lane].links if not lanes[link].is_too_tight]
        goal_lanes = self.network.edges[goals[0]].lanes
        edges, _ = self._search_once(links, goal_lanes, vehicle_class_mask)
        route: Route | None = tuple(edges.tolist())
        for start, goal in pairwise(goals):
            part = self.find_route(start, goal, vehicle_class_mask)
            route = route and part and route + part[1:]
        return route if route and not self.find_tight_turns(route, vehicle_class_mask) else None

    def compute_travel_times_s(self, edge: int, vehicle_class_mask: int) -> Floats:
        """Return the cost of the fastest route from the end of `edge` to the end of each lane.

        The result is indexed by lane. It includes penalties, and is infinite for unreachable lanes.
        """
        start_lanes = self.get_allowed_lanes(edge, vehicle_class_mask)
        _, costs_s = self._search_once(start_lanes, (), vehicle_class_mask)
        return costs_s - costs_s[start_lanes].min()

    def find_tight_turns(self, route: Route, vehicle_class_mask: int) -> list[int]:
        """Return the positions in `route` of the edges that no drivable link leads into."""
        drivable_turns, _ = self.get_turns(vehicle_class_mask)
        if drivable_turns.issuperset(pairwise(route)):
            return []
        return [
            index for index, turn in enumerate(pairwise(route), 1) if turn not in drivable_turns
        ]

    def get_allowed_lanes(self, edge: int, vehicle_class_mask: int) -> list[int]:
        """Return the lanes of `edge` that the network file opens to a vehicle class."""
        lanes = self.network.lanes
        return [
            index
            for index in self.network.edges[edge].lanes
            if lanes[index].allowed_class_mask & vehicle_class_mask
        ]

    def _find_turns(
        self, vehicle_class_mask: int
    ) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
        """Return the pairs of edges that a drivable link joins, and those that any link joins."""
        lanes = self.network.lanes
        turns = [
            ((lanes[link.from_lane].edge, lanes[link.to_lane].edge), link.is_too_tight)
            for link in lanes
            if link.edge == NONE and link.allowed_class_mask & vehicle_class_mask
        ]
        return {turn for turn, is_tight in turns if not is_tight}, {turn for turn, _ in turns}

    def _search_once(
        self, sources: Sequence[int], goals: Sequence[int], vehicle_class_mask: int
    ) -> tuple[Ints, Floats]:
        """Return the edges of the fastest route between two sets of lanes, and each lane's cost."""
        batch = QueryBatch(
            np.array([(math.inf, vehicle_class_mask, 0, 1)], ROUTE_QUERY),
            np.cumsum([0, len(sources), len(goals)]),
            np.array([*sources, *goals], np.int64),
        )
        return search_routes(self.graph, batch)[1:]

    def _build_batch(self, queries: Sequence[RouteQuery]) -> tuple[QueryBatch, Ints]:
        """Return `queries` sorted so that they share searches, and their indices in that order."""
        lanes = self.network.lanes
        lane_sets: list[list[int]] = []

        @cache
        def register_set(edges: Route, vehicle_class_mask: int, uses_links: bool) -> int:
            members = [
                lane for edge in edges for lane in self.get_allowed_lanes(edge, vehicle_class_mask)
            ]
            if uses_links:
                members = [link for lane in members for link in lanes[lane].links]
            lane_sets.append(members)
            return len(lane_sets) - 1

        rows = [
            (
                max_speed if max_speed < self._top_speed else math.inf,
                mask,
                register_set(starts, mask, must_leave),
                register_set(goals, mask, False),
            )
            for starts, goals, mask, max_speed, must_leave in queries
        ]
        table = np.array(rows, ROUTE_QUERY)
        order = np.lexsort((table["max_speed"], table["sources"]))
        set_starts = np.cumsum([0, *map(len, lane_sets)])
        set_lanes = np.array([lane for members in lane_sets for lane in members], np.int64)
        return QueryBatch(table[order], set_starts, set_lanes), order


def _build_graph(network: Network, penalties: RoutingPenalties) -> RoutingGraph:
    rows = []
    links: list[int] = []
    for lane in network.lanes:
        siblings = range(0) if lane.edge == NONE else network.edges[lane.edge].lanes
        rows.append(
            (
                *(lane.length_m, _compute_penalty_s(network, lane, penalties)),
                *(lane.edge, lane.to_lane, siblings.start, siblings.stop),
                *(len(links), len(links) + len(lane.links)),
                *(lane.change_left_mask, lane.change_right_mask),
            )
        )
        links += lane.links
    return RoutingGraph(
        np.array(rows, ROUTING_LANE),
        np.array(links, np.int64),
        np.array([lane.length_m / lane.speed_limit for lane in network.lanes], float),
        np.array([lane.allowed_class_mask for lane in network.lanes], np.int64),
    )


def _compute_penalty_s(network: Network, lane: Lane, penalties: RoutingPenalties) -> float:
    """Return what a lane or link costs beyond its travel time. A lane's total is never 0."""
    if lane.edge != NONE:
        return 1e-6
    has_signal = lane.program != NONE
    must_yield = not has_signal and (bool(lane.yield_mask) or lane.has_stop_sign)
    start_junction = network.lanes[lane.from_lane].junctions[0]
    is_turnaround = start_junction == network.lanes[lane.to_lane].junctions[1]
    return (
        penalties.minor_s * (must_yield + (lane.internal_stop_line_m > 0))
        + penalties.turnaround_s * is_turnaround
        + penalties.signal_s * has_signal
        + TIGHT_TURN_PENALTY_S * lane.is_too_tight
    )
