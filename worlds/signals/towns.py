"""Generate towns for signal control, with more signals, lanes and phases than those of `roads`."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jostle.worlds.roads.network.generator import TownGenerator, TownNode, TownStreet
from jostle.worlds.roads.network.model import NONE, Lane, Network
from jostle.worlds.roads.sumo.network_writer import format_network
from jostle.worlds.roads.sumo.xml_reader import Document

_SIGNAL_PROBABILITY = 0.85  # at a junction of three or more streets
_STRETCH_RANGE = (0.8, 2.2)  # of all distances, so that approaches are up to 400 m long
_WIDENING_PROBABILITY = 0.5  # that the roads of one priority get another lane
_TURN_LANE_PROBABILITY_RANGE = (0.0, 1.5)  # of a town; above 1, every long approach has one
_TURN_LANE_RANGE_M = (20.0, 60.0)  # the length of an added lane for left turns
_LATERAL_ACCELERATION_M_S2 = 5.5  # in a turn: netconvert's `junctions.limit-turn-speed`
_SPEED_RANGE_M_S = (8.33, 16.67)
_DEMAND_PER_APPROACH_LANE = 105.0  # vehicles per hour, if a trip crosses `size` junctions
_PROTECTED_PHASE_S = 6.0


def generate_signal_town(seed: int, size: int) -> tuple[Document, float]:
    """Return a random town with at least one signal, and a demand for it in vehicles per hour."""
    rng = random.Random(seed)
    junctions: list[TownNode] = []
    while not junctions:
        streets = [
            street
            for street in TownGenerator(rng.getrandbits(63), size).streets
            if "ramp" not in (street.start.control, street.end.control)
        ]
        incoming_counts = Counter(street.end for street in streets)
        junctions = [node for node, count in incoming_counts.items() if count > 2]
    for node in junctions:
        if node is junctions[0] or rng.random() < _SIGNAL_PROBABILITY:
            node.control = "traffic_light"
    stretch = rng.uniform(*_STRETCH_RANGE)
    for node in {node for street in streets for node in (street.start, street.end)}:
        node.position *= stretch
    widened = {priority for priority in range(2, 6) if rng.random() < _WIDENING_PROBABILITY}
    for street in streets:
        street.axis = street.axis * stretch
        street.lane_count += street.priority in widened
        street.speed_limit = min(max(street.speed_limit, _SPEED_RANGE_M_S[0]), _SPEED_RANGE_M_S[1])
    turn_lane_probability = rng.uniform(*_TURN_LANE_PROBABILITY_RANGE)
    streets = [
        part
        for street in streets
        for part in (
            _add_turn_lane(street, rng) if rng.random() < turn_lane_probability else [street]
        )
    ]
    approach_lane_count = sum(street.lane_count for street in streets if street.end in junctions)
    document = Document(f"town {seed}", format_network(streets, seed).encode())
    return document, _DEMAND_PER_APPROACH_LANE * approach_lane_count / size


def _add_turn_lane(street: TownStreet, rng: random.Random) -> list[TownStreet]:
    """Split a long street before its signal, and give the second part another lane."""
    length_m = rng.uniform(*_TURN_LANE_RANGE_M)
    cut = int(np.count_nonzero(abs(street.axis - street.axis[-1]) > length_m + 10))
    has_room = len(street.axis) / 4 < cut < len(street.axis) - 1
    if street.end.control != "traffic_light" or not has_room:
        return [street]
    node = TownNode(street.axis[cut], adds_left_lane=True)
    return [
        replace(street, end=node, axis=street.axis[: cut + 1]),
        replace(street, start=node, axis=street.axis[cut:], lane_count=street.lane_count + 1),
    ]


def limit_turn_speeds(network: Network) -> None:
    """Lower the speed limit of each turning link by its radius, as netconvert does."""
    for link in network.lanes:
        if link.edge == NONE and not link.is_straight:
            before = np.diff(network.lanes[link.from_lane].shape[-2:, :2], axis=0)[0]
            after = np.diff(network.lanes[link.to_lane].shape[:2, :2], axis=0)[0]
            angle = abs(np.angle(complex(*after) / complex(*before)))
            radius_m = link.length_m / max(angle, 0.01)
            speed = math.sqrt(_LATERAL_ACCELERATION_M_S2 * radius_m)
            link.speed_limit = min(link.speed_limit, max(speed, 3.0))


def add_turn_phases(
    network: Network, links: Sequence[int], steps: list[tuple[str, float]], rng: random.Random
) -> list[tuple[str, float]]:
    """Return a generated program with the protected turns and overlaps that real programs have.

    Args:
        links: The links that the program controls.
        steps: The state string and duration, in seconds, of each of its phases.
    """
    by_position = sorted(
        (network.lanes[link] for link in links), key=lambda link: link.signal_index
    )
    edges = [network.lanes[link.from_lane].edge for link in by_position]
    has_overlaps = rng.random() < 0.5
    result = []
    for state, duration_s in steps:
        result.append((state, duration_s))
        if "g" not in state:
            continue
        leading_edge = rng.choice(
            [edge for edge, light in zip(edges, state, strict=True) if light == "g"]
        )
        protected_turns = state.replace("G", "r").replace("g", "G")
        one_arm = "".join("G" if edge == leading_edge else "r" for edge in edges)
        added = rng.choices(
            [[], [protected_turns], [one_arm], [protected_turns, one_arm]], [3, 6, 2, 1]
        )[0]
        result += [(added_state, _PROTECTED_PHASE_S) for added_state in added]
    if has_overlaps:
        result = [
            (_add_overlaps(network, by_position, state), duration_s) for state, duration_s in result
        ]
    return result


def _add_overlaps(network: Network, links: list[Lane], state: str) -> str:
    """Give a green to each right turn onto an edge that no green link enters."""
    if "G" not in state:
        return state
    exits = [network.lanes[link.to_lane].edge for link in links]
    used_exits = {edge for edge, light in zip(exits, state, strict=True) if light != "r"}
    return "".join(
        "G"
        if edge not in used_exits and not (link.is_straight or link.internal_stop_line_m)
        else light
        for link, edge, light in zip(links, exits, state, strict=True)
    )
