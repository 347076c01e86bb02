"""Measure the capacity of movements that give way, beside the Highway Capacity Manual's (HCM).

Each movement has a permanent queue, and faces Poisson traffic. One run holds a separate copy of the
junction for each conflicting flow.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jostle.tools.benchmarks.manners.recording import format_flow, open_scenario, record_run
from jostle.tools.benchmarks.network_fixtures import URBAN_SPEED_M_S, make_street
from jostle.worlds.roads.network.generator import TownNode, TownStreet
from jostle.worlds.roads.sumo.network_writer import format_network

_ARMS = {"east": 1, "north": 1j, "west": -1, "south": -1j}  # anticlockwise
_MAJOR_ARM_M = 170.0
_MINOR_ARM_M = 70.0
_SPACING_M = 500.0  # between copies of a junction
_RING_RADIUS_M = 16.0  # of the inner kerb
_RING_LANE_WIDTH_M = 4.5
_RING_SPEED_M_S = 8.33
_WARM_UP_S = 60.0


def compute_potential_capacity(critical_gap_s: float, follow_up_s: float, flow: float) -> float:
    """Return the HCM's capacity of a movement against a conflicting `flow`, both per hour."""
    rate = flow / 3600
    return flow * math.exp(-rate * critical_gap_s) / (1 - math.exp(-rate * follow_up_s))


def compute_roundabout_capacity(flow: float) -> float:
    """Return the HCM's capacity of a single-lane entry against a circulating `flow`, per hour."""
    return 1380 * math.exp(-0.00102 * flow)


def _list_arm(name: str, arm: str, junction: TownNode, length_m: float) -> list[TownStreet]:
    """Return the streets `NAME_from_ARM` and `NAME_to_ARM`. East and west have priority."""
    end = TownNode(junction.position + _ARMS[arm] * length_m)
    priority = int(arm in ("east", "west"))
    return [
        make_street(f"{name}_from_{arm}", end, junction, 1, URBAN_SPEED_M_S, priority),
        make_street(f"{name}_to_{arm}", junction, end, 1, URBAN_SPEED_M_S, priority),
    ]


def _list_two_way_stop(name: str, centre: complex) -> list[TownStreet]:
    junction = TownNode(centre, has_stop_signs=True, corner_radius_m=4.0)
    lengths_m = [_MAJOR_ARM_M, _MINOR_ARM_M] * 2
    return [
        street
        for arm, length_m in zip(_ARMS, lengths_m, strict=True)
        for street in _list_arm(name, arm, junction, length_m)
    ]


def _list_roundabout(name: str, centre: complex) -> list[TownStreet]:
    nodes = {arm: TownNode(centre + _RING_RADIUS_M * direction) for arm, direction in _ARMS.items()}
    streets = [
        street for arm, node in nodes.items() for street in _list_arm(name, arm, node, _MINOR_ARM_M)
    ]
    for start, end in pairwise([*_ARMS, "east"]):
        angles = cmath.phase(_ARMS[start]) + np.linspace(0, math.pi / 2, 25)
        street = make_street(
            f"{name}_ring_{start}", nodes[start], nodes[end], 1, _RING_SPEED_M_S, 2
        )
        axis = centre + _RING_RADIUS_M * np.exp(1j * angles)
        streets.append(replace(street, axis=axis, lane_width_m=_RING_LANE_WIDTH_M))
    return streets


class Movement(NamedTuple):
    """A turn that gives way. Streams are pairs of arms: where cars come from, and where they go."""

    list_streets: Callable[[str, complex], list[TownStreet]]
    stream: tuple[str, str]
    conflicting_streams: Sequence[tuple[str, str]]  # which share the conflicting flow equally
    conflicting_flows: Sequence[int]  # per hour
    compute_capacity: Callable[[float], float]


_EASTBOUND = "west", "east"
_WESTBOUND = "east", "west"
_ONE_LANE_FLOWS = (300, 600, 900, 1200)
_TWO_LANE_FLOWS = (300, 700, 1100, 1500)
MOVEMENTS = {
    "roundabout": Movement(
        _list_roundabout,
        ("south", "north"),
        [_EASTBOUND],
        (100, 400, 700, 1000),
        compute_roundabout_capacity,
    ),
    "stop_right": Movement(
        _list_two_way_stop,
        ("south", "east"),
        [_EASTBOUND],
        _ONE_LANE_FLOWS,
        partial(compute_potential_capacity, 6.2, 3.3),
    ),
    "stop_across": Movement(
        _list_two_way_stop,
        ("south", "north"),
        [_EASTBOUND, _WESTBOUND],
        _TWO_LANE_FLOWS,
        partial(compute_potential_capacity, 6.5, 4.0),
    ),
    "stop_left": Movement(
        _list_two_way_stop,
        ("south", "west"),
        [_EASTBOUND, _WESTBOUND],
        _TWO_LANE_FLOWS,
        partial(compute_potential_capacity, 7.1, 3.5),
    ),
    "major_left": Movement(
        _list_two_way_stop,
        ("east", "south"),
        [_EASTBOUND],
        _ONE_LANE_FLOWS,
        partial(compute_potential_capacity, 4.1, 2.2),
    ),
}


def measure_gap_acceptance(
    population: str, seconds: float = 3600, seed: int = 0, movements: Sequence[str] = (*MOVEMENTS,)
) -> dict[str, float]:
    """Measure each movement's capacity, as a multiple of the HCM's at the flow that passed.

    Returns:
        A ratio under the key `MOVEMENT_FLOW_to_hcm` for each case, and the number of crashes.
    """
    cases = {
        f"{name}_{flow}": (MOVEMENTS[name], flow)
        for name in movements
        for flow in MOVEMENTS[name].conflicting_flows
    }
    streets = []
    demand = ""
    for index, (case, (movement, flow)) in enumerate(cases.items()):
        streets += movement.list_streets(case, 1j * index * _SPACING_M)
        edges, *conflicting_edges = (
            (f"{case}_from_{start}", f"{case}_to_{end}")
            for start, end in (movement.stream, *movement.conflicting_streams)
        )
        demand += format_flow(case, edges, 2 * movement.compute_capacity(flow))
        for stream, edges in enumerate(conflicting_edges):
            demand += format_flow(f"{case}_{stream}", edges, flow / len(conflicting_edges), True)
    world = open_scenario(format_network(streets), demand, seconds, seed)
    recording = record_run(population, world, sample_s=seconds)

    def get_flow(name: str) -> float:
        return recording.count_arrivals(name, _WARM_UP_S) * 3600 / (seconds - _WARM_UP_S)

    metrics = {}
    for case, (movement, _) in cases.items():
        streams = range(len(movement.conflicting_streams))
        conflicting_flow = sum(get_flow(f"{case}_{stream}") for stream in streams)
        metrics[f"{case}_to_hcm"] = get_flow(case) / movement.compute_capacity(conflicting_flow)
    return metrics | {"gap_acceptance_crashes": recording.crash_count}
