"""Evaluation results for PettingZoo environments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jostle.worlds.arrays import Arrays
from jostle.worlds.metrics import EpisodeStatistics, OutcomeScores, Scores
from jostle.worlds.protocol import Ledger, Outcome, Status, World

_SUCCESS_OUTCOMES = [Outcome.ARRIVED, Outcome.CRASHED]  # set only from `info["is_success"]`
_UNCONDITIONAL_KEYS = ("mean_return", "timeout_rate", "lives", "timed_out", "return")


class TeamScores(OutcomeScores):
    """Returns by team, with success rates only if the environment gives `info["is_success"]`."""

    titles: Mapping[str, str] = {"mean_return": "Return of a life", "success_rate": "Success"}
    table_titles: Mapping[str, str] = {"teams": "Return of a life, by team", "groups": "Groups"}
    figure_titles: Mapping[str, str] = {
        "life_return": "Return of a life",
        "success_rate": "Success",
        "life_steps": "Steps in a life",
    }

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._reports_success = False
        self._repeatable = world.repeatable
        self._seats_by_team: dict[str, list[int]] = {}
        for team in world.spec.teams:
            self._seats_by_team.setdefault(team.name, []).extend(team.seats)

    @property
    def progress(self) -> float:
        return float(self.outcome_counts.any(axis=(1, 2)).mean())

    def add(self, ledger: Ledger, records: Arrays) -> None:
        self._reports_success |= bool(np.isin(ledger.outcome, _SUCCESS_OUTCOMES).any())
        is_truncated_failure = (ledger.status == Status.CUT_OFF) & (
            ledger.outcome == Outcome.CRASHED
        )
        outcome = np.where(is_truncated_failure, Outcome.TIMED_OUT, ledger.outcome)
        super().add(ledger._replace(outcome=outcome), records)

    def compute_results(self, reports: list[Arrays]) -> dict[str, Any]:
        teams = {
            name: float(
                self.returns[:, seats].sum() / max(int(self.outcome_counts[:, seats].sum()), 1)
            )
            for name, seats in self._seats_by_team.items()
        }
        return super().compute_results(reports) | {"teams": teams, "repeatable": self._repeatable}

    def get_episode_rows(self) -> list[dict[str, Any]]:
        rows = [self._filter_keys(row) for row in super().get_episode_rows()]
        for name, seats in self._seats_by_team.items():
            for row, team_return in zip(rows, self.returns[:, seats].sum(axis=1), strict=True):
                row[f"return_{name}"] = float(team_return)
        return rows

    def compute_seat_results(self, seats: list[int]) -> dict[str, Any]:
        return self._filter_keys(super().compute_seat_results(seats))

    @staticmethod
    def compute_training_metrics(statistics: EpisodeStatistics) -> dict[str, float]:
        keys = ["life_steps", "life_distance", "life_return"]
        if statistics.outcome_counts[_SUCCESS_OUTCOMES].any():
            keys.append("success_rate")
        return {
            name: value
            for name, value in Scores.compute_training_metrics(statistics).items()
            if name in keys
        }

    def _filter_keys(self, scores: dict[str, Any]) -> dict[str, Any]:
        """Drop the keys that depend on success, unless the environment has reported it."""
        return {
            name: value
            for name, value in scores.items()
            if self._reports_success or name in _UNCONDITIONAL_KEYS
        }
