"""Tests of the scene definitions that both driving worlds share. They do not need MetaDrive."""

import pytest

from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup


def make_scenario(scene, agents=None, seed=0, training=False, **options):
    setup = WorldSetup(f"metadrive:{scene}", agents, seed, training=training, options=options)
    return parse_scenario(setup)


@pytest.mark.parametrize(
    ("scene", "default_agent_count", "max_agent_count", "observation_size", "first_ray"),
    [
        ("intersection", 30, 48, 91, 19),
        ("roundabout", 40, 48, 91, 19),
        ("bottleneck", 20, 48, 96, 24),
        ("tollgate", 40, 42, 156, 82),
        ("parking", 10, 11, 91, 19),
        ("pgmap", 15, 15, 91, 19),
    ],
)
def test_scenes_have_metadrives_sizes(
    scene, default_agent_count, max_agent_count, observation_size, first_ray
):
    spec = make_scenario(scene).spec
    assert (spec.seats, spec.observation_size, spec.features["lidar_start"]) == (
        default_agent_count,
        observation_size,
        first_ray,
    )
    assert make_scenario(scene, max_agent_count).agent_count == max_agent_count
    with pytest.raises(InputError, match=f"room for 1 to {max_agent_count} agents"):
        make_scenario(scene, max_agent_count + 1)


def test_a_smaller_map_lowers_the_default_agent_count():
    assert make_scenario("intersection", lane_num=1, exit_length=30).agent_count == 8


@pytest.mark.parametrize("scene", SCENES)
def test_parsing_a_resolved_setup_is_idempotent(scene):
    first = make_scenario(scene)
    assert parse_scenario(first.setup) == first


@pytest.mark.parametrize(
    ("scene", "options", "message"),
    [
        ("intersektion", {}, "did you mean 'intersection'"),
        ("intersection", {"agents": 0}, "not 0"),
        ("intersection", {"seed": -1}, "seed"),
        ("intersection", {"lane_nun": 3}, "did you mean 'lane_num'"),
        ("intersection", {"exit_length": 12}, "exit_length"),
        ("intersection", {"blocks": "SXO"}, "a setting of pgmap"),
        ("bottleneck", {"lane_num": 2, "neck_lane_num": 2}, "below lane_num"),
        ("tollgate", {"toll_lane_num": 3}, "above lane_num"),
        ("parking", {"lane_num": 2}, "lane_num = 1"),
        ("parking", {"parking_space_num": 5}, "multiple of 2"),
        ("parking", {"exit_length": 40}, "below 26"),
        ("pgmap", {"blocks": "SFO"}, "block letters"),
        ("pgmap", {"blocks": 0}, "1 to 20 blocks"),
        ("pgmap", {"blocks": 2.5}, "number of blocks"),
        ("pgmap", {"blocks": "YSYY"}, "each Y adds a lane"),
        ("pgmap", {"map_seeds": []}, "map_seeds"),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(scene, options, message):
    with pytest.raises(InputError, match=message):
        make_scenario(scene, **options)


def test_training_and_evaluation_never_draw_the_same_map():
    def get_map_seeds(training):
        scenarios = (
            make_scenario("pgmap", seed=seed, training=training) for seed in (0, 1, 1000, 2**70)
        )
        return {scenario.get_map_seed(index) for scenario in scenarios for index in range(2000)}

    assert not get_map_seeds(training=True) & get_map_seeds(training=False)
    assert make_scenario("pgmap", seed=1).get_map_seed(0) != make_scenario(
        "pgmap", seed=2
    ).get_map_seed(0)


def test_explicit_map_seeds_are_cycled():
    scenario = make_scenario("pgmap", map_seeds=[7, 9])
    assert [scenario.get_map_seed(index) for index in range(3)] == [7, 9, 7]


def test_evaluation_has_no_stall_aid():
    assert make_scenario("roundabout", training=True).stall_steps == 150
    assert make_scenario("roundabout", stall_steps=5).stall_steps == 0
    assert make_scenario("roundabout", training=True, aids=False).stall_steps == 0


def test_every_change_of_the_rules_is_labelled():
    assert [scene for scene in SCENES if make_scenario(scene).repairs] == ["parking", "pgmap"]
    assert not make_scenario("pgmap", stock_ramps=True).repairs
    assert not make_scenario("parking", stock_parking_respawn=True).repairs
    assert make_scenario("tollgate", own_toll_timers=True).repairs == ("toll timers repaired",)
