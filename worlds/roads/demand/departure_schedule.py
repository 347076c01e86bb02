"""Convert trips into the table of departures that the insertion kernel reads."""

import random

import numpy as np

from jostle.worlds.arrays import Array, Ints
from jostle.worlds.roads.demand.departure_tables import DEPARTURE
from jostle.worlds.roads.demand.lane_choice import UNLIMITED_M
from jostle.worlds.roads.demand.route_table import RouteSpec, RouteTable
from jostle.worlds.roads.demand.stops import UNLIMITED_SPEED_M_S, Stop
from jostle.worlds.roads.demand.trips import LaneRule, PositionRule, SpeedRule, Trip
from jostle.worlds.roads.network.model import NONE, Network

_MIN_ARRIVAL_SPEED_M_S = 1.0  # a car must cross its arrival position to arrive
_TYPE_FIELDS = (
    "min_gap_m",
    "vehicle_class_mask",
    "length_m",
    "width_m",
    "max_speed",
    "desired_max_speed",
    "acceleration",
)
_BEST_LANE_HORIZON_M = 3000.0  # as in SUMO, a lane that continues this far counts as a best lane


def build_departures(
    network: Network, lanes: Array, route_table: RouteTable, trips: list[Trip]
) -> Array:
    """Return a `DEPARTURE` row for each routed trip, and add its route to `route_table`.

    Args:
        lanes: The network's table of `LANE` records.
    """
    lane_biases = random.Random(0).choices((-1, 1), k=len(trips))
    routes = [
        RouteSpec(
            trip.edges,
            trip.vehicle_type.vehicle_class_mask,
            trip.end_fraction,
            trip.stops + _list_arrival_waypoints(trip),
            lane_bias,
        )
        for trip, lane_bias in zip(trips, lane_biases, strict=True)
    ]
    distinct = list(dict.fromkeys(routes))
    first_rows = dict(zip(distinct, route_table.add_routes(distinct).tolist(), strict=True))

    departures = np.zeros(len(trips), DEPARTURE)
    departures["trip"] = np.arange(len(trips))
    departures["leg"] = [first_rows[route] for route in routes]
    for field in ("depart_s", "lane_rule", "position_rule", "speed_rule", "start_fraction"):
        departures[field] = [getattr(trip, field) for trip in trips]
    for field in _TYPE_FIELDS:
        departures[field] = [getattr(trip.vehicle_type, field) for trip in trips]
    departures["index_in_edge"] = [_find_given_lane(network, trip) for trip in trips]
    departures["max_start_fraction"] = list(map(_get_max_start_fraction, trips))
    departures["speed"] = [
        trip.depart_speed if trip.speed_rule == SpeedRule.GIVEN else UNLIMITED_SPEED_M_S
        for trip in trips
    ]
    departures["speed_factor"] = [
        trip.speed_factor or trip.vehicle_type.speed_factor for trip in trips
    ]
    departures["is_speed_factor_final"] = [trip.speed_factor is not None for trip in trips]
    departures["lane_mask"] = _compute_lane_masks(departures, lanes, route_table.rows)
    # SUMO lets a vehicle's rear start before its lane. Here crossing traffic could hit it there.
    crossed_edges = lanes["edge"][lanes["successor"][lanes["has_conflict"]]]
    departures["may_overhang"] = (departures["position_rule"] != PositionRule.BASE) & ~np.isin(
        [trip.edges[0] for trip in trips], crossed_edges
    )
    return departures


def _list_arrival_waypoints(trip: Trip) -> tuple[Stop, ...]:
    """Return a waypoint at the trip's end if it has an arrival lane or speed, and else none."""
    if trip.arrival_lane_index == NONE and trip.arrival_speed is None:
        return ()
    speed = UNLIMITED_SPEED_M_S if trip.arrival_speed is None else trip.arrival_speed
    speed = max(speed, _MIN_ARRIVAL_SPEED_M_S)
    return (Stop(trip.edges[-1], trip.arrival_lane_index, trip.end_fraction, speed=speed),)


def _get_max_start_fraction(trip: Trip) -> float:
    """Return the furthest position at which a trip may start: its first stop, or its end."""
    if trip.stops and trip.stops[0].edge == trip.edges[0]:
        fraction = trip.stops[0].position_fraction
    else:
        fraction = trip.end_fraction if len(trip.edges) == 1 else 1.0
    return fraction if fraction >= trip.start_fraction else 1.0


def _find_given_lane(network: Network, trip: Trip) -> int:
    """Return the position of a trip's `lane_index` in its first edge, or `NONE` if it has none."""
    if trip.lane_rule == LaneRule.GIVEN:
        for index_in_edge, lane_index in enumerate(network.edges[trip.edges[0]].lanes):
            if network.lanes[lane_index].index == trip.lane_index:
                return index_in_edge
    return NONE


def _compute_lane_masks(departures: Array, lanes: Array, route_rows: Array) -> Ints:
    """Return the `lane_mask` of each departure, from its lane rule and its route's first leg."""
    rules = departures["lane_rule"]
    lane_counts = lanes["edge_lane_count"][route_rows["lane"][departures["leg"]]]
    open_masks = np.zeros(len(departures), np.int64)
    selected_masks = np.zeros(len(departures), np.int64)
    for offset in range(lane_counts.max(initial=0)):
        entries = route_rows[departures["leg"] + np.minimum(offset, lane_counts - 1)]
        class_masks = lanes["allowed_class_mask"][entries["lane"]]
        is_open = (offset < lane_counts) & (class_masks & departures["vehicle_class_mask"] != 0)
        is_selected = np.select(
            [
                rules == LaneRule.GIVEN,
                rules == LaneRule.FIRST,
                rules == LaneRule.ALLOWED,
                rules >= LaneRule.BEST,
            ],
            [
                departures["index_in_edge"] == offset,
                open_masks == 0,
                (entries["link"] != NONE) | (entries["arrival_m"] < UNLIMITED_M),
                (entries["shift"] == 0) | (entries["continuation_m"] > _BEST_LANE_HORIZON_M),
            ],
            default=True,
        )
        open_masks |= is_open.astype(np.int64) << offset
        selected_masks |= (is_open & is_selected).astype(np.int64) << offset
    return np.where(selected_masks, selected_masks, open_masks)


def group_by_origin(departures: Array, trips: list[Trip]) -> tuple[Array, Ints, Ints]:
    """Sort `departures` into one queue for each origin edge and `lane_mask`, keeping their order.

    Returns:
        The sorted departures, and the `queue_starts` and `origin_starts` of a `DepartureSchedule`.
    """
    origins = np.array([trip.edges[0] for trip in trips], np.int64)
    keys = origins << 32 | departures["lane_mask"]
    queue_keys, queue_sizes = np.unique(keys, return_counts=True)
    _, queue_counts = np.unique(queue_keys >> 32, return_counts=True)
    return (
        departures[np.argsort(keys, kind="stable")],
        np.cumsum([0, *queue_sizes]),
        np.cumsum([0, *queue_counts]),
    )
