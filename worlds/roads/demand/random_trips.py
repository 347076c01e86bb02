"""Generate random demand for a network whose files define none."""

import math
import random
from functools import cache

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.routing import TIGHT_TURN_PENALTY_S, RouteQuery, Router
from jostle.worlds.roads.demand.shortest_paths import LANE_CHANGE_LENGTH_M
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.demand.vehicle_types import DEFAULT_VEHICLE_TYPE, PASSENGER_MASK
from jostle.worlds.roads.network.model import NONE, Network

_MIN_TRIP_S = 20.0  # of free-flow travel time, where the network is large enough
_FRINGE_BONUS_M = 400.0  # added to the length of a lane that enters or leaves the map
_ORIGIN_COUNT = 512  # bounds the number of shortest-path searches


def generate_random_trips(
    network: Network,
    router: Router,
    seed: int,
    vehicles_per_hour: float,
    begin_s: float,
    end_s: float,
) -> list[Trip]:
    """Return routed car trips between random edges, evenly spaced from `begin_s` to `end_s`.

    Each lane is an origin or destination with a weight of its length times its speed limit. Lanes
    at the fringe of the map get extra weight, to stand for through traffic.

    Raises:
        InputError: If no lane that is open to cars is long enough to depart on.
    """
    rng = random.Random(seed)
    lane_indices = [
        index
        for index, lane in enumerate(network.lanes)
        if lane.edge != NONE and lane.allowed_class_mask & PASSENGER_MASK
    ]
    edges = [network.lanes[index].edge for index in lane_indices]
    origin_weights, destination_weights = _compute_weights(network, lane_indices)
    if not origin_weights.any():
        raise InputError(
            f"{network.files[0].name} has no lane for cars that is over "
            f"{LANE_CHANGE_LENGTH_M:g} m long, so no random trip can depart"
        )
    lane_index_array = np.array(lane_indices)

    @cache
    def get_cumulative_weights(origin: int) -> Floats | None:
        """Return the cumulative weights of the destinations from `origin`, if it has any."""
        travel_s = router.compute_travel_times_s(origin, PASSENGER_MASK)[lane_index_array]
        is_reachable = travel_s < TIGHT_TURN_PENALTY_S
        is_far = travel_s >= min(_MIN_TRIP_S, travel_s[is_reachable].max() / 2)
        weights = np.cumsum(destination_weights * (is_reachable & is_far), dtype=np.float32)
        return weights if weights[-1] > 0 else None

    origins = rng.choices(edges, origin_weights.tolist(), k=_ORIGIN_COUNT)
    queries = []
    for _ in range(math.ceil((end_s - begin_s) * vehicles_per_hour / 3600)):
        origin = destination = rng.choice(origins)
        if (weights := get_cumulative_weights(origin)) is not None:
            destination = edges[np.searchsorted(weights, (1 - rng.random()) * weights[-1])]
        queries.append(RouteQuery((origin,), (destination,), PASSENGER_MASK))
    return [
        Trip(
            str(index),
            begin_s + index * 3600 / vehicles_per_hour,
            DEFAULT_VEHICLE_TYPE,
            route or queries[index].starts,
        )
        for index, route in enumerate(router.find_routes(queries))
    ]


def _compute_weights(network: Network, lane_indices: list[int]) -> tuple[Floats, Floats]:
    """Return the weight of each of these lanes as an origin, and as a destination."""
    lanes = [network.lanes[index] for index in lane_indices]
    links = [lane for lane in network.lanes if lane.edge == NONE and not lane.is_too_tight]
    edges = [lane.edge for lane in lanes]
    is_entry = ~np.isin(edges, [network.lanes[link.to_lane].edge for link in links])
    is_exit = ~np.isin(edges, [network.lanes[link.from_lane].edge for link in links])
    lengths = np.array([lane.length_m for lane in lanes])
    weights_per_m = np.array([lane.speed_limit for lane in lanes]) * (
        lengths > LANE_CHANGE_LENGTH_M
    )
    return (
        weights_per_m * (lengths + _FRINGE_BONUS_M * is_entry),
        weights_per_m * (lengths + _FRINGE_BONUS_M * is_exit),
    )
