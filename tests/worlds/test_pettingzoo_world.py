"""The adapter from PettingZoo environments to worlds."""

from importlib.util import find_spec

import edge_case_env
import numpy as np
import pytest

from jostle.worlds import InputError, Outcome, Status, WorldSetup
from jostle.worlds.common import normalization
from jostle.worlds.pettingzoo import world as adapter
from jostle.worlds.registry import open_world
from jostle.worlds.testing import check_world

EDGE_CASE_WORLD = "pettingzoo:edge_case_env"
SPREAD = "pettingzoo:mpe2.simple_spread_v4"
needs_mpe = pytest.mark.skipif(
    not find_spec("mpe2"), reason="mpe2 is not installed: pip install mpe2"
)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (EDGE_CASE_WORLD, {}),
        (EDGE_CASE_WORLD, {"actions": "boxes"}),
        (EDGE_CASE_WORLD, {"actions": "mixed"}),
        ("pettingzoo:pettingzoo_fixtures.InfoMaskEnv", {}),
        pytest.param(SPREAD, {"n": 2, "continuous_actions": True}, marks=needs_mpe),
        pytest.param("pettingzoo:mpe2.simple_speaker_listener_v4", {}, marks=needs_mpe),
    ],
)
def test_adapter_conforms(name, options):
    check_world(name, options=options, examples=1, steps=30)


def test_dynamic_agents_get_padded_observations_and_individual_outcomes():
    world = open_world(WorldSetup(EDGE_CASE_WORLD, training=True))
    steps = [world.reset()]
    for _ in range(4):
        steps.append(world.step(np.zeros(steps[-1].deciding.sum(), np.int64)))
    assert [list(zip(rows.seat, rows.status, rows.outcome, strict=True)) for rows in steps] == [
        [(0, Status.NEW, 0)],
        [(0, Status.ACTING, 0), (1, Status.NEW, 0)],
        [(0, Status.ENDED, Outcome.CRASHED), (1, Status.ACTING, 0)],
        [(1, Status.ACTING, 0)],
        [(1, Status.CUT_OFF, Outcome.TIMED_OUT), (0, Status.NEW, 0)],
    ]
    assert steps[2].observation.tolist() == [[2, 0, 0, 0, 0], [0, 0, 1, 0, 0]]
    assert steps[2].position.tolist() == [[0, 0], [2, 7]]
    assert steps[0].observation[0, 0] != steps[4].observation[1, 0]  # each episode has its seed


@pytest.mark.parametrize(
    ("kind", "actions", "expected"),
    [
        ("boxes", [[-1, -1, -1], [1, 0, 0]], {"early": [2, -1, 5], "late": [10]}),
        ("boxes", [[0.5, 0.5, 1], [-0.22, 0, 0]], {"early": [5, 0.5, 7], "late": [4]}),
        ("choices", [0, 3], {"early": -1, "late": 1}),
        ("mixed", [[0.3], [0]], {"early": 2, "late": [0.5]}),
        ("several", [[-0.1, 0.1], [1, -1]], {"early": [0, 1], "late": [1, 0]}),
    ],
)
def test_actions_are_converted_to_each_agents_space(kind, actions, expected):
    world = open_world(WorldSetup(EDGE_CASE_WORLD, options={"actions": kind}))
    world.reset()
    world.step(np.array(actions[:1]))
    world.step(np.array(actions))
    np.testing.assert_equal(edge_case_env.created_envs[-1].received, expected)


def test_many_episodes_share_a_few_environments_and_each_one_ends(monkeypatch):
    monkeypatch.setattr(adapter, "EPISODE_LIMIT_STEPS", 3)
    world = open_world(WorldSetup(EDGE_CASE_WORLD, replicas=50))
    assert world.batched
    edge_case_env.created_envs.clear()
    rows = world.reset()
    timed_out = []
    while not world.over:
        rows = world.step(np.zeros(rows.deciding.sum(), np.int64))
        assert rows.tick.max() <= 3
        timed_out += rows.replica[rows.status == Status.CUT_OFF].tolist()
    assert sorted(timed_out) == list(range(50))
    assert len(edge_case_env.created_envs) == adapter.MAX_EVALUATION_ENVS


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (WorldSetup("pettingzoo:nowhere"), "cannot import 'nowhere'"),
        (WorldSetup("pettingzoo:"), "cannot import ''"),
        (WorldSetup("pettingzoo:json"), "has no parallel_env"),
        (WorldSetup(EDGE_CASE_WORLD, agents=5), "has 2 agents, not 5"),
        (WorldSetup(EDGE_CASE_WORLD, options={"imagee": True}), "did you mean 'world.image'"),
        (WorldSetup(EDGE_CASE_WORLD, options={"image": True}), "observes 12,288 values"),
        (WorldSetup(EDGE_CASE_WORLD, options={"actions": "words"}), "neither values nor choices"),
        (
            WorldSetup("pettingzoo:pettingzoo_fixtures.WrongMaskSizeEnv"),
            "action_mask of left has 2 values.*makes 4",
        ),
        pytest.param(WorldSetup(f"{SPREAD}.env"), "take turns", marks=needs_mpe),
    ],
)
def test_unsupported_environments_are_refused_with_the_reason(setup, message):
    with pytest.raises(InputError, match=message):
        open_world(setup)


def test_scales_are_measured_from_random_play():
    measured = normalization.measure_normalization(WorldSetup(EDGE_CASE_WORLD), discount=0.5)
    assert measured.reward_scale == pytest.approx(1 / (1 + 0.5 + 0.25))  # of the longer life
    # Of the second team's four rows in an episode, one has the last of the one-hot values.
    assert measured.spec.observation_centre[:, 4] == pytest.approx([0, 1 / 4], abs=0.01)
    assert measured.spec.observation_spread[:, 4] == pytest.approx([1, 3**0.5 / 4], abs=0.01)
    assert [team.reward_gain for team in measured.spec.teams] == pytest.approx([1.75 / 1.5, 1])


@needs_mpe
@pytest.mark.parametrize(("steps", "discount"), [(25, 0.95), (200, 0.99)])
def test_default_discount_is_higher_for_long_lives(steps, discount):
    setup = WorldSetup(SPREAD, options={"max_cycles": steps})
    assert normalization.measure_normalization(setup, discount=None).discount == discount
