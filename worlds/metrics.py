"""Compute the results of an evaluation and the metrics of training, with their display titles."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.common.plugins import import_subclass
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import Ledger, Outcome, Status, World

OUTCOME_BY_RATE_KEY = {
    "success_rate": Outcome.ARRIVED,
    "crash_rate": Outcome.CRASHED,
    "out_of_road_rate": Outcome.OUT_OF_ROAD,
    "timeout_rate": Outcome.TIMED_OUT,
}
BOOTSTRAP_SAMPLE_COUNT = 2000


class EpisodeStatistics(NamedTuple):
    """Sums over recent lives in training. Divide by the sum of `outcome_counts` to get means."""

    outcome_counts: Floats  # lives that ended, indexed by `Outcome`
    totals: Floats  # summed steps, distance and return of those lives
    replica_steps: float  # replica steps over which those lives ended


class Scores(ABC):
    """An accumulator that computes an evaluation's results from its fragments.

    Attributes:
        titles: Display titles of the main result keys, most important first.
        void_if: Maps a result key to another key, which must be zero for the first to be
            meaningful.
        sentences: Templates that open a report, in which `{key}` stands for a result.
        table_titles: Display titles of the main results that are tables.
        selection_metric: The result that selects a run's best population. A leading minus sign
            means that lower is better.
        figure_titles: Display titles of training metrics, most important first.
    """

    titles: Mapping[str, str] = {}
    void_if: Mapping[str, str] = {}
    sentences: tuple[str, ...] = ()
    table_titles: Mapping[str, str] = {"groups": "Groups"}
    selection_metric = "mean_return"
    figure_titles: Mapping[str, str] = {
        "success_rate": "Success",
        "crash_rate": "Crashes",
        "out_of_road_rate": "Out of road",
        "arrivals_per_1000_steps": "Arrivals in 1,000 steps",
        "life_return": "Return of a life",
        "life_steps": "Steps in a life",
    }

    @abstractmethod
    def __init__(self, world: Any) -> None:
        """Allocate accumulators for an evaluation of `world`."""

    @property
    @abstractmethod
    def progress(self) -> float:
        """An estimate of the completed fraction of the evaluation."""

    @abstractmethod
    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Accumulate one fragment of the evaluation.

        Args:
            ledger: The fragment's transitions.
            records: The result of `World.take_records` after those steps.
        """

    @abstractmethod
    def compute_results(self, reports: list[Arrays]) -> dict[str, Any]:
        """Return the keys of `eval --json`. `reports` holds each agent's `Agent.report()`."""

    @abstractmethod
    def get_episode_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `eval --csv`, one for each episode."""

    def compute_seat_results(self, seats: list[int]) -> dict[str, Any]:
        """Return the results of `seats` alone, which are one group of a mixed population."""
        raise NotImplementedError

    def compute_episode_results(self, episodes: list[int]) -> dict[str, Any]:
        """Return the results of `episodes` alone, which had finished when an evaluation stopped."""
        rows = self.get_episode_rows()
        return {f"episode_{episode}": rows[episode] for episode in episodes}

    def compute_partial_results(self) -> dict[str, Any]:
        """Return the results that are valid for the steps so far, although no episode has ended."""
        return {}

    @staticmethod
    def compute_training_metrics(statistics: EpisodeStatistics) -> dict[str, float]:
        """Return the metrics that training logs after each update."""
        life_count = max(float(statistics.outcome_counts.sum()), 1e-9)
        rates = OUTCOME_BY_RATE_KEY | {"stall_rate": Outcome.STALLED}
        metrics = {
            name: statistics.outcome_counts[outcome] / life_count for name, outcome in rates.items()
        }
        arrivals = statistics.outcome_counts[Outcome.ARRIVED]
        metrics["arrivals_per_1000_steps"] = 1000 * arrivals / statistics.replica_steps
        names = "life_steps", "life_distance", "life_return"
        return metrics | dict(zip(names, statistics.totals / life_count, strict=True))


def get_scores_class(kind: WorldKind) -> type[Scores]:
    """Return the `Scores` subclass of `kind`, importing it if it is given as a path."""
    scores = kind.scores
    return import_subclass(scores, Scores) if isinstance(scores, str) else scores  # type: ignore[type-abstract]


class OutcomeScores(Scores):
    """Outcome rates and mean return. Each life counts once, and episodes are pooled."""

    titles: Mapping[str, str] = {
        "success_rate": "Success",
        "crash_rate": "Crashes",
        "arrivals_per_episode": "Arrivals in an episode",
        "mean_return": "Return of a life",
    }
    typical_episode_ticks = 1200  # used only to estimate progress

    def __init__(self, world: World) -> None:
        shape = (world.setup.replicas, world.spec.seats)
        self.outcome_counts = np.zeros((*shape, len(Outcome)), np.int64)
        self.returns = np.zeros(shape)
        self._ticks = np.zeros(world.setup.replicas, np.int32)

    @property
    def progress(self) -> float:
        return float(np.minimum(self._ticks / self.typical_episode_ticks, 1).mean())

    def add(self, ledger: Ledger, records: Arrays) -> None:
        is_terminal = ledger.status > Status.ACTING
        np.add.at(
            self.outcome_counts,
            (ledger.replica[is_terminal], ledger.seat[is_terminal], ledger.outcome[is_terminal]),
            1,
        )
        np.add.at(self.returns, (ledger.replica, ledger.seat), ledger.reward.astype(np.float64))
        np.maximum.at(self._ticks, ledger.replica, ledger.tick)

    def compute_results(self, reports: list[Arrays]) -> dict[str, Any]:
        return self.compute_seat_results(list(range(self.outcome_counts.shape[1])))

    def get_episode_rows(self) -> list[dict[str, Any]]:
        return [
            {"lives": int(counts.sum())}
            | {
                outcome.name.lower(): int(counts[outcome])
                for outcome in OUTCOME_BY_RATE_KEY.values()
            }
            | {"return": float(returns)}
            for counts, returns in zip(self.outcome_counts.sum(1), self.returns.sum(1), strict=True)
        ]

    def compute_episode_results(self, episodes: list[int]) -> dict[str, Any]:
        finished = copy.copy(self)
        finished.outcome_counts = self.outcome_counts[episodes]
        finished.returns = self.returns[episodes]
        return finished.compute_results([])

    def compute_seat_results(self, seats: list[int]) -> dict[str, Any]:
        outcome_counts = self.outcome_counts[:, seats].sum(axis=1)
        life_counts = outcome_counts.sum(axis=1)
        arrivals = outcome_counts[:, Outcome.ARRIVED]
        total_life_count = max(int(life_counts.sum()), 1)
        return {
            name: int(outcome_counts[:, outcome].sum()) / total_life_count
            for name, outcome in OUTCOME_BY_RATE_KEY.items()
        } | {
            "success_interval": compute_bootstrap_interval(arrivals, life_counts),
            "arrivals_per_episode": float(arrivals.mean()),
            "arrivals_interval": compute_bootstrap_interval(arrivals, np.ones_like(arrivals)),
            "mean_return": float(self.returns[:, seats].sum() / total_life_count),
        }


def compute_bootstrap_interval(counts: Ints | Floats, totals: Ints) -> list[float] | None:
    """Return a 95% bootstrap confidence interval for `sum(counts) / sum(totals)`.

    Whole episodes are resampled, because lives in one episode are correlated: a jam affects them
    all.

    Args:
        counts: The numerator of each episode.
        totals: The denominator of each episode.

    Returns:
        The lower and upper bounds, or None if there are fewer than two episodes.
    """
    if len(counts) < 2:
        return None
    rng = np.random.default_rng(0)
    resamples = (rng.integers(len(counts), size=len(counts)) for _ in range(BOOTSTRAP_SAMPLE_COUNT))
    ratios = [counts[indices].sum() / max(int(totals[indices].sum()), 1) for indices in resamples]
    return [float(bound) for bound in np.quantile(ratios, [0.025, 0.975])]
