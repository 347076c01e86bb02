"""Validate an evaluation's settings, open its world, and assign the seats."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jostle.runtime.messages import AgentAssignment, ControllerAssignment, OpenShard
from jostle.tools.config.hardware import SHARD_BYTES, check_memory
from jostle.tools.config.settings import replace_exits
from jostle.tools.evaluation import groups
from jostle.tools.evaluation.settings import EvaluationSettings
from jostle.worlds.arrays import Arrays
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.metrics import Scores, get_scores_class
from jostle.worlds.protocol import World, WorldSetup
from jostle.worlds.registry import get_world_class, open_for_evaluation


class EvaluationPlan(NamedTuple):
    """A validated evaluation that is ready to run.

    Attributes:
        settings: Its settings, with defaults filled in.
        world: The world, with one replica for each episode.
        assignments: The agent class, population and seats of each group, the main group first.
        weights_sha256: The digest of the main population as stored, before `lcf_deg` is applied.
        controllers: The agents of the world's controllers, if it has any.
    """

    settings: EvaluationSettings
    world: World
    assignments: dict[str, AgentAssignment]
    weights_sha256: str
    controllers: ControllerAssignment | None = None

    @property
    def seats_by_group(self) -> dict[str, tuple[int, ...]]:
        """The seats of each group."""
        return {name: assignment.seats for name, assignment in self.assignments.items()}

    def build_shard_request(self, traced_episode_count: int, has_exports: bool) -> OpenShard:
        """Return the request for all episodes, of which the first few may be traced."""
        return OpenShard(
            self.world.setup,
            self.world.spec,
            list(self.assignments.values()),
            self.settings.timeout_seconds,
            tuple(range(traced_episode_count)),
            controllers=self.controllers,
            has_exports=has_exports,
        )

    def describe_episodes(self, episode_count: int) -> dict[str, Any]:
        """Return the first keys of a result that covers `episode_count` episodes."""
        world = self.world
        description = {"world": world.setup.name, "repairs": list(world.repairs)}
        return description | {
            "agents": world.spec.seats,
            "episodes": episode_count,
            "seed": world.setup.seed,
        }

    def compute_scores(self, scores: Scores, reports: list[Arrays]) -> dict[str, Any]:
        """Return the results of `scores`, with those of each group if there are several."""
        results = scores.compute_results(reports)
        if len(self.assignments) > 1:
            results["groups"] = {
                name: {"agents": len(seats)} | scores.compute_seat_results(list(seats))
                for name, seats in self.seats_by_group.items()
                if seats
            }
        return results


def prepare_evaluation(
    source: str, world_name: str, overrides: dict[str, Any], exits: Sequence[Sequence[float]] = ()
) -> EvaluationPlan:
    """Validate an evaluation and build its plan, without starting any process.

    Args:
        source: The path or name of the main population.
        world_name: A name such as `traffic:intersection`.
        overrides: The user's evaluation settings, as nested tables.
        exits: Exit positions that replace the world's own.

    Raises:
        InputError: If a setting is invalid, or a population does not fit the world.
    """
    defaults = {"episodes": get_world_class(world_name).kind.episodes}
    settings = validate_options(EvaluationSettings, defaults | overrides)
    shard_count = min(settings.shards, settings.episodes)
    check_memory(shard_count * SHARD_BYTES, f"{shard_count} shards", "lower shards")
    options = replace_exits(settings.world, exits)
    world = open_for_evaluation(
        WorldSetup(world_name, settings.agents, settings.seed, settings.episodes, options=options)
    )
    stored_assignment = groups.build_assignment(source, world, settings.agent_class)
    main_assignment = groups.override_lcf(stored_assignment, source, settings.lcf_deg)
    assignments = groups.assign_groups(source, main_assignment, settings.groups, world)
    scores_class = get_scores_class(world.kind)
    if settings.groups and scores_class.compute_seat_results is Scores.compute_seat_results:
        raise InputError(f"{world_name} has no scores for groups")
    controllers = groups.build_controller_assignment(world)
    weights_sha256 = stored_assignment.population.sha256
    return EvaluationPlan(settings, world, assignments, weights_sha256, controllers)
