"""Evaluate the population during training, and save the best one."""

import csv
import io
import math
from typing import Any

import numpy as np

from jostle.agents.population import Population
from jostle.tools.config.settings import RunSettings
from jostle.tools.evaluation import groups
from jostle.tools.evaluation.preparation import prepare_evaluation
from jostle.tools.evaluation.rollout import Evaluation
from jostle.tools.signal_handling import StopRequest
from jostle.tools.training.evaluation_scenario import derive_evaluation_scenario
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds.common.storage import replace_file
from jostle.worlds.inputs import build_unknown_name_error
from jostle.worlds.metrics import get_scores_class
from jostle.worlds.protocol import World
from jostle.worlds.registry import select_evaluation_options

_NON_SCORE_KEYS = ("agents", "episodes", "seed", "faults", "agent_steps", "seconds")


class PeriodicEvaluator:
    """Evaluates a run at the intervals of its `[scoring]` table.

    Its only state is the run's `scores.csv`, so a resumed run repeats no evaluation.

    Args:
        run: The run's directory.
        world: The training world.
        settings: The run's settings.
        agent: The import path of the agent class.
    """

    def __init__(self, run: RunDirectory, world: World, settings: RunSettings, agent: str) -> None:
        self._run = run
        self._world_name = world.setup.name
        self._settings = settings.scoring
        scores = get_scores_class(world.kind)
        selection = settings.scoring.by or scores.selection_metric
        self._score_name = selection.removeprefix("-")
        self._is_minimized = selection.startswith("-")
        self._void_if = scores.void_if
        # A derived seed, so that the user does not later evaluate on the episodes used for
        # selection.
        seed = np.random.SeedSequence([settings.seed, 0, 1]).generate_state(1)[0]
        scenario = run.read_evaluation_scenario() or derive_evaluation_scenario(
            self._world_name, settings
        )
        self._overrides = settings.model_dump(include={"groups", "timeout_seconds"}) | {
            "seed": int(seed),
            "episodes": settings.scoring.episodes or world.kind.episodes,
            "agent_class": agent,
            "agents": scenario.agents,
            "world": select_evaluation_options(self._world_name, scenario.world),
        }
        lines = run.scores_path.read_text().splitlines() if run.scores_path.exists() else []
        self._rows: list[dict[str, Any]] = list(csv.DictReader(lines))

    def is_due(self, agent_steps: int, finished: bool) -> bool:
        """Return whether to evaluate: at the start, after each interval, and when `finished`."""
        if (interval := self._settings.every_steps) is None or not self._rows:
            return interval is not None
        last_steps = int(self._rows[-1]["agent_steps"])
        if finished:
            return agent_steps > last_steps
        return agent_steps // interval > last_steps // interval

    def evaluate_population(
        self, population: Population, agent_steps: int, stop: StopRequest
    ) -> None:
        """Evaluate `population`, record its scores, and save it if it is the best so far.

        Args:
            population: The current population, which must already be saved in the run's directory.
            agent_steps: The agent-steps trained so far.
            stop: Polled for a request to stop. A stopped evaluation records nothing.

        Raises:
            InputError: If the world has no score of the name `scoring.by`.
        """
        plan = prepare_evaluation(str(self._run.population_path), self._world_name, self._overrides)
        evaluation = Evaluation(plan)
        evaluation.run_episodes(stop)
        if not evaluation.is_complete:
            return
        result = evaluation.build_result()
        scores = result.get("groups", {}).get(groups.MAIN_GROUP, result)
        numeric_scores = {
            name: score
            for name, score in scores.items()
            if isinstance(score, int | float | None) and name not in _NON_SCORE_KEYS
        }
        if self._score_name not in numeric_scores:
            raise build_unknown_name_error("score", self._score_name, numeric_scores)
        row = {"agent_steps": agent_steps} | numeric_scores
        best_rank = max(map(self._compute_rank_key, self._rows), default=-math.inf)
        if self._compute_rank_key(row) >= best_rank:
            population.save(self._run.best_path)
        self._rows.append(row)
        self._write_scores()

    def get_best(self) -> dict[str, Any]:
        """Return the "best" entry of the run's result, or {} without evaluations. The latest wins
        ties.
        """
        if not self._rows:
            return {}
        row = max(reversed(self._rows), key=self._compute_rank_key)
        name = self._score_name
        score = float(row[name]) if math.isfinite(self._compute_rank_key(row)) else None
        return {"best": {"agent_steps": int(row["agent_steps"]), name: score}}

    def _compute_rank_key(self, row: dict[str, Any]) -> float:
        """Return a number that is higher for a better row, and -inf if its score is missing or
        void.
        """
        name = self._score_name
        if (score := row[name]) in (None, "") or float(row.get(self._void_if.get(name, ""), 0)):
            return -math.inf
        return -float(score) if self._is_minimized else float(score)

    def _write_scores(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self._rows[0]), restval="", extrasaction="ignore")
        writer.writeheader()
        writer.writerows(self._rows)
        replace_file(self._run.scores_path, text.getvalue().encode())
