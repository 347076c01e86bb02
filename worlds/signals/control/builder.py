"""Build the `ControlTables` of a network."""

import math
from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.network.signal_programs import STATE_BY_CHARACTER, SignalState
from jostle.worlds.signals.control.detector_placement import APPROACH_RANGE_M, FlowGraph
from jostle.worlds.signals.control.programs import Signal
from jostle.worlds.signals.control.tables import (
    CONTROLLED_LINK,
    COVERAGE,
    DECISION_S,
    DETECTOR,
    FEEDER,
    PLAN_ENTRY,
    SENSED_LANE,
    SERVICE,
    SIGNAL,
    ControlTables,
)
from jostle.worlds.signals.options import SignalOptions

_MIN_LINK_LENGTH_M = 5.0  # bounds what one vehicle adds to the count of a very short link
_STANDSTILL_FACTOR = 1.5  # of `max_red_s`: a standstill that no red light alone explains


def build_control_tables(
    network: Network, lengths_m: Floats, signals: Sequence[Signal], options: SignalOptions
) -> ControlTables:
    """Place the detectors of `signals`, and flatten their phases into tables.

    Args:
        lengths_m: The length of each of `network.lanes`.
        options: Gives the timing rules.

    Raises:
        InputError: If `options.max_red_s` is too short for some signal to serve all its phases.
    """
    lanes = network.lanes
    graph = FlowGraph(network, lengths_m)
    # A detector is identified by its signal's index and its lane.
    link_pairs = [(seat, link) for seat, signal in enumerate(signals) for link in signal.links]
    approaches = _enumerate_keys([(seat, lanes[link].from_lane) for seat, link in link_pairs], 0)
    exits = _enumerate_keys(
        [(seat, lanes[link].to_lane) for seat, link in link_pairs], len(approaches)
    )
    links = np.array(
        [
            (
                link,
                approaches[seat, lanes[link].from_lane],
                exits[seat, lanes[link].to_lane],
                max(lengths_m[link], _MIN_LINK_LENGTH_M),
                graph.shares[link],
                True,
            )
            for seat, link in link_pairs
        ],
        CONTROLLED_LINK,
    )

    table = np.zeros(len(signals), SIGNAL)
    states: list[Array] = []
    services: list[Array] = []
    plan: list[tuple[float, int]] = []
    table["end_link"] = np.cumsum([len(signal.links) for signal in signals])
    table["first_link"][1:] = table["end_link"][:-1]
    for row, signal in zip(table, signals, strict=True):
        own_links = links[row["first_link"] : row["end_link"]]
        row["phase_count"] = len(signal.phases)
        row["first_approach"] = own_links["approach"].min()
        row["end_approach"] = own_links["approach"].max() + 1
        row["first_plan_entry"] = len(plan)
        row["overdue_s"] = _compute_overdue_s(signal, options)
        durations_s, phases = zip(*signal.plan, strict=True)
        plan += zip(accumulate(durations_s), phases, strict=True)
        row["cycle_s"] = plan[-1][0]
        row["offset_s"] = signal.offset_s
        states.append(_build_states(network, signal))
        own_links["is_served"] = (states[-1] != SignalState.RED).any(axis=(0, 1))
        services.append(_build_services(states[-1], own_links))
    table["first_state"][1:] = np.cumsum([part.size for part in states[:-1]])
    table["first_service"][1:] = np.cumsum([part.size for part in services[:-1]])

    detectors, sensed_lanes, coverage = _build_detectors(graph, lengths_m, approaches, exits)
    sensed_lanes["link"] = NONE
    sensed_lanes["link"][links["lane"]] = np.arange(len(links))
    sensed_lanes["owner"] = graph.find_owners(signals)
    return ControlTables(
        signals=table,
        links=links,
        states=np.concatenate(states, axis=None),
        services=np.concatenate(services, axis=None),
        plan=np.array(plan, PLAN_ENTRY),
        detectors=detectors,
        lanes=sensed_lanes,
        coverage=coverage,
        feeders=_build_feeders(graph, approaches, sensed_lanes["link"], detectors),
        min_green_s=options.min_green_s,
        yellow_s=options.yellow_s,
        max_standstill_s=math.ceil(_STANDSTILL_FACTOR * options.max_red_s),
    )


