"""Tests of guidance at the intersection with non-default lane counts and widths."""

import numpy as np
import pytest
from commands import needs_metadrive

from jostle.tools import evaluate, train
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.protocol import Outcome, WorldSetup
from jostle.worlds.traffic.library import load_maps
from jostle.worlds.traffic.map_batch import concatenate_maps
from jostle.worlds.traffic.reward_shaping import build_guidance_table
from jostle.worlds.traffic.world import TrafficWorld

pytestmark = [needs_metadrive, pytest.mark.slow]  # to export the maps

WORLD_NAME = "traffic:intersection"
NOISELESS_OPTIONS = {"heading_noise_rad": 0, "yaw_rate_noise_rad_s": 0, "least_agent_share": 1}
JUNCTION_CENTRE = 71.75, 1.75  # with one lane


@pytest.mark.parametrize(("lanes", "width", "offset_m"), [(3, 3.5, 3.5), (2, 3.0, 1.5)])
def test_guidance_targets_the_centre_of_the_exit_road(lanes, width, offset_m):
    scenario = parse_scenario(
        WorldSetup(WORLD_NAME, options={"lane_num": lanes, "lane_width": width})
    )
    map_batch = concatenate_maps([load_maps(scenario, [0])[0].tables])
    assert build_guidance_table(map_batch, [scenario.scene], 0)["exit_offset"] == pytest.approx(
        offset_m
    )


def compute_approach_rewards(foe_distance_m):
    """Return the rewards of 60 cars 14 m before the centre, each with a crossing foe."""
    options = NOISELESS_OPTIONS | {"lane_num": 1, "staggered_starts": False}
    world = TrafficWorld(WorldSetup(WORLD_NAME, 2, 0, 60, training=True, options=options))
    world.reset()
    state = world.state()
    heading = np.round(state["bodies.cos"][::2]) + 1j * np.round(state["bodies.sin"][::2])
    heading = np.stack([heading, heading * 1j], axis=1)
    position = complex(*JUNCTION_CENTRE) - heading * (np.array([14, foe_distance_m]) + 1.75j)
    pose = {"x": position.real, "y": position.imag, "cos": heading.real, "sin": heading.imag}
    state |= {
        f"bodies.{prefix}{key}": pose[key].ravel() for key in pose for prefix in ("", "reported_")
    }
    world.restore(state | {"bodies.forward_speed": np.tile([5.0, 0], 60)})
    rows = world.step(np.zeros((120, 2)))
    rows = rows.select(rows.seat == 0)
    assert (rows.outcome == Outcome.NONE).all()
    return rows.reward


def test_single_lane_guidance_penalizes_not_yielding_except_in_right_turns():
    for foe_distance_m in (20, -8):  # further out, and gone past
        assert (compute_approach_rewards(foe_distance_m) > 0).all()
    assert 0.5 < (compute_approach_rewards(6) < -2).mean() < 0.85


@pytest.mark.long
def test_default_training_learns_to_cross_with_one_lane(tmp_path):
    config = {"world": {"lane_num": 1}}
    train(WORLD_NAME, tmp_path / "run", steps=2_500_000, config=config)
    assert evaluate(tmp_path / "run", WORLD_NAME, episodes=4, config=config)["success_rate"] > 0.5
