import numpy as np
import pytest
from grid_harness import create_grid, run_episode

from jostle.worlds.grid.constants import STAY
from jostle.worlds.grid.metrics import GridScores
from jostle.worlds.protocol import Ledger

FORWARD = 0
INTO_THE_WALL = 2


def scores_of(world, script):
    """Everyone takes the action that `script` has for the tick. Each row is a ledger of its own."""
    rows = run_episode(world, lambda rows: np.take(script, rows.tick[rows.deciding]))
    scores = GridScores(world)
    for row in range(len(rows.seat)):
        scores.add(Ledger(np.zeros(1), *(column[row : row + 1] for column in rows[:-1])), {})
    return scores


def test_the_measures_of_a_scripted_walk():
    scores = scores_of(
        create_grid("E.S", replicas=2, first_replica=3), [STAY, INTO_THE_WALL, STAY, FORWARD, 0]
    )
    assert scores.compute_results([{"random_actions": np.array([1, 2])}, {}]) == {
        "random_action_rate": 3 / 10,
        "crashes": 2,
        "failures": 0,
        "path_excess": (5 - 2) / 2,
        "ticks": 5,
    }
    assert (
        scores.get_episode_rows()
        == [{"crashes": 1, "failures": 0, "path_excess": 1.5, "ticks": 5}] * 2
    )
    assert scores.progress == 1
    assert scores.compute_density() == pytest.approx(np.array([[0, 1 / 5, 4 / 5]]))


def test_a_crash_in_the_last_tick_counts_as_well_as_the_failure():
    results = scores_of(create_grid("E.S", tick_limit=2), [STAY, INTO_THE_WALL]).compute_results([])
    assert (results["crashes"], results["failures"], results["ticks"]) == (1, 1, 2)
    assert results["path_excess"] is None
