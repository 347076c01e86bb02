"""Sample training patches. A patch is a junction or a district, with short trips through it."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.departure_tables import PATCH
from jostle.worlds.roads.demand.shortest_paths import LANE_CHANGE_LENGTH_M
from jostle.worlds.roads.demand.stops import Stop
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.demand.vehicle_types import DEFAULT_VEHICLE_TYPE, PASSENGER_MASK
from jostle.worlds.roads.network.model import Lane, Network, NetworkFile

# How far a trip extends from its junction, in seconds at the speed limit, or at
# `_MIN_REFERENCE_SPEED_M_S` if that is higher.
_UPSTREAM_RANGE_S = (6.0, 13.0)
_DOWNSTREAM_RANGE_S = (3.0, 7.0)
_MIN_REFERENCE_SPEED_M_S = 13.0
# Each patch draws one of these as the probability that a trip stops beyond the junction, which
# makes queues spill back into it.
_STOP_PROBABILITIES = (0.0, 0.03, 0.1, 0.4)
_STOP_DURATION_RANGE_S = (3.0, 25.0)
# And one of these as the probability that a trip breaks down on a road with several lanes.
_BREAKDOWN_PROBABILITIES = (0.0, 0.0, 0.04)
_BREAKDOWN_RANGE_S = (15.0, 70.0)
_BREAKDOWN_MARGIN_M = 40.0  # from either end of the trip's part of that edge
_DISTRICT_FRACTION = 0.6  # of the junctions that also get a patch with their neighbours
_DISTRICT_RADIUS_RANGE_S = (4.0, 12.0)  # in the same units as the ranges of a trip
# Merging in a queue would be rare, so a lane drop gets more patches and more demand.
_LANE_DROP_PATCH_COUNTS = (1, 3)  # in a town, and on a motorway
_LANE_DROP_OVERLOAD = 2.0
_MAX_TRIPS = 96  # of one patch
_MOTORWAY_SPEED_M_S = 20.0
_ROUTES_PER_TURN = 2
_MAX_PATCHES = 400  # for each network file
_SIMPLE_JUNCTION_FRACTION = 0.15  # of those with no fork, merge or lane drop
_MAX_EDGES = 12  # on either side of the junction


def sample_patches(network: Network, seed: int) -> tuple[list[Trip], Array]:
    """Sample patches from each file of `network`.

    Returns:
        The trips of all patches, and a `PATCH` table whose rows refer to ranges of those trips.

    Raises:
        InputError: If a file has no junction that cars can pass through.
    """
    trips: list[Trip] = []
    patches = []
    for file_index, network_file in enumerate(network.files):
        sampler = _PatchSampler(network, network_file, random.Random(seed))
        file_patches = list(sampler.iter_patches())
        if not file_patches:
            raise InputError(
                f"{network_file.name} has no junction that cars can pass, to sample a patch from"
            )
        programs = network_file.programs.start, len(network_file.programs)
        for routes, capacity in file_patches:
            patches.append(
                (len(trips), len(routes), *programs, capacity, file_index, len(file_patches))
            )
            trips += routes
    return trips, np.array(patches, PATCH)


class _PatchSampler:
    """A sampler of the patches of one network file. A turn is a pair of consecutive edges."""

    def __init__(self, network: Network, network_file: NetworkFile, rng: random.Random) -> None:
        self._network = network
        self._network_file = network_file
        self._random = rng
        # For each turn, the incoming and outgoing lane of each of its links.
        self._turns: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        lanes = network.lanes
        for edge in network_file.edges:
            for lane in network.edges[edge].lanes:
                for link in map(lanes.__getitem__, lanes[lane].links):
                    if link.allowed_class_mask & PASSENGER_MASK and not link.is_too_tight:
                        self._turns[edge, lanes[link.to_lane].edge].append((lane, link.to_lane))
        self._turns_by_junction = defaultdict[int, list[tuple[int, int]]](list)
        for turn in self._turns:
            self._turns_by_junction[self._get_lane(turn[0]).junctions[1]].append(turn)
        self._successors: defaultdict[int, list[int]] = defaultdict(list)
        self._predecessors: defaultdict[int, list[int]] = defaultdict(list)
        for start, goal in self._turns:
            self._successors[start].append(goal)
            self._predecessors[goal].append(start)

    def iter_patches(self) -> Iterator[tuple[list[Trip], float]]:
        """Yield each patch's trips, and its capacity relative to a single-lane crossroads."""
        rng = self._random
        junctions = {True: list[int](), False: list[int]()}
        for junction, turns in self._turns_by_junction.items():
            junctions[self._has_interaction(turns)].append(junction)
        simple_count = math.ceil(_SIMPLE_JUNCTION_FRACTION * len(junctions[False]))
        centres = junctions[True] + rng.sample(junctions[False], simple_count)
        candidates = [(junction, 0.0) for junction in centres] + [
            (junction, rng.uniform(*_DISTRICT_RADIUS_RANGE_S))
            for junction in junctions[True]
            if rng.random() < _DISTRICT_FRACTION
        ]
        for junction in filter(self._has_lane_drop, junctions[True]):
            edge = self._turns_by_junction[junction][0][0]
            count = _LANE_DROP_PATCH_COUNTS[self._get_lane(edge).speed_limit > _MOTORWAY_SPEED_M_S]
            candidates += [(junction, rng.uniform(*_DISTRICT_RADIUS_RANGE_S)) for _ in range(count)]
        for centre, radius_s in rng.sample(candidates, min(len(candidates), _MAX_PATCHES)):
            district = self._find_district(centre, radius_s)
            turns = [turn for junction in district for turn in self._turns_by_junction[junction]]
            # A turn gets trips in proportion to its number of links.
            routes = [turn for turn in turns * _ROUTES_PER_TURN for _ in self._turns[turn]]
            probabilities = rng.choice(_STOP_PROBABILITIES), rng.choice(_BREAKDOWN_PROBABILITIES)
            sampled = [
                self._sample_trip(turn, district, *probabilities)
                for turn in rng.sample(routes, min(len(routes), _MAX_TRIPS))
            ]
            if trips := [trip for trip in sampled if trip]:
                overload = _LANE_DROP_OVERLOAD if self._has_lane_drop(centre) else 1.0
                yield trips, overload * self._estimate_capacity(turns, district)

    def _get_lane(self, edge: int) -> Lane:
        """Return the first lane of `edge`."""
        return self._network.lanes[self._network.edges[edge].lanes.start]

    def _get_reference_speed(self, edge: int) -> float:
        return max(self._get_lane(edge).speed_limit, _MIN_REFERENCE_SPEED_M_S)

    def _find_district(self, centre: int, radius_s: float) -> list[int]:
        """Return the junctions within `radius_s` of `centre`, with or against the traffic."""
        remaining_by_junction = {centre: radius_s}
        pending = [centre]
        while pending:
            junction = pending.pop()
            for edge in chain.from_iterable(self._turns_by_junction[junction]):
                lane = self._get_lane(edge)
                remaining_s = remaining_by_junction[junction]
                remaining_s -= lane.length_m / self._get_reference_speed(edge)
                for end in lane.junctions:
                    is_nearer = remaining_s > remaining_by_junction.get(end, 0.0)
                    if is_nearer and end in self._turns_by_junction:
                        remaining_by_junction[end] = remaining_s
                        pending.append(end)
        return list(remaining_by_junction)

    def _estimate_capacity(self, turns: list[tuple[int, int]], district: list[int]) -> float:
        """Return the capacity of a district's entries, relative to a single-lane crossroads."""
        indices = sorted({lane for turn in turns for lane, _ in self._turns[turn]})
        capacity = sum(
            2 / 3 if lane.speed_limit > _MOTORWAY_SPEED_M_S else 1 / 4
            for lane in map(self._network.lanes.__getitem__, indices)
            if lane.junctions[0] not in district
        )
        return min(max(capacity, 0.6), 2.5)

    def _has_lane_drop(self, junction: int) -> bool:
        """Return whether one road enters `junction`, and has more lanes than any that leaves."""
        edges = self._network.edges
        turns = self._turns_by_junction[junction]
        return len({start for start, _ in turns}) == 1 and all(
            len(edges[start].lanes) > len(edges[goal].lanes) for start, goal in turns
        )

    def _has_interaction(self, turns: list[tuple[int, int]]) -> bool:
        """Return whether a junction with these turns has a fork, a merge or a lane drop."""
        edges = self._network.edges
        start, goal = turns[0]
        forks = len(turns) > len({start for start, _ in turns})
        merges = len(turns) > len({goal for _, goal in turns})
        return forks or merges or len(edges[start].lanes) > len(edges[goal].lanes)

    def _sample_trip(
        self,
        turn: tuple[int, int],
        district: list[int],
        stop_probability: float,
        breakdown_probability: float,
    ) -> Trip | None:
        """Return a random trip through `turn`, or None if the sampled route is not drivable."""
        network = self._network
        rng = self._random
        speed = self._get_reference_speed(turn[0])
        upstream, excess_m = self._sample_edges(
            turn[0], self._predecessors, district, speed * rng.uniform(*_UPSTREAM_RANGE_S)
        )
        downstream, downstream_excess_m = self._sample_edges(
            turn[1], self._successors, district, speed * rng.uniform(*_DOWNSTREAM_RANGE_S)
        )
        edges = (*reversed(upstream), *downstream)
        first_length_m = network.get_edge_length_m(edges[0])
        last_length_m = network.get_edge_length_m(edges[-1])
        has_loop = len(set(edges)) < len(edges)
        if has_loop or first_length_m < LANE_CHANGE_LENGTH_M or not self._is_drivable(edges):
            return None
        # Where the first edge is long enough, start at least 25 m before its end.
        start_m = max(min(excess_m, first_length_m - 25), 0.0)
        end_fraction = 1 - max(downstream_excess_m, 0.0) / max(last_length_m, 0.01)
        stops = []
        if rng.random() < breakdown_probability:
            stops += self._sample_breakdown(edges[:-1], start_m)
        if rng.random() < stop_probability and end_fraction * last_length_m > 30:
            fraction = end_fraction * rng.uniform(0.5, 0.9)
            stops.append(Stop(edges[-1], 0, fraction, rng.uniform(*_STOP_DURATION_RANGE_S), 0.0))
        return Trip(
            "",
            0.0,
            DEFAULT_VEHICLE_TYPE,
            edges,
            start_fraction=start_m / first_length_m,
            end_fraction=end_fraction,
            stops=tuple(stops),
        )

    def _sample_breakdown(self, edges: tuple[int, ...], start_m: float) -> list[Stop]:
        """Return a long stop on one of `edges` if it has room and several lanes, or else none."""
        rng = self._random
        edge = rng.choice(edges)
        length_m = self._network.get_edge_length_m(edge)
        first_m = _BREAKDOWN_MARGIN_M + start_m * (edge == edges[0])
        last_m = length_m - _BREAKDOWN_MARGIN_M
        lanes = self._network.edges[edge].lanes
        if len(lanes) < 2 or first_m > last_m:
            return []
        lane_index = self._network.lanes[rng.choice(lanes)].index
        fraction = rng.uniform(first_m, last_m) / length_m
        return [Stop(edge, lane_index, fraction, rng.uniform(*_BREAKDOWN_RANGE_S), 0.0)]

    def _sample_edges(
        self, edge: int, neighbors: dict[int, list[int]], district: list[int], distance_m: float
    ) -> tuple[list[int], float]:
        """Walk at random from `edge` to about `distance_m` outside `district`.

        Edges with more lanes are favoured.

        Returns:
            The edges, and their total length outside `district` minus `distance_m`.
        """

        def get_outer_length_m(edge: int) -> float:
            lane = self._get_lane(edge)
            return 0.0 if all(end in district for end in lane.junctions) else lane.length_m

        edges = [edge]
        excess_m = get_outer_length_m(edge) - distance_m
        while excess_m < 0 and len(edges) < _MAX_EDGES:
            choices = [neighbor for neighbor in neighbors[edges[-1]] if neighbor not in edges]
            if not choices:
                break
            weights = [len(self._network.edges[neighbor].lanes) ** 2 for neighbor in choices]
            edges += self._random.choices(choices, weights)
            excess_m += get_outer_length_m(edges[-1])
        return edges, excess_m

    def _is_drivable(self, edges: tuple[int, ...]) -> bool:
        """Return whether every lane change that `edges` require has enough road for it."""
        lanes = set(self._network.edges[edges[0]].lanes)
        for start, goal in pairwise(edges):
            max_lane_changes = self._network.get_edge_length_m(start) // (2 * LANE_CHANGE_LENGTH_M)
            lanes = {
                target
                for source, target in self._turns[start, goal]
                if any(abs(source - lane) <= max_lane_changes for lane in lanes)
            }
        return bool(lanes)
