"""Estimate observation and reward normalization by running a world with random actions."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.protocol import Rows, World, WorldSetup, WorldSpec
from jostle.worlds.registry import open_world

MAX_STEP_COUNT = 1000
MAX_ROW_COUNT = 20_000  # a world with many agents reaches this before MAX_STEP_COUNT
LONG_LIFE_STEPS = 50
# Pairs of a discount factor and a GAE lambda.
SHORT_HORIZON = (0.95, 0.8)
LONG_HORIZON = (0.99, 0.95)


class NormalizationStats(NamedTuple):
    """The normalization and default PPO horizon that were estimated for a world."""

    spec: WorldSpec  # with the observation centre and spread, and each team's reward gain
    reward_scale: float  # multiplier that brings discounted returns near 1
    discount: float
    gae_lambda: float


def iter_random_steps(world: World) -> Iterator[Rows]:
    """Reset `world`, and yield the rows of each step under uniform random actions, without end.

    The actions are seeded by the first replica's id. `world` must be in training mode.
    """
    spec = world.spec
    rng = np.random.default_rng(world.setup.first_replica)
    rows = world.reset()
    while True:
        yield rows
        action_count = int(rows.deciding.sum())
        if spec.action_choices:
            rows = world.step(rng.integers(spec.action_choices, size=action_count))
        else:
            rows = world.step(
                rng.uniform(-1, 1, (action_count, spec.action_size)).astype(np.float32)
            )


def measure_normalization(setup: WorldSetup, discount: float | None) -> NormalizationStats:
    """Run one replica with random actions, and compute its normalization.

    The replica's seed is fixed, so runs that differ only in their seed get the same result.

    Args:
        setup: The world to measure.
        discount: Discount factor of the measured returns. None selects one from the mean length of
            a life.
    """
    steps = list[Rows]()
    row_count = 0
    with closing(open_world(replace(setup, seed=0, replicas=1, training=True))) as world:
        for rows in islice(iter_random_steps(world), MAX_STEP_COUNT):
            steps.append(rows)
            if (row_count := row_count + len(rows.life)) >= MAX_ROW_COUNT:
                break
    spec = world.spec
    rows = Rows.joined(steps)
    has_long_lives = row_count >= LONG_LIFE_STEPS * len(np.unique(rows.life))
    default_discount, gae_lambda = LONG_HORIZON if has_long_lives else SHORT_HORIZON
    discount = default_discount if discount is None else discount
    returns = _compute_running_returns(rows, discount)

    # Non-finite values are skipped here. The runtime reports them as a fault of the world.
    is_finite = np.isfinite(rows.observation).all(axis=1) & np.isfinite(returns)
    reward_scale = _compute_reward_scale(returns[is_finite])
    centres = []
    spreads = []
    teams = []
    for team in spec.teams:
        is_team_row = is_finite & np.isin(rows.seat, team.seats)
        centre, spread = _compute_centre_and_spread(rows.observation[is_team_row], spec)
        centres.append(centre)
        spreads.append(spread)
        gain = (
            _compute_reward_scale(returns[is_team_row]) / reward_scale
            if returns[is_team_row].any()
            else 1.0
        )
        teams.append(team._replace(reward_gain=gain))
    if teams:
        centre = np.stack(centres)
        spread = np.stack(spreads)
    else:
        centre, spread = _compute_centre_and_spread(rows.observation[is_finite], spec)
    spec = replace(spec, observation_centre=centre, observation_spread=spread, teams=tuple(teams))
    return NormalizationStats(spec, reward_scale, discount, gae_lambda)


def _compute_running_returns(rows: Rows, discount: float) -> Floats:
    """Return, for each row, the discounted sum of its life's rewards up to that row."""
    return_by_life = defaultdict[int, float](float)
    returns = list[float]()
    for life, reward in zip(rows.life.tolist(), rows.reward.tolist(), strict=True):
        return_by_life[life] = discount * return_by_life[life] + reward
        returns.append(return_by_life[life])
    return np.array(returns)


def _compute_centre_and_spread(observations: Floats, spec: WorldSpec) -> tuple[Floats, Floats]:
    """Return the mean and the floored standard deviation of each observation value."""
    observations = (
        observations if len(observations) else np.zeros((1, spec.observation_size), np.float32)
    )
    centre = observations.mean(axis=0, dtype=np.float64)
    spread = observations.std(axis=0, dtype=np.float64)
    # The floor guards against a value that varies far more under a trained policy.
    nominal_range = np.minimum(spec.observation_high - spec.observation_low.astype(float), 1)
    spread = np.where(spread > 0, np.maximum(spread, 0.1 * nominal_range), 1)
    return centre.astype(np.float32), spread.astype(np.float32)


def _compute_reward_scale(returns: Floats) -> float:
    """Return the inverse of the 90th percentile of the non-zero absolute returns.

    Zeros are excluded so that sparse rewards are not over-scaled.
    """
    magnitudes = np.abs(returns[returns != 0])
    return 1 / float(np.quantile(magnitudes, 0.9)) if len(magnitudes) else 1.0
