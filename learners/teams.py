"""Trains each team's policy with a separate learner."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jostle.agents.neural import teams
from jostle.agents.population import Population
from jostle.learners.protocol import Batch, Learner


class TeamLearners(Learner):
    """One learner for each team, each with its own critics and advantage standardisation."""

    def __init__(
        self, population: Population, create_learner: Callable[[Population], Learner]
    ) -> None:
        self._teams = teams.get_teams(population)
        self._learners = [create_learner(member) for member in teams.split_members(population)]
        self.population = population

    def learn(self, batch: Batch, progress: float) -> dict[str, float]:
        """Update each team from its rows of `batch`.

        Returns:
            The learners' metrics, averaged over teams. With several teams, also each one's mean
            reward per step as `step_reward_NAME`.
        """
        reports = []
        for team, learner in zip(self._teams, self._learners, strict=True):
            team_batch = _select_team_rows(batch, team.seats, learner.sees_everyone)
            team_batch["reward"] = team_batch["reward"] * np.float32(team.reward_gain)
            if report := learner.learn(team_batch, progress):
                reports.append(report)
        self.population = teams.join_members([learner.population for learner in self._learners])
        names = reports[0] if reports else ()
        metrics = {
            name: float(np.mean([team_metrics[name] for team_metrics in reports])) for name in names
        }
        return metrics | self._compute_step_rewards(batch)

    def state(self) -> dict[str, Any]:
        return {"teams": [learner.state() for learner in self._learners]}

    def restore(self, state: dict[str, Any]) -> None:
        for learner, team_state in zip(self._learners, state["teams"], strict=True):
            learner.restore(team_state)

    def _compute_step_rewards(self, batch: Batch) -> dict[str, float]:
        """Return each team's mean reward per step, or no metrics if there is only one team."""
        seats: dict[str, list[int]] = {}
        for team in self._teams:
            seats.setdefault(team.name, []).extend(team.seats)
        rewarded_rows = batch["successor"][batch["successor"] >= 0]
        seat = batch["seat"][rewarded_rows]
        reward = batch["reward"][rewarded_rows, 0]
        team_rewards = {
            name: reward[np.isin(seat, team_seats)]
            for name, team_seats in seats.items()
            if len(seats) > 1
        }
        return {
            f"step_reward_{name}": float(values.mean())
            for name, values in team_rewards.items()
            if len(values)
        }


def _select_team_rows(batch: Batch, seats: list[int], include_all: bool) -> Batch:
    """Select the rows of `seats` and of their neighbours, or all rows if `include_all`.

    Other teams' rows lose their successors, so they serve only as inputs of the critics.
    """
    is_member = np.isin(batch["seat"], seats)
    neighbours = batch["neighbours"][is_member]
    is_selected = is_member | include_all
    is_selected[neighbours[neighbours >= 0]] = True
    # The appended element maps the index −1 to −1.
    new_index = np.append(np.where(is_selected, is_selected.cumsum() - 1, -1), -1)
    rows = {name: column[is_selected] for name, column in batch.items()}
    rows["successor"] = np.where(is_member[is_selected], new_index[rows["successor"]], -1)
    rows["neighbours"] = new_index[rows["neighbours"]]
    return rows
