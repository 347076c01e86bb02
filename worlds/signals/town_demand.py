"""Give a generated town the demand of a real one: main flows, and vehicles of several kinds."""

import random
from collections import defaultdict

from jostle.worlds.roads.demand.trips import SpeedRule, Trip
from jostle.worlds.roads.demand.vehicle_types import (
    CLASS_DEFAULTS,
    DEFAULT_VEHICLE_TYPE,
    VehicleType,
)
from jostle.worlds.roads.network.model import NONE, Network

_THROUGH_FRACTION_RANGE = (0.5, 1.0)  # of a town's trips, which follow the turning ratios
_STRAIGHT_WEIGHT_RANGE = (1.0, 4.0)  # the mean weight of going straight, where a turn has 1
_U_TURN_WEIGHT = 0.05
_TURN_LANE_WEIGHT_RANGE = (0.1, 1.3)  # relative to going straight
_SLOW_TOWN_PROBABILITY = 0.25
_SLOW_ACCELERATION_RANGE_M_S2 = (0.7, 2.0)
_MAX_HEAVY_FRACTION = 0.08


def vary_town_trips(network: Network, trips: list[Trip], rng: random.Random) -> list[Trip]:
    """Return random `trips` with new vehicle types, and mostly with new routes.

    A new route enters at the town's boundary, and turns by ratios that are drawn for each street.
    """
    turn_weights = _sample_turn_weights(network, rng)
    entries = sorted(turn_weights.keys() - {edge for row in turn_weights.values() for edge in row})
    entry_weights = [
        len(network.edges[edge].lanes) * rng.lognormvariate(0, 0.5) for edge in entries
    ]
    through_fraction = rng.uniform(*_THROUGH_FRACTION_RANGE) if entries else 0
    car_type = _sample_car_type(rng)
    heavy_type = CLASS_DEFAULTS["bus"]._replace(name="bus")
    heavy_fraction = rng.uniform(0, _MAX_HEAVY_FRACTION)
    speed_rule = rng.choice([SpeedRule.GIVEN, SpeedRule.MAX])
    varied_trips = []
    for trip in trips:
        edges = trip.edges
        if rng.random() < through_fraction:
            edges = _sample_route(turn_weights, rng.choices(entries, entry_weights)[0], rng)
        vehicle_type = heavy_type if rng.random() < heavy_fraction else car_type
        varied_trips.append(
            trip._replace(edges=edges, vehicle_type=vehicle_type, speed_rule=speed_rule)
        )
    return varied_trips


def _sample_turn_weights(network: Network, rng: random.Random) -> dict[int, dict[int, float]]:
    """Return, for each edge that has successors, a random weight for each of them."""
    lanes = network.lanes
    straight_weight = rng.uniform(*_STRAIGHT_WEIGHT_RANGE)
    weights = defaultdict[int, dict[int, float]](dict)
    for link in lanes:
        if link.edge == NONE:
            start = lanes[link.from_lane]
            end = lanes[link.to_lane]
            is_u_turn = start.junctions[0] == end.junctions[1]
            mean = _U_TURN_WEIGHT if is_u_turn else straight_weight if link.is_straight else 1
            if link.internal_stop_line_m and len(start.links) == 1:  # a lane for left turns
                mean = straight_weight * rng.uniform(*_TURN_LANE_WEIGHT_RANGE)
            lane_count = len(network.edges[end.edge].lanes)
            weights[start.edge][end.edge] = mean * lane_count * rng.gammavariate(2, 1)
    return dict(weights)


def _sample_route(
    turn_weights: dict[int, dict[int, float]], edge: int, rng: random.Random
) -> tuple[int, ...]:
    """Return a random walk from `edge`, which ends at the boundary or before it would loop."""
    route: list[int] = []
    while edge not in route:
        route.append(edge)
        if weights := turn_weights.get(edge):
            edge = rng.choices(list(weights), list(weights.values()))[0]
    return tuple(route)


def _sample_car_type(rng: random.Random) -> VehicleType:
    car_type = DEFAULT_VEHICLE_TYPE._replace(
        length_m=rng.uniform(4.2, 5.2), min_gap_m=min(rng.uniform(1, 4), 2.5)
    )
    if rng.random() < _SLOW_TOWN_PROBABILITY:
        return car_type._replace(acceleration=rng.uniform(*_SLOW_ACCELERATION_RANGE_M_S2))
    return car_type
