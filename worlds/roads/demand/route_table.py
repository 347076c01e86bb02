"""Routes as kernels follow them: for each lane, the next link and the lane changes to make.

A route is a sequence of legs in one table. A leg is one edge of the route, with a row for each of
its lanes, and is identified by the index of its first row.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Ints, build_record_dtype
from jostle.worlds.roads.demand.lane_choice import UNLIMITED_M, LaneGraph, choose_lanes
from jostle.worlds.roads.demand.routing import Route
from jostle.worlds.roads.demand.stops import STOP, Stop, locate_stops
from jostle.worlds.roads.network.model import NONE, Network

# One lane of one leg. Distances are from the start of the lane.
ROUTE_ENTRY = build_record_dtype(
    lane=i32,
    link=i32,  # the link to take next, or NONE if the route does not continue from this lane
    continuation_m=f32,  # how far the route can be followed without a lane change
    arrival_m=f32,  # where the trip ends, on the last leg; UNLIMITED_M on the others
    first_stop=i32,  # with `end_stop`, the range of the whole route's stops in the stop table
    end_stop=i32,
    vehicle_class_mask=i32,
    shift=np.int8,  # the lane changes to make, positive to the left: SUMO's best lane offset
    lane_bias=np.int8,
)


class RouteSpec(NamedTuple):
    """A route to add to a `RouteTable`. `end_fraction` is the arrival position on the last edge."""

    edges: Route
    vehicle_class_mask: int
    end_fraction: float = 1.0
    stops: tuple[Stop, ...] = ()
    lane_bias: int = 0  # between equally good lanes, 1 prefers the left and −1 the right


class RouteTable:
    """Growing tables of routes and their stops.

    Attributes:
        rows: The `ROUTE_ENTRY` records. Adding a route replaces this array.
        stops: The `STOP` records, likewise.
    """

    def __init__(self, network: Network, lane_table: Array) -> None:
        self.rows = self._row_buffer = np.zeros(0, ROUTE_ENTRY)
        self.stops = self._stop_buffer = np.zeros(0, STOP)
        self.network = network
        self._first_lane = np.array([edge.lanes.start for edge in network.edges])
        self._lane_count = np.array([len(edge.lanes) for edge in network.edges])
        self._scratch = np.zeros((3, self._lane_count.max()))
        links = [
            [link_index for link_index in lane.links if not network.lanes[link_index].is_too_tight]
            for lane in network.lanes
        ]
        self._graph = LaneGraph(
            lane_table,
            np.cumsum([0, *map(len, links)]),
            np.array([link for lane_links in links for link in lane_links], i32),
            np.zeros(len(lane_table), i32),
        )

    def copy(self) -> RouteTable:
        """Return a table with the same routes, which can be changed without changing this one."""
        table = copy(self)
        table.rows = table._row_buffer = self.rows.copy()
        table.stops = table._stop_buffer = self.stops.copy()
        return table

    def add_routes(self, routes: Sequence[RouteSpec]) -> Ints:
        """Compute and append the rows of `routes`, and return the first leg of each route."""
        edges = np.array([edge for route in routes for edge in route.edges], int)
        counts = self._lane_count[edges]
        leg_starts = np.append(0, np.cumsum(counts))
        first_legs = np.cumsum([0, *(len(route.edges) for route in routes)])
        route_of_row = np.repeat(np.arange(len(routes)), np.diff(leg_starts[first_legs]))
        rows = np.zeros(leg_starts[-1], ROUTE_ENTRY)
        rows["lane"] = np.arange(len(rows)) + np.repeat(
            self._first_lane[edges] - leg_starts[:-1], counts
        )
        for name in ("vehicle_class_mask", "lane_bias"):
            rows[name] = np.array([getattr(route, name) for route in routes])[route_of_row]
        is_last_leg = np.arange(len(rows)) >= leg_starts[first_legs[1:] - 1][route_of_row]
        end_fractions = np.array([route.end_fraction for route in routes])[route_of_row]
        arrivals_m = self._graph.lanes["length_m"][rows["lane"]] * end_fractions
        rows["arrival_m"] = np.where(is_last_leg, arrivals_m, UNLIMITED_M)

        first_row = len(self.rows)
        stops = list[tuple[float, ...]]()
        stop_starts = [len(self.stops)]
        for route, first_leg in zip(routes, first_legs, strict=False):
            for index, stop in locate_stops(route.edges, route.stops):
                stops.append((*stop, first_row + leg_starts[first_leg + index], NONE))
            stop_starts.append(len(self.stops) + len(stops))
        rows["first_stop"] = np.array(stop_starts[:-1])[route_of_row]
        rows["end_stop"] = np.array(stop_starts[1:])[route_of_row]
        self.append_records(rows, np.array(stops, STOP))
        choose_lanes(self._graph, self.rows, first_row, self.stops, self._scratch)
        first_rows: Ints = first_row + leg_starts[first_legs[:-1]]
        return first_rows

    def append_records(self, rows: Array, stops: Array) -> None:
        """Append `ROUTE_ENTRY` and `STOP` records as they are."""
        self.rows, self._row_buffer = _append_to_buffer(self.rows, self._row_buffer, rows)
        self.stops, self._stop_buffer = _append_to_buffer(self.stops, self._stop_buffer, stops)

    def set_closures(self, closed_class_masks: Ints) -> None:
        """Choose the lanes of all routes again, to avoid lanes that are closed to their classes."""
        if not np.array_equal(closed_class_masks, self._graph.closed_class_masks):
            self._graph = self._graph._replace(closed_class_masks=closed_class_masks.astype(i32))
            choose_lanes(self._graph, self.rows, 0, self.stops, self._scratch)

    def get_remaining_route(self, leg: int, served_stop_count: int) -> RouteSpec:
        """Return a stored route from `leg` to its end, without its first stops."""
        row = self.rows[leg]
        records = self.stops[row["first_stop"] + served_stop_count : row["end_stop"]]
        stops = tuple(Stop(*record[: len(Stop._fields)]) for record in records.tolist())
        lanes = self.rows["lane"]
        arrivals_m = self.rows["arrival_m"]
        edges = []
        while True:
            lane = self.network.lanes[lanes[leg]]
            edges.append(lane.edge)
            if arrivals_m[leg] < UNLIMITED_M:
                end_fraction = float(arrivals_m[leg] / self._graph.lanes["length_m"][lanes[leg]])
                mask = int(row["vehicle_class_mask"])
                return RouteSpec(tuple(edges), mask, end_fraction, stops, int(row["lane_bias"]))
            leg += len(self.network.edges[lane.edge].lanes)


def _append_to_buffer(used: Array, buffer: Array, records: Array) -> tuple[Array, Array]:
    """Append `records` to `used`, a prefix of `buffer`. Return the new prefix and its buffer."""
    count = len(used) + len(records)
    if count > len(buffer):
        buffer = np.zeros(count + len(used) // 2, buffer.dtype)
        buffer[: len(used)] = used
    buffer[len(used) : count] = records
    return buffer[:count], buffer
