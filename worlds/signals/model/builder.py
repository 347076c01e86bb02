"""Build the lane model's tables from those of the `roads` world, and allocate its state."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.roads.demand.lane_choice import UNLIMITED_M
from jostle.worlds.roads.demand.stops import locate_stops
from jostle.worlds.roads.network.model import NONE, Lane
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.signals.model.tables import (
    FOE,
    LANE,
    LANE_STATE,
    ORIGIN,
    ROUTE_LANE,
    STOP,
    TRIP,
    UNLIMITED,
    VEHICLE,
    TrafficState,
    TrafficTables,
)
from jostle.worlds.signals.scenario import SignalScenario

_JAM_SPACING_M = 4.0  # a lower bound on the length of lane for each vehicle, which sizes the state
_DEFAULT_SPEED_DEVIATION = 0.1  # SUMO's, for a passenger car
_MIN_HEADWAY_S = 1.0  # the step; a lower `tau` would not be safe
_COPIED_LANE_FIELDS = (
    "speed_limit",
    "edge",
    "index_in_edge",
    "edge_lane_count",
    "successor",
    "allowed_class_mask",
)


def build_traffic_tables(scenario: SignalScenario) -> TrafficTables:
    """Return the static tables of `scenario`."""
    lanes, foes = _build_lanes(scenario)
    routes = _build_routes(scenario, lanes)
    trips, stops = _build_trips(scenario)
    origins = lanes["edge"][routes["lane"][trips["first_row"]]]
    order = np.lexsort((trips["depart_s"], origins))
    origin_starts = np.append(0, np.cumsum(np.unique(origins, return_counts=True)[1]))
    return TrafficTables(lanes, foes, routes, trips[order], origin_starts, stops)


def create_traffic_state(tables: TrafficTables, episodes: Array) -> TrafficState:
    """Allocate the state of one replica for each of `episodes`, which are `EPISODE` records."""
    jam_count = len(tables.lanes) + math.ceil(tables.lanes["length_m"].sum() / _JAM_SPACING_M)
    return TrafficState(
        episodes=episodes,
        vehicles=np.zeros((len(episodes), min(len(tables.trips), jam_count)), VEHICLE),
        lane_states=np.zeros((len(episodes), len(tables.lanes)), LANE_STATE),
        origins=np.zeros((len(episodes), len(tables.origin_starts) - 1), ORIGIN),
    )


def _build_lanes(scenario: SignalScenario) -> tuple[Array, Array]:
    """Return the `LANE` and `FOE` tables."""
    network_lanes = scenario.network.lanes
    lanes = np.zeros(len(network_lanes), LANE)
    for name in _COPIED_LANE_FIELDS:
        lanes[name] = scenario.tables.lanes[name]
    lanes["edge_lane_count"][lanes["edge"] == NONE] = 0
    lanes["length_m"] = scenario.lengths_m
    lanes["yield_line_m"] = [lane.internal_stop_line_m for lane in network_lanes]
    lanes["default_state"] = [_get_default_state(lane) for lane in network_lanes]
    lanes["program"] = [lane.program for lane in network_lanes]

    zones = scenario.tables.zones[::-1]  # so that the first zone of two links replaces the others
    conflicts_m = dict(
        zip(
            zones[["lane", "foe_lane"]].tolist(),
            zones[["closest_m", "foe_closest_m"]].tolist(),
            strict=True,
        )
    )
    links_by_junction = defaultdict[int, list[tuple[int, Lane]]](list)
    for index, lane in enumerate(network_lanes):
        if lane.edge == NONE and lane.index != NONE:
            links_by_junction[lane.junctions[0]].append((index, lane))
    foes: list[tuple[Any, ...]] = []
    for links in links_by_junction.values():
        for index, link in links:
            lanes["first_foe"][index] = len(foes)
            for foe_index, foe in links:
                has_priority = link.yield_mask >> foe.index & 1
                is_foe = has_priority or foe.yield_mask >> link.index & 1
                if is_foe and foe.from_lane != link.from_lane:
                    # Links whose paths do not touch have no conflict area.
                    positions_m = conflicts_m.get((index, foe_index), (-UNLIMITED, -UNLIMITED))
                    foes.append(
                        (foe_index, *positions_m, has_priority, foe.to_lane == link.to_lane)
                    )
            lanes["end_foe"][index] = len(foes)
    return lanes, np.array(foes, FOE)


def _get_default_state(link: Lane) -> SignalState:
    if link.has_stop_sign:
        return SignalState.STOP_THEN_GO
    return SignalState.GIVE_WAY if link.yield_mask else SignalState.GREEN


def _build_routes(scenario: SignalScenario, lanes: Array) -> Array:
    """Return the `ROUTE_LANE` table, which has the rows of the scenario's route table."""
    entries = scenario.schedule_and_routes[1].rows
    routes = np.zeros(len(entries), ROUTE_LANE)
    for name in ("lane", "link", "shift", "continuation_m"):
        routes[name] = entries[name]
    lane = entries["lane"]
    next_leg = np.arange(len(routes)) + (lanes["edge_lane_count"] - lanes["index_in_edge"])[lane]
    routes["next_row"] = next_leg + lanes["index_in_edge"][lanes["successor"][entries["link"]]]
    fraction = entries["arrival_m"] / np.maximum(scenario.tables.lanes["length_m"][lane], 0.01)
    arrival_m = np.minimum(fraction, 1) * lanes["length_m"][lane]
    routes["arrival_m"] = np.where(entries["arrival_m"] < UNLIMITED_M, arrival_m, UNLIMITED)
    return routes


def _build_trips(scenario: SignalScenario) -> tuple[Array, Array]:
    """Return the `TRIP` and `STOP` tables."""
    departures = scenario.schedule_and_routes[0].departures
    departures = departures[~np.isin(departures["trip"], scenario.calibrator_trips)]
    source_trips = [scenario.trips[index] for index in departures["trip"]]
    types = [trip.vehicle_type for trip in source_trips]
    trips = np.zeros(len(departures), TRIP)
    for name in ("depart_s", "lane_mask", "vehicle_class_mask", "length_m", "start_fraction"):
        trips[name] = departures[name]
    trips["first_row"] = departures["leg"]
    trips["max_speed"] = np.minimum(departures["max_speed"], departures["desired_max_speed"])
    trips["depart_speed"] = departures["speed"]
    trips["destination"] = [trip.edges[-1] for trip in source_trips]
    for name in ("min_gap_m", "acceleration", "headway_s", "imperfection", "speed_factor"):
        trips[name] = [getattr(vehicle_type, name) for vehicle_type in types]
    trips["headway_s"] = np.maximum(trips["headway_s"], _MIN_HEADWAY_S)
    trips["speed_deviation"] = [
        _DEFAULT_SPEED_DEVIATION
        if vehicle_type.speed_deviation is None
        else vehicle_type.speed_deviation
        for vehicle_type in types
    ]
    edges = scenario.network.edges
    stops = [
        [
            (
                stop.edge,
                stop.position_fraction * edges[stop.edge].nominal_length_m,
                stop.duration_s,
                stop.until_s,
            )
            for _, stop in locate_stops(trip.edges, trip.stops)
            if not stop.speed
        ]
        for trip in source_trips
    ]
    trips["end_stop"] = np.cumsum([len(part) for part in stops])
    trips["first_stop"][1:] = trips["end_stop"][:-1]
    return trips, np.array([stop for part in stops for stop in part], STOP)
