"""Compute the evaluation metrics of the `roads` world from each trip's final record."""

import copy
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.metrics import Scores
from jostle.worlds.protocol import Ledger, Outcome
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.measurement.approach_results import ApproachTotals
from jostle.worlds.roads.records import build_records, extract_table
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import ROAD_CAR

_PATCH_TICKS = 600  # typical length of a patch episode, for estimating progress
_TIME_TOLERANCE_S = 1e-6


class RoadScores(Scores):
    """Accumulate trip records, and compute the results of an evaluation.

    Counts are summed over episodes.
    """

    selection_metric = "trips_completed"
    titles: Mapping[str, str] = {
        "mean_delay_s": "Mean delay, s",
        "trips_completed": "Trips completed",
        "trips_due": "Trips due",
        "mean_travel_s": "Mean travel time, s",
        "collisions": "Collisions",
        "red_runs": "Red lights run",
        "off_road": "Cars off the road",
        "removed": "Removed as stuck",
    }
    sentences = (
        "A completed trip took {mean_travel_s} s on average.",
        "The mean delay was {mean_delay_s} s.",
    )

    def __init__(self, world: Any) -> None:
        self._scenario: RoadScenario = world.scenario
        self._trips: list[Trip] = world.trips
        self._ticks = np.zeros(world.setup.replicas, np.int32)
        self._approaches = None
        if not self._scenario.uses_patches:
            self._approaches = ApproachTotals(self._scenario.network, world.setup.replicas)
        no_rows = np.empty(0, np.int32)
        empty_records = build_records(
            no_rows, no_rows, no_rows, np.empty((0, ROAD_CAR.itemsize), np.uint8)
        )
        self._trip_tables = [extract_table(empty_records, "trip")]
        self._ended_count = 0

    @property
    def progress(self) -> float:
        """The estimated completed fraction of the evaluation."""
        scenario = self._scenario
        if scenario.uses_patches:
            return float(np.minimum(self._ticks / _PATCH_TICKS, 1).mean())
        by_clock = self._ticks.mean() * STEP_S / (scenario.end_s - scenario.begin_s)
        return float(
            max(by_clock, self._ended_count / max(len(scenario.trips) * len(self._ticks), 1))
        )

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Accumulate one fragment's clocks, ended trips and approach totals."""
        if not records:
            return
        self._ticks[records["clock.replica"]] = records["clock.tick"]
        if self._approaches:
            self._approaches.add(records)
        if len(records["trip.tick"]):
            self._trip_tables.append(extract_table(records, "trip"))
            self._ended_count += len(records["trip.tick"])

    def with_unfinished_trips(self, records: Arrays) -> RoadScores:
        """Return a view that also counts `records`, a result of `record_unfinished_trips`."""
        scores = copy.copy(self)
        scores._trip_tables = [self._merge_trip_tables(), extract_table(records, "trip")]
        return scores

    def compute_results(self, reports: list[Arrays]) -> dict[str, Any]:
        """Return the metrics of all episodes, and counts of altered or unmodelled input."""
        scenario = self._scenario
        replicas = np.arange(len(self._ticks))
        results: dict[str, Any] = self._summarize_episodes(replicas) | {
            "trips_changed": dict(scenario.changed_trips),
            "not_modelled": dict(scenario.not_modelled),
        }
        if self._approaches:
            results["demand_digest"] = self._compute_demand_digest()
            results |= self._approaches.compute_results(
                results["simulated_s"], *self._compute_depart_delays(replicas)
            )
        return results

    def get_episode_rows(self) -> list[dict[str, Any]]:
        """Return the metrics of each episode."""
        return [
            self._summarize_episodes(np.array([replica_index]))
            for replica_index in range(len(self._ticks))
        ]

    def compute_seat_results(self, seats: list[int]) -> dict[str, Any]:
        """Return the metrics of the trips driven from `seats`."""
        trips = self._select_trips("seat", seats)
        delays_s = trips["time_loss_s"] + self._compute_insertion_waits(trips)
        return _summarize_trips(trips) | {"mean_delay_s": _compute_mean(delays_s)}

    def compute_partial_results(self) -> dict[str, Any]:
        """Return the metrics of the trips that have ended, and the time simulated so far."""
        metrics = _summarize_trips(self._select_trips("replica", np.arange(len(self._ticks))))
        metrics["trips_ended"] = metrics.pop("trips_begun")
        del metrics["success_rate"], metrics["under_way"]
        return metrics | {"simulated_s": round(float(self._ticks.sum() * STEP_S), 3)}

    def _merge_trip_tables(self) -> Arrays:
        """Return all ended trips as one table."""
        tables = self._trip_tables
        if len(tables) > 1:
            tables[:] = [
                {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
            ]
        return tables[0]

    def _select_trips(self, key: str, values: Ints | list[int]) -> Arrays:
        """Return the ended trips whose column `key` has one of `values`."""
        table = self._merge_trip_tables()
        mask = np.isin(table[key], values)
        return {name: column[mask] for name, column in table.items()}

    def _summarize_episodes(self, replicas: Ints) -> dict[str, Any]:
        trips = self._select_trips("replica", replicas)
        metrics = _summarize_trips(trips)
        depart_delays_s, waiting_counts = self._compute_depart_delays(replicas)
        due_count = metrics["trips_begun"] + int(waiting_counts.sum())
        delay_s = trips["time_loss_s"].sum(dtype=float) + depart_delays_s.sum()
        metrics["success_rate"] = metrics["trips_completed"] / max(due_count, 1)
        return {
            "mean_delay_s": float(delay_s / due_count) if due_count else None,
            "trips_due": due_count,
            **metrics,
            "simulated_s": round(float(self._get_durations_s(replicas).sum()), 3),
        }

    def _get_durations_s(self, replicas: Ints) -> Floats:
        scenario = self._scenario
        durations_s: Floats = self._ticks[replicas] * STEP_S
        return durations_s.clip(max=scenario.end_s - scenario.begin_s)

    def _get_due_times_s(self) -> Floats:
        """Return each trip's planned departure, from the beginning of the run."""
        begin_s = self._scenario.begin_s
        return np.array([trip.depart_s - begin_s for trip in self._trips], float)

    def _compute_insertion_waits(self, trips: Arrays) -> Floats:
        """Return the departure delay of each row of a table of ended trips."""
        if self._scenario.uses_patches:
            return np.zeros(len(trips["trip"]))
        waits_s: Floats = trips["depart_tick"] * STEP_S - self._get_due_times_s()[trips["trip"]]
        return waits_s.clip(0)

    def _compute_depart_delays(self, replicas: Ints) -> tuple[Floats, Ints]:
        """Return, for each trip, its total wait to depart, and how often it was due and never did.

        Such a trip waits until the end, or until it is discarded. A calibrator's is never due.
        """
        scenario = self._scenario
        if scenario.uses_patches:
            return np.zeros(0), np.zeros(0, int)
        trips = self._select_trips("replica", replicas)
        due_times_s = self._get_due_times_s()
        due_times_s[scenario.calibrator_trips] = np.inf
        delays_s = np.zeros(len(due_times_s))
        np.add.at(delays_s, trips["trip"], self._compute_insertion_waits(trips))
        waiting_counts = np.zeros(len(due_times_s), int)
        for replica, duration_s in zip(replicas, self._get_durations_s(replicas), strict=True):
            is_waiting = due_times_s <= duration_s + _TIME_TOLERANCE_S
            is_waiting[trips["trip"][trips["replica"] == replica]] = False
            waits_s = duration_s - due_times_s[is_waiting]
            delays_s[is_waiting] += waits_s.clip(0, scenario.max_depart_delay_s)
            waiting_counts += is_waiting
        return delays_s, waiting_counts

    def _compute_demand_digest(self) -> str:
        """Return a hash of each trip's id, time, type, and first and last edge."""
        edges = self._scenario.network.edges
        digest = hashlib.sha256()
        for trip in self._trips:
            ends = f"{edges[trip.edges[0]].name} {edges[trip.edges[-1]].name}"
            digest.update(f"{trip.name} {trip.depart_s} {trip.vehicle_type.name} {ends}\n".encode())
        return digest.hexdigest()[:12]


def _compute_mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def _summarize_trips(trips: Arrays) -> dict[str, Any]:
    """Return outcome counts, travel time and comfort metrics for a table of ended trips."""
    outcome_counts = np.bincount(trips["outcome"], minlength=len(Outcome)).tolist()
    arrived = trips["outcome"] == Outcome.ARRIVED
    begun_count = len(trips["outcome"])
    travel_s = (trips["tick"] - trips["depart_tick"])[arrived] * STEP_S
    moving_s = max(float(trips["moving_s"].sum()), STEP_S)
    return {
        "trips_begun": begun_count,
        "trips_completed": outcome_counts[Outcome.ARRIVED],
        "success_rate": outcome_counts[Outcome.ARRIVED] / max(begun_count, 1),
        "mean_travel_s": _compute_mean(travel_s),
        "km": float(trips["driven_m"].sum() / 1000),
        "collisions": int(trips["collisions"].sum()),
        "off_road": int(trips["was_off_road"].sum()),
        "red_runs": int(trips["red_runs"].sum()),
        "signals_passed": int(trips["signals_passed"].sum()),
        "crashed": outcome_counts[Outcome.CRASHED],
        "lost": outcome_counts[Outcome.OUT_OF_ROAD],
        "removed": outcome_counts[Outcome.STALLED],
        "removed_by_calibrators": int(
            (trips["is_surplus"] & (trips["outcome"] == Outcome.STALLED)).sum()
        ),
        "under_way": outcome_counts[Outcome.TIMED_OUT],
        "rerouted": int(np.count_nonzero(trips["reroute_count"])),
        "parked": int(trips["parking_count"].sum()),
        "stops_missed": int(trips["missed_stop_count"].sum()),
        "solid_lines_crossed": int(trips["banned_change_count"].sum()),
        "jerk_rms": float(np.sqrt(trips["jerk_squared_sum"].sum() / moving_s)),
        "off_centre_rate": float(trips["off_centre_s"].sum() / moving_s),
        "swerving_rate": float(trips["swerving_s"].sum() / moving_s),
    }
