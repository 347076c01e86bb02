"""Test that the driving worlds report whom each crashed car hit."""

import math
from contextlib import closing

import numpy as np
import pytest
from commands import needs_metadrive

from jostle.tools.benchmarks.metadrive import compute_lane_keeping_actions
from jostle.worlds.driving.constants import CAR_LENGTH_M, CAR_WIDTH_M
from jostle.worlds.protocol import Outcome, Rows, WorldSetup
from jostle.worlds.registry import open_world

pytestmark = pytest.mark.slow

STEP_COUNT = 100
# Between the centres of two cars that touched in a step and may since have separated.
MAX_DISTANCE_M = math.hypot(CAR_LENGTH_M, CAR_WIDTH_M) + 1


def run_rollout(setup, replica=None):
    """Drive without yielding. Return each step's rows, and the incidents of `replica` if given."""
    history = []
    incidents = []
    with closing(open_world(setup)) as world:
        rows = world.reset()
        for _ in range(STEP_COUNT):
            history.append(rows)
            if replica is not None:
                incidents.append(world.annotate(rows.select(rows.replica == replica)).incidents)
            observations = rows.observation[rows.deciding]
            rows = world.step(compute_lane_keeping_actions("intersection", observations))
    return history, incidents


@pytest.mark.parametrize(
    ("setup", "replica"),
    [
        (WorldSetup("traffic:intersection", replicas=2, first_replica=3), 4),
        pytest.param(
            WorldSetup("metadrive:intersection", 16, options={"fast": True}),
            0,
            marks=needs_metadrive,
        ),
    ],
    ids=["traffic", "metadrive"],
)
def test_each_crash_names_an_adjacent_car_and_leaves_the_rollout_unchanged(setup, replica):
    history, incidents = run_rollout(setup, replica)
    assert sum(map(len, incidents)) >= 2
    positions = {}
    for all_rows, step_incidents in zip(history, incidents, strict=True):
        rows = all_rows.select(all_rows.replica == replica)
        positions |= zip(rows.life.tolist(), rows.position.tolist(), strict=True)
        crashed_lives = rows.life[rows.outcome == Outcome.CRASHED].tolist()
        assert [incident.lives[0] for incident in step_incidents] == crashed_lives
        for kind, (life, other_life), *_ in step_incidents:
            assert kind == "crashed"
            assert 0 < math.dist(positions[life], positions[other_life]) < MAX_DISTANCE_M
    untraced_history, _ = run_rollout(setup)
    np.testing.assert_equal(tuple(Rows.joined(history)), tuple(Rows.joined(untraced_history)))


def test_a_crash_with_no_other_car_is_into_a_toll_booth():
    world = open_world(WorldSetup("traffic:tollgate", 4))
    rows = world.reset()
    incidents = []
    for _ in range(3 * STEP_COUNT):
        rows = world.step(np.tile(np.float32([0, 1]), (rows.deciding.sum(), 1)))
        if len(rows.life):
            incidents += world.annotate(rows).incidents
    causes = {incident.cause for incident in incidents if len(incident.lives) == 1}
    assert causes == {"into a toll booth"}
