"""Rank approaches and junctions by delay, and grade their level of service."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.roads.measurement.approach_meter import QUEUE_SAMPLE_TICKS
from jostle.worlds.roads.measurement.approaches import CONTROLS, Approach, find_approaches
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.simulation.parameters import STEP_S

LEVELS_OF_SERVICE = "ABCDEF"
# The Highway Capacity Manual's highest control delay for each of the levels A to E.
_SIGNALISED_LIMITS_S = (10, 20, 35, 55, 80)
_UNSIGNALISED_LIMITS_S = (10, 15, 25, 35, 50)
_QUEUE_FRACTION = 0.95


def grade_delay(mean_delay_s: float, is_signalised: bool) -> str:
    """Return the HCM's level of service, from "A" to "F", for a mean delay."""
    limits_s = _SIGNALISED_LIMITS_S if is_signalised else _UNSIGNALISED_LIMITS_S
    return LEVELS_OF_SERVICE[bisect_left(limits_s, mean_delay_s)]


class ApproachTotals:
    """An accumulator of the records of `ApproachMeter`, over all episodes."""

    def __init__(self, network: Network, episode_count: int) -> None:
        self._network = network
        self._approaches = find_approaches(network)
        self._totals = {
            name: np.zeros((episode_count, len(self._approaches)))
            for name in ("crossed_count", "waiting_count", "loss_s")
        }
        self._queue_counts = Counter[tuple[int, int]]()  # samples, by approach and length
        self._origins: dict[int, int] = {}  # the first approach, by trip

    def add(self, records: Arrays) -> None:
        """Accumulate the result of one call of `World.take_records`."""
        for name, totals in self._totals.items():
            totals[records["clock.replica"]] = records[f"approach.{name}"]
        queues = records["queue.approach"].tolist(), records["queue.length_m"].tolist()
        self._queue_counts.update(zip(*queues, strict=True))
        origins = records["origin.trip"].tolist(), records["origin.approach"].tolist()
        self._origins.update(zip(*origins, strict=True))

    def compute_results(
        self, simulated_s: float, depart_delays_s: Floats, waiting_counts: Ints
    ) -> dict[str, list[dict[str, Any]]]:
        """Return the `junctions` and `approaches` that had traffic, each with the worst first.

        Args:
            simulated_s: The duration of all episodes.
            depart_delays_s: For each trip, its wait to depart, summed over episodes.
            waiting_counts: For each trip, the episodes in which it was due but did not depart.
        """
        origins = np.array([self._origins.get(trip, NONE) for trip in range(len(waiting_counts))])
        has_origin = origins != NONE

        def sum_by_origin(values: Floats | Ints) -> Floats:
            indices = origins[has_origin].astype(int)
            return np.bincount(indices, values[has_origin], len(self._approaches))

        totals = {name: values.sum(axis=0) for name, values in self._totals.items()}
        counts = totals["crossed_count"] + totals["waiting_count"] + sum_by_origin(waiting_counts)
        flows = totals["crossed_count"] * 3600 / max(simulated_s, STEP_S)
        waits_s = sum_by_origin(depart_delays_s)
        delays_s = totals["loss_s"] + waits_s
        queues_m = self._compute_queue_percentiles(simulated_s)

        def summarize(indices: list[int]) -> dict[str, Any]:
            count = counts[indices].sum()
            mean_delay_s = float(delays_s[indices].sum() / count)
            controls = {self._approaches[index].control for index in indices}
            control = min(controls, key=CONTROLS.index)
            return {
                "control": control,
                "vehicles_per_hour": float(flows[indices].sum()),
                "mean_delay_s": mean_delay_s,
                "mean_depart_delay_s": float(waits_s[indices].sum() / count),
                "queue_p95_m": float(queues_m[indices].max()),
                "level_of_service": grade_delay(mean_delay_s, control == "signal"),
            }

        approaches = []
        groups = defaultdict[str, list[int]](list)
        for index in np.flatnonzero(counts).tolist():
            groups[self._approaches[index].group_id].append(index)
            approaches.append(self._describe_approach(self._approaches[index]) | summarize([index]))
        junctions = [{"junction": name} | summarize(indices) for name, indices in groups.items()]
        return {"junctions": _rank_rows(junctions), "approaches": _rank_rows(approaches)}

    def _describe_approach(self, approach: Approach) -> dict[str, Any]:
        edge_id = self._network.edges[approach.edge].name
        return {"junction": approach.junction_id, "edge": edge_id}

    def _compute_queue_percentiles(self, simulated_s: float) -> Floats:
        """Return, for each approach, the shortest length that 95% of the samples do not exceed."""
        sample_count = round(simulated_s / STEP_S) // QUEUE_SAMPLE_TICKS
        allowed_count = sample_count - math.ceil(_QUEUE_FRACTION * sample_count)
        longer_counts = Counter[int]()
        percentiles_m = np.zeros(len(self._approaches))
        for (approach, length_m), count in sorted(self._queue_counts.items(), reverse=True):
            if longer_counts[approach] <= allowed_count < longer_counts[approach] + count:
                percentiles_m[approach] = length_m
            longer_counts[approach] += count
        return percentiles_m


def _rank_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: -row["mean_delay_s"])
