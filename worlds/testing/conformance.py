"""Check a world against every invariant that applies to it."""

import pkgutil
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from jostle.worlds.protocol import World, WorldSetup
from jostle.worlds.registry import open_world
from jostle.worlds.testing import common_invariants
from jostle.worlds.testing.random_rollout import WorldFactory
from jostle.worlds.testing.strategies import Trials, record_checked_rollout, run_property_test

_WHOLE_EPISODE_STEPS = 5000


def check_world(
    world: str | WorldFactory,
    *,
    name: str | None = None,
    agents: int | None = None,
    options: dict[str, Any] | None = None,
    examples: int | None = None,
    steps: int = 80,
    whole_episodes: bool = True,
) -> None:
    """Run a world with random agents in seeded trials, and check its invariants.

    Args:
        world: A world's name, or a function from a `WorldSetup` to a world, such as a `World`
            subclass.
        name: The `WorldSetup.name` to use. The default is `world`, or the example name of its kind.
        agents: Maximum number of agents in a trial. None selects the world's default.
        options: The `WorldSetup.options` of every trial.
        examples: Number of trials in each of evaluation and training mode. The default is 5, or 1
            if the world is not batched.
        steps: Number of steps in a trial.
        whole_episodes: Also run two replicas with one agent until they end, or for 5,000 steps.

    Raises:
        AssertionError: An invariant is violated. The message starts with its name.
    """
    factory = open_world if isinstance(world, str) else world
    example = world if isinstance(world, str) else getattr(world, "kind", World.kind).example
    base_setup = WorldSetup(name or example, agents, options=options or {})
    with closing(factory(base_setup)) as probe_world:
        examples = examples or (5 if probe_world.batched else 1)
        trials = Trials(factory, base_setup, probe_world.spec.seats, examples, steps)
    for training in (False, True):
        run_property_test(
            trials.build_case_strategy(training), examples, partial(_check_trial, trials)
        )
    if whole_episodes:
        _check_whole_episodes(trials)
    if probe_world.kind.invariants is not None:
        pkgutil.resolve_name(probe_world.kind.invariants)(trials)


def _check_trial(trials: Trials, setup: WorldSetup, action_noise: float) -> None:
    with trials.open_world(setup) as world:
        rollout = record_checked_rollout(world, trials.step_count, action_noise)
        has_state = world.state() is not None
    common_invariants.check_determinism(trials.factory, rollout, action_noise)
    if has_state:
        common_invariants.check_restore(trials.factory, rollout)
    if world.batched:
        with trials.open_world(replace(rollout.setup, replicas=3)) as batched_world:
            rollout = record_checked_rollout(batched_world, trials.step_count, action_noise)
        common_invariants.check_independence(trials.factory, rollout, action_noise)


def _check_whole_episodes(trials: Trials) -> None:
    """Check two full episodes, with one agent for speed.

    This is the only check in which an unbatched world reaches a second replica.
    """
    with trials.open_world(replace(trials.base_setup, agents=1, replicas=2)) as world:
        rollout = record_checked_rollout(world, _WHOLE_EPISODE_STEPS, action_noise=0.1)
    common_invariants.check_independence(trials.factory, rollout, action_noise=0.1)
