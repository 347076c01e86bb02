"""Generate seeded random trials of a world with Hypothesis."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import hypothesis
from hypothesis import strategies

from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import World, WorldSetup
from jostle.worlds.testing import common_invariants
from jostle.worlds.testing.random_rollout import (
    BrokenInvariantError,
    RecordedRollout,
    WorldFactory,
    record_rollout,
)


class Trials(NamedTuple):
    """The world under test, and the number and length of its trials."""

    factory: WorldFactory
    base_setup: WorldSetup
    seat_count: int
    example_count: int
    step_count: int

    def build_case_strategy(
        self, training: bool
    ) -> strategies.SearchStrategy[tuple[WorldSetup, float]]:
        """Return a strategy for pairs of a setup and an `action_noise` for `RandomAgents`."""
        setups = strategies.builds(
            replace,
            strategies.just(replace(self.base_setup, training=training)),
            agents=strategies.just(self.base_setup.agents)
            | strategies.integers(1, self.seat_count),
            seed=strategies.integers(0, 2**40),
            first_replica=strategies.integers(0, 1000),
        )
        return strategies.tuples(setups, strategies.sampled_from([0.02, 0.3, 1.0]))

    def open_world(self, setup: WorldSetup) -> closing[World]:
        """Open the world as a context manager, falling back to its default number of agents."""
        try:
            return closing(self.factory(setup))
        except InputError:  # some worlds have a fixed number of agents
            return closing(self.factory(replace(setup, agents=None)))


def record_checked_rollout(world: World, max_steps: int, action_noise: float) -> RecordedRollout:
    """Record a rollout as `record_rollout` does, and check its lives and values."""
    rollout = record_rollout(world, max_steps, action_noise)
    common_invariants.check_lives(rollout)
    common_invariants.check_values(rollout)
    return rollout


def run_property_test(
    cases: strategies.SearchStrategy[Any], example_count: int, check: Callable[..., None]
) -> None:
    """Call `check(*case)` on up to `example_count` deterministic examples of `cases`."""
    failures: list[BrokenInvariantError] = []

    @hypothesis.settings(
        max_examples=example_count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],  # no shrinking: setups are small and trials slow
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def check_case(case: tuple[Any, ...]) -> None:
        try:
            check(*case)
        except BrokenInvariantError as failure:
            failures.append(failure)
            raise

    try:
        check_case()
    except hypothesis.errors.Flaky:  # a non-deterministic world may fail differently on a retry
        if failures:
            raise failures[0] from None
        raise
