"""Compute the evaluation metrics of signal control from each episode's totals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.metrics import EpisodeStatistics, Scores, compute_bootstrap_interval
from jostle.worlds.protocol import Ledger
from jostle.worlds.signals.control.tables import DECISION_S
from jostle.worlds.signals.episode import EPISODE

RESULT_FIELDS = ("now_s", "due_count", "completed_count", "max_wait_s", "delay_s")


class SignalScores(Scores):
    """Accumulate the episodes' totals. Counts are summed over episodes."""

    selection_metric = "-mean_delay_s"
    titles: Mapping[str, str] = {
        "mean_delay_s": "Mean delay, s",
        "trips_completed": "Trips completed",
        "trips_due": "Trips due",
        "max_wait_s": "Longest wait in a trip, s",
    }
    sentences = ("A trip was delayed by {mean_delay_s} s on average.",)
    figure_titles: Mapping[str, str] = {"step_reward": "Reward of a signal in a step"}

    def __init__(self, world: Any) -> None:
        self._duration_s = world.scenario.end_s - world.scenario.begin_s
        self._ticks = np.zeros(world.setup.replicas, np.int32)
        self._episodes = np.zeros(world.setup.replicas, EPISODE)

    @property
    def progress(self) -> float:
        """The completed fraction of the simulated time."""
        return min(float(self._ticks.mean() * DECISION_S / self._duration_s), 1.0)

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Accumulate one fragment's ticks and ended episodes."""
        np.maximum.at(self._ticks, ledger.replica, ledger.tick)
        if "episode.replica" in records:
            for name in RESULT_FIELDS:
                self._episodes[name][records["episode.replica"]] = records[f"episode.{name}"]

    def compute_results(self, reports: list[Arrays]) -> dict[str, Any]:
        """Return the metrics of all episodes, with a 95% interval for the mean delay."""
        episodes = self._episodes
        interval = compute_bootstrap_interval(episodes["delay_s"], episodes["due_count"])
        return summarize_episodes(episodes) | {"delay_interval": interval}

    def get_episode_rows(self) -> list[dict[str, Any]]:
        """Return the metrics of each episode."""
        return [summarize_episodes(episode) for episode in self._episodes[:, None]]

    @staticmethod
    def compute_training_metrics(statistics: EpisodeStatistics) -> dict[str, float]:
        """Return a signal's mean reward in one step."""
        step_count, _, total_reward = statistics.totals
        return {"step_reward": float(total_reward / max(step_count, 1))}


def summarize_episodes(episodes: Array) -> dict[str, Any]:
    """Return the pooled metrics of `episodes`, which are `EPISODE` records."""
    due_count = int(episodes["due_count"].sum())
    return {
        "mean_delay_s": float(episodes["delay_s"].sum()) / max(due_count, 1),
        "trips_due": due_count,
        "trips_completed": int(episodes["completed_count"].sum()),
        "max_wait_s": int(episodes["max_wait_s"].max()),
        "simulated_s": int(episodes["now_s"].sum()),
    }
