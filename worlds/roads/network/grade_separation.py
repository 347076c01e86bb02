"""Decide whether two lanes that cross on the map are on the same level, or one is a bridge.

Network files seldom give elevations, so this is inferred from the topology: lanes that cross are on
one level only if the road network joins them nearby.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32 as i32

from jostle.worlds.arrays import Ints
from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE, Network

_SAME_LEVEL_DISTANCE_M = 25.0  # junctions that are closer than this by road are on one level
_MIN_BRIDGE_DISTANCE_M = 80.0  # from the crossing to a shared junction, summed over both lanes
_UNCONNECTED_M = 1e9


class GradeSeparationIndex(NamedTuple):
    """The junctions near junction `j` by road, which are `junctions[starts[j] : starts[j + 1]]`."""

    starts: Ints
    junctions: Ints


def build_grade_separation_index(network: Network) -> GradeSeparationIndex:
    """List, for each junction, the junctions within `_SAME_LEVEL_DISTANCE_M` of it by road."""
    neighbors: list[dict[int, float]] = [{} for _ in range(network.junction_count)]
    for edge in network.edges:
        lane = network.lanes[edge.lanes.start]
        if lane.length_m < _SAME_LEVEL_DISTANCE_M:
            first, second = lane.junctions
            neighbors[first][second] = neighbors[second][first] = lane.length_m
    starts = [0]
    junctions = list[int]()
    for junction in range(network.junction_count):
        distances = {junction: 0.0}
        frontier = [junction]
        while frontier and len(distances) < 64:
            current = frontier.pop()
            for second, distance_m in neighbors[current].items():
                if distances[current] + distance_m < distances.get(second, _SAME_LEVEL_DISTANCE_M):
                    distances[second] = distances[current] + distance_m
                    frontier.append(second)
        junctions += distances
        starts.append(len(junctions))
    return GradeSeparationIndex(np.array(starts, i32), np.array(junctions, i32))


@jit_inline
def is_same_level(
    levels: GradeSeparationIndex,
    first: Any,
    first_m: float,
    second: Any,
    second_m: float,
    cos: float,
) -> bool:
    """Return whether positions on two lanes are on the same level, so that cars there can collide.

    Args:
        first: A `LANE` record.
        first_m: The position along `first`.
        second: Another `LANE` record.
        second_m: The position along `second`.
        cos: The cosine of the angle between the lanes there. Nearly parallel lanes that share a
            junction are on one level at any distance from it.
    """
    ends = (first.from_junction, first_m + 0.0), (first.to_junction, first.length_m - first_m + 0.0)
    for junction, junction_m in ends:
        for index in range(levels.starts[junction], levels.starts[junction + 1]):
            nearby_junction = levels.junctions[index]
            distance_m = _UNCONNECTED_M
            if nearby_junction == second.from_junction:
                distance_m = junction_m + second_m
            if nearby_junction == second.to_junction:
                distance_m = min(distance_m, junction_m + second.length_m - second_m)
            in_junction = first.edge == NONE and second.edge == NONE
            if distance_m < _UNCONNECTED_M and (
                distance_m < _MIN_BRIDGE_DISTANCE_M or abs(cos) > 0.94 or in_junction
            ):
                return True
    return False