def _enumerate_keys[Key](keys: list[Key], start: int) -> dict[Key, int]:
    return {key: index for index, key in enumerate(dict.fromkeys(keys), start)}


def _compute_overdue_s(signal: Signal, options: SignalOptions) -> int:
    """Return the longest wait after which serving the oldest first still meets `max_red_s`.

    At worst, every other phase is shown first, each for its yellow and its minimum green.
    """
    service_s = DECISION_S * math.ceil((options.yellow_s + options.min_green_s) / DECISION_S)
    # Detection and the decision may each come up to one interval late.
    reserve_s = (len(signal.phases) - 1) * service_s + options.yellow_s + DECISION_S
    if options.max_red_s < reserve_s:
        raise InputError(
            f"world.max_red_s is {options.max_red_s}, but signal {signal.name!r} needs {reserve_s} "
            f"to serve its {len(signal.phases)} green phases; raise it, or lower world.min_green_s"
        )
    return max(options.max_red_s - reserve_s, 1)


def _build_states(network: Network, signal: Signal) -> Array:
    """Return the `SignalState` of each link, with shape [from phase, to phase, links]."""
    phase_count = len(signal.phases)
    indices = [network.lanes[link].signal_index for link in signal.links]
    texts = [signal.format_state(*pair) for pair in product(range(phase_count), repeat=2)]
    states = [[STATE_BY_CHARACTER[text[index]] for index in indices] for text in texts]
    return np.array(states, np.int8).reshape(phase_count, phase_count, -1)


def _build_services(states: Array, links: Array) -> Array:
    """Return one signal's `SERVICE` records, with shape [phases, approaches]."""
    green_states = states.diagonal().T
    approaches = links["approach"] - links["approach"].min()
    shares = np.eye(approaches.max() + 1)[approaches] * links["share"][:, None]
    services = np.zeros((len(states), shares.shape[1]), SERVICE)
    # Squared, since a vehicle that waits for a red link blocks those behind it in a shared lane.
    services["served"] = ((green_states != SignalState.RED) @ shares) ** 2
    services["permissive"] = (green_states < SignalState.YELLOW) @ shares
    return services


def _build_detectors(
    graph: FlowGraph,
    lengths_m: Floats,
    approaches: dict[tuple[int, int], int],
    exits: dict[tuple[int, int], int],
) -> tuple[Array, Array, Array]:
    """Return the tables of `DETECTOR`, `SENSED_LANE` and `COVERAGE` records."""
    detectors = np.zeros(len(approaches) + len(exits), DETECTOR)
    entries: list[list[Any]] = [[] for _ in lengths_m]
    for (_, lane), detector in approaches.items():
        for index, weight, offset_m in graph.iter_approach(lane):
            entries[index].append((detector, weight, offset_m, -1))
            covered_m = lengths_m[index] - max(offset_m - APPROACH_RANGE_M, 0)
            detectors["length_m"][detector] += weight * covered_m
    for (_, lane), detector in exits.items():
        for index, weight, offset_m in graph.iter_exit(lane):
            entries[index].append((detector, weight, offset_m, 1))
    lanes = np.zeros(len(lengths_m), SENSED_LANE)
    lanes["end_coverage"] = np.cumsum([len(part) for part in entries])
    lanes["first_coverage"][1:] = lanes["end_coverage"][:-1]
    return detectors, lanes, np.array([entry for part in entries for entry in part], COVERAGE)


def _build_feeders(
    graph: FlowGraph, approaches: dict[tuple[int, int], int], link_rows: Ints, detectors: Array
) -> Array:
    """Return the `FEEDER` table, and set each approach's range of it in `detectors`.

    Args:
        link_rows: Each lane's row in the `CONTROLLED_LINK` table, or `NONE`.
    """
    feeders: list[tuple[int, float]] = []
    for (_, lane), detector in approaches.items():
        detectors["first_feeder"][detector] = len(feeders)
        feeders += [
            (link_rows[index], weight * (1 - distance_m / APPROACH_RANGE_M))
            for index, weight, distance_m in graph.iter_approach(lane)
            if link_rows[index] != NONE and distance_m < APPROACH_RANGE_M
        ]
        detectors["end_feeder"][detector] = len(feeders)
    return np.array(feeders, FEEDER)
