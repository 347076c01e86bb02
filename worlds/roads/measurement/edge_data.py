"""Sum spans by edge, into the attributes of SUMO's edge data."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from jostle.worlds.arrays import Array, Floats
from jostle.worlds.protocol import Outcome
from jostle.worlds.roads.measurement.lane_spans import compute_time_fractions
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.simulation.kinematics import STANDING_M_S
from jostle.worlds.roads.simulation.parameters import STEP_S

_MAX_TRAVEL_TIME_S = 100_000.0  # SUMO's default of `maxTraveltime`
_REMOVALS = Outcome.CRASHED, Outcome.OUT_OF_ROAD, Outcome.STALLED
_COUNT_NAMES = ("departed", "arrived", "entered", "left", "laneChangedFrom", "laneChangedTo")


class EdgeMeter:
    """The totals of each edge in the current interval.

    Args:
        lanes: The network's `LANE` table.
    """

    def __init__(self, network: Network, lanes: Array) -> None:
        self._network = network
        self._lanes = lanes
        self._totals = defaultdict[str, Floats](lambda: np.zeros(len(network.edges)))

    def add_spans(self, spans: Array) -> None:
        """Add `SPAN` records to the current interval."""
        spans = spans[self._lanes["edge"][spans["lane"]] != NONE]
        edges = self._lanes["edge"][spans["lane"]]
        edge_m = self._lanes["nominal_length_m"][spans["lane"]]
        front_m = spans["front_m"]
        body_fractions = compute_time_fractions(spans, 0.0, edge_m + spans["length_m"])
        front_fractions = compute_time_fractions(spans, 0.0, edge_m)
        covered_m = (np.minimum(front_m, edge_m) - (front_m - spans["length_m"]).clip(0)).clip(0)
        is_waiting = (spans["speed"] < STANDING_M_S) & (spans["loss_s"] > 0)  # not at a stop
        is_removed = np.isin(spans["outcome"], _REMOVALS)
        values = {
            "body_s": STEP_S * body_fractions,
            "body_m": (front_m - spans["previous_m"]) * body_fractions,
            "front_s": STEP_S * front_fractions,
            "front_m": (front_m - spans["previous_m"]) * front_fractions,
            "covered_m_s": STEP_S * covered_m * spans["is_sampled"],
            "waiting_s": STEP_S * body_fractions * is_waiting,
            "loss_s": spans["loss_s"] * body_fractions,
            "departed": spans["has_departed"],
            "arrived": spans["outcome"] == Outcome.ARRIVED,
            "entered": spans["has_entered"],
            "left": spans["has_left"] | is_removed,
            "laneChangedFrom": spans["has_changed_lane"],
            "laneChangedTo": spans["has_changed_lane"],
            "vaporized": is_removed,
        }
        for name, weights in values.items():
            self._totals[name] += np.bincount(edges, weights, len(self._network.edges))

    def close_interval(self, duration_s: float) -> Iterator[tuple[str, dict[str, float]]]:
        """Start a new interval. Return the id and SUMO's attributes of each edge in the last."""
        columns = {name: totals.tolist() for name, totals in self._totals.items()}
        self._totals.clear()
        return (
            (edge.name, self._compute_attributes(index, columns, duration_s))
            for index, edge in enumerate(self._network.edges)
        )

    def _compute_attributes(
        self, edge_index: int, columns: dict[str, list[float]], duration_s: float
    ) -> dict[str, float]:
        edge = self._network.edges[edge_index]
        totals = defaultdict(float, {name: column[edge_index] for name, column in columns.items()})
        attributes = {"sampledSeconds": totals["body_s"]}
        if totals["body_s"]:
            length_m = edge.nominal_length_m
            speed = totals["body_m"] / totals["body_s"]
            density = totals["front_s"] / duration_s * 1000 / length_m
            if totals["front_m"]:
                travel_s = length_m * totals["front_s"] / totals["front_m"]
                attributes["traveltime"] = min(travel_s, _MAX_TRAVEL_TIME_S)
            attributes |= {
                "density": density,
                "laneDensity": density / len(edge.lanes),
                "occupancy": 100 * totals["covered_m_s"] / duration_s / length_m / len(edge.lanes),
                "waitingTime": totals["waiting_s"],
                "timeLoss": totals["loss_s"],
                "speed": speed,
                "speedRelative": speed / self._network.lanes[edge.lanes.start].speed_limit,
                "flow": totals["front_m"] / length_m * 3600 / duration_s,
                "distance": totals["front_m"],
            }
        names = (*_COUNT_NAMES, "vaporized") if totals["vaporized"] else _COUNT_NAMES
        return attributes | {name: round(totals[name]) for name in names}
