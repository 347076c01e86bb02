"""Place detectors on a network, and assign each lane's time loss to a signal."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.signals.control.programs import Signal

APPROACH_RANGE_M = 200.0
EXIT_RANGE_M = 100.0
_MIN_WEIGHT = 0.08  # a lane whose vehicles are less likely to reach the detector is not covered
_MAX_DEPTH = 40  # lanes and links in one path, which bounds the search among very short lanes
# How often a link is assumed to be taken, relative to a straight one.
_TURN_WEIGHT = 0.4
_U_TURN_WEIGHT = 0.03


class FlowGraph:
    """The lanes and links of a network, with an assumed share of the traffic for each link.

    The shares come from the geometry alone, so that a detector reveals no route.

    Args:
        lengths_m: The length of each lane and link.
    """

    def __init__(self, network: Network, lengths_m: Floats) -> None:
        self._lanes = lanes = network.lanes
        self._lengths_m: list[float] = lengths_m.tolist()
        self.shares = [1.0] * len(lanes)
        self._successors = [lane.links if lane.edge != NONE else [lane.to_lane] for lane in lanes]
        self._predecessors: defaultdict[int, list[int]] = defaultdict(list)
        for index, lane in enumerate(lanes):
            weights = [self._get_link_weight(link) for link in lane.links]
            for link, weight in zip(lane.links, weights, strict=True):
                self.shares[link] = weight / sum(weights)
            for successor in self._successors[index]:
                self._predecessors[successor].append(index)

    def iter_approach(self, lane: int) -> Iterator[tuple[int, float, float]]:
        """Yield the lanes and links before the end of `lane`, back to any other stop line.

        Yields:
            An index, its weight, and the distance from its start to the end of `lane`.
        """
        stack = [(lane, 1.0, 0.0, 0)]
        while stack:
            index, weight, distance_m, depth = stack.pop()
            distance_m += self._lengths_m[index]
            yield index, weight, distance_m
            weight *= self.shares[index]
            is_in_range = distance_m < APPROACH_RANGE_M and depth < _MAX_DEPTH
            if is_in_range and weight >= _MIN_WEIGHT and self._lanes[index].program == NONE:
                stack += [
                    (other, weight, distance_m, depth + 1) for other in self._predecessors[index]
                ]

    def iter_exit(self, lane: int) -> Iterator[tuple[int, float, float]]:
        """Yield the lanes and links after the start of `lane`, up to any stop line.

        Yields:
            An index, its weight, and the distance from the start of `lane` to its start.
        """
        stack = [(lane, 1.0, 0.0, 0)]
        while stack:
            index, weight, distance_m, depth = stack.pop()
            yield index, weight, distance_m
            distance_m += self._lengths_m[index]
            if distance_m < EXIT_RANGE_M and depth < _MAX_DEPTH:
                stack += [
                    (other, weight * self.shares[other], distance_m, depth + 1)
                    for other in self._successors[index]
                    if self._lanes[other].program == NONE
                    and weight * self.shares[other] >= _MIN_WEIGHT
                ]

    def find_owners(self, signals: Sequence[Signal]) -> Ints:
        """Return each lane's nearest signal downstream, or else upstream, or else `NONE`."""
        owners = np.full(len(self._lanes), NONE, np.int32)
        for neighbors in (self._predecessors, self._successors):
            visited = set[int]()
            heap = [
                (0.0, link, seat) for seat, signal in enumerate(signals) for link in signal.links
            ]
            heapq.heapify(heap)
            while heap:
                distance_m, index, seat = heapq.heappop(heap)
                if index in visited:
                    continue
                visited.add(index)
                if owners[index] == NONE:
                    owners[index] = seat
                for other in neighbors[index]:
                    heapq.heappush(heap, (distance_m + self._lengths_m[other], other, seat))
        return owners

    def _get_link_weight(self, index: int) -> float:
        link = self._lanes[index]
        if link.is_straight:
            return 1.0
        start = self._lanes[link.from_lane].junctions[0]
        return _U_TURN_WEIGHT if self._lanes[link.to_lane].junctions[1] == start else _TURN_WEIGHT
