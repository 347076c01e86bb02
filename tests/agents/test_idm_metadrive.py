"""Tests of the rule-based `follower` driver."""

import numpy as np
import pytest

from jostle.agents import Percepts, Seat, load
from jostle.agents.scripted.idm_metadrive import DESIRED_SPEED_M_S, IdmAgent
from jostle.tools import evaluate
from jostle.worlds import InputError, Outcome, Status, WorldSetup, parallel_env
from jostle.worlds.registry import open_world


@pytest.mark.parametrize("scene", ["intersection", "roundabout"])
@pytest.mark.long
def test_on_an_empty_road_it_reaches_the_end_of_every_route(scene):
    world = open_world(WorldSetup(f"traffic:{scene}", agents=1, seed=7, replicas=12))
    driver = IdmAgent(None, Seat(0, range(12), 0, False))
    rows = world.reset()
    outcomes = []
    while not world.over:
        rows = world.step(
            driver.act(Percepts(*(getattr(rows, field) for field in Percepts._fields)))
        )
        outcomes += rows.outcome[~rows.deciding].tolist()
    assert len(outcomes) > 30
    assert set(outcomes) == {Outcome.ARRIVED}


def test_it_stops_behind_a_standing_car_but_passes_one_in_the_next_lane():
    def compute_throttle(ray, distance_m):
        observations = open_world(WorldSetup("traffic:intersection", agents=1)).reset().observation
        observations[0, 3] = (3.6 * DESIRED_SPEED_M_S / 2 + 1) / 81
        observations[0, 19 + ray] = distance_m / 40
        rows = np.zeros(1, np.int32), np.zeros(1, np.int64), np.full(1, Status.NEW, np.int8)
        driver = IdmAgent(None, Seat(0, range(1), 0, False))
        return driver.act(Percepts(*rows, np.zeros(1, np.float32), observations))[0, 1]

    assert (
        compute_throttle(0, 5)
        < compute_throttle(0, 8)
        < 0
        < compute_throttle(0, 25)
        < compute_throttle(6, 6)
        == compute_throttle(0, 40)
    )


@pytest.mark.parametrize("world", ["traffic:bottleneck", "traffic:tollgate"])
def test_an_unsupported_scene_is_rejected(world):
    with pytest.raises(InputError, match="drives in intersection, roundabout, parking, pgmap;"):
        evaluate("follower", world)


@pytest.mark.parametrize(
    "world", ["traffic:intersection", pytest.param("roads:town", marks=pytest.mark.slow)]
)
def test_it_loads_by_name_and_drives_cars_to_their_goals(world):
    drivers = load("follower")
    env = parallel_env(world, agents=2)
    (observations, _) = env.reset(seed=0)
    outcomes = []
    for _ in range(400):
        observations, *_, infos = env.step(
            drivers.act({agent: observations[agent] for agent in env.agents})
        )
        outcomes += [info["outcome"] for info in infos.values()]
        if "arrived" in outcomes:
            break
    assert "arrived" in outcomes
