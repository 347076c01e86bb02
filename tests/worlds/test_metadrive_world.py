"""Tests of the `metadrive` world, its patches and its fast step."""

import gc
import hashlib
import importlib.util
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from jostle.tools.benchmarks.metadrive import (
    compute_lane_keeping_actions,
    run_rollout,
    run_stock_and_fast,
)
from jostle.worlds.driving.constants import HORIZON_STEPS
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.metadrive import world as world_module
from jostle.worlds.metadrive.world import MetaDriveWorld
from jostle.worlds.protocol import Outcome, Rows, Status, WorldSetup

if importlib.util.find_spec("metadrive") is None:
    pytest.skip("needs MetaDrive: see the install steps in README.md", allow_module_level=True)

from jostle.worlds.metadrive import patches

pytestmark = pytest.mark.long


def make_setup(scene, agents=None, seed=0, training=False, **options):
    return WorldSetup(f"metadrive:{scene}", agents, seed, training=training, options=options)


def run_constant_action(setup, action, steps):
    """Return the rows of a rollout in which every car repeats `action`."""
    with closing(MetaDriveWorld(setup)) as world:
        history = [world.reset()]
        while len(history) <= steps and not world.over:
            history.append(world.step(np.tile(np.float32(action), (history[-1].deciding.sum(), 1))))
    return Rows.joined(history)


@pytest.mark.parametrize("scene", SCENES)
def test_default_options_match_metadrives_defaults(scene):
    scenario = parse_scenario(make_setup(scene))
    env_class = patches._build_env_class(scenario, ())
    config = patches._build_env_config(scenario, 0)
    minimal_config = {"log_level": config["log_level"], "store_map": False}
    assert env_class(config, 0).config.get_dict() == env_class(minimal_config, 0).config.get_dict()


SUBPROCESS_SCRIPT = """
import hashlib, logging, sys
from jostle.tools.benchmarks.metadrive import run_rollout
from jostle.worlds.metadrive.world import MetaDriveWorld
from jostle.worlds.protocol import WorldSetup

def refuse_connections(event, details):
    assert event not in ("socket.connect", "socket.getaddrinfo"), details

sys.addaudithook(refuse_connections)
setup = WorldSetup("metadrive:parking", seed=2**70)
MetaDriveWorld(setup)
assert "metadrive" not in sys.modules
rows = run_rollout(setup, 80).rows
assert not {"torch", "cv2"} & sys.modules.keys()
assert (logging.root.level, logging.root.handlers) == (logging.WARNING, [])
import torch
print(hashlib.sha256(b"".join(column.tobytes() for column in rows)).hexdigest())
"""


def test_a_new_process_repeats_a_run_offline_silently_and_without_torch():
    child = subprocess.run(
        [sys.executable, "-c", SUBPROCESS_SCRIPT],
        env=os.environ | {"PYTHONHASHSEED": "4321"},
        capture_output=True,
        text=True,
    )
    rows = run_rollout(make_setup("parking", seed=2**70), 80).rows
    assert rows.life.max() >= 10, "no car respawned"
    digest = hashlib.sha256(b"".join(column.tobytes() for column in rows)).hexdigest()
    assert (child.stderr, child.stdout) == ("", f"{digest}\n")


def test_respawns_use_several_spawn_points_and_continue_on_an_empty_road():
    rows = run_constant_action(make_setup("intersection", 1, fast=True), (1, 1), 500)
    assert set(range(500)) - set(rows.tick), "the road was never empty"
    positions = np.unique(
        rows.position[(rows.status == Status.NEW) & (rows.tick > 0)].round(), axis=0
    )
    assert len(positions) >= 4


def test_a_standing_car_is_truncated_at_the_horizon():
    rows = run_constant_action(
        make_setup("bottleneck", 1, fast=True, stall_steps=5), (0, -1), 2 * HORIZON_STEPS
    )
    last = rows.select(rows.tick == rows.tick.max())
    assert last.tick.tolist() == [HORIZON_STEPS]
    assert (last.status[0], last.outcome[0]) == (Status.CUT_OFF, Outcome.TIMED_OUT)


def test_training_ends_a_stalled_car_and_frees_its_parking_space():
    rows = run_constant_action(make_setup("parking", training=True, stall_steps=2), (0, 0), 200)
    stalled = rows.select(rows.outcome == Outcome.STALLED)
    assert stalled.tick[:10].tolist() == [2] * 10
    assert set(stalled.status) == {Status.ENDED}
    # Each car at an entrance reserves one of the eight spaces, which lie within 8 m of x = 29.
    entered = (rows.status == Status.NEW) & (abs(rows.position[:, 0] - 29) > 8)
    assert entered.sum() > 8


def test_training_starts_a_new_episode_with_new_lives(monkeypatch):
    monkeypatch.setattr(world_module, "HORIZON_STEPS", 3)
    rows = run_constant_action(make_setup("pgmap", 2, training=True, blocks=1), (0, 1), 3)
    assert rows.life[-4:].tolist() == [0, 1, 2, 3]
    assert rows.status[-4:].tolist() == [Status.CUT_OFF] * 2 + [Status.NEW] * 2
    assert rows.outcome[-4:-2].tolist() == [Outcome.INTERRUPTED] * 2
    assert not np.array_equal(rows.position[:2], rows.position[-2:])


@pytest.mark.parametrize(("stock", "position_counts"), [(True, range(1, 2)), (False, range(4, 12))])
def test_parking_respawns_on_one_spot_only_under_stock_rules(stock, position_counts):
    rows = run_constant_action(
        make_setup("parking", fast=True, stock_parking_respawn=stock), (1, 1), 90
    )
    respawned = rows.position[(rows.status == Status.NEW) & (rows.tick > 0)]
    assert len(np.unique(respawned.round(), axis=0)) in position_counts


def test_no_car_appears_in_a_parking_space_that_another_is_heading_for():
    env, _ = patches.start_env(parse_scenario(make_setup("parking", 1)))
    with closing(env):
        spawn_manager = env.engine.spawn_manager
        available_count = len(spawn_manager.get_available_respawn_places(env.current_map, False))
        spawn_manager.step()
        spawn_manager.get_parking_space("another car")
        assert (
            len(spawn_manager.get_available_respawn_places(env.current_map, False))
            == available_count - 1
        )


@pytest.mark.parametrize(("own_toll_timers", "timer_count"), [(False, 1), (True, 3)])
def test_respawned_cars_share_a_toll_timer_unless_that_is_repaired(own_toll_timers, timer_count):
    scenario = parse_scenario(make_setup("tollgate", 3, own_toll_timers=own_toll_timers))
    env, _ = patches.start_env(scenario)
    with closing(env):
        for name in list(env.agents):
            env.agent_manager._finish(name, ignore_delay_done=True)
        for _ in range(3):
            env.step(dict.fromkeys(env.agents, (0, 0)))
        assert len({id(env.observations[name]) for name in env.agents}) == timer_count


def test_resets_leak_no_objects():
    counts = []
    with closing(MetaDriveWorld(make_setup("tollgate", 2))) as world:
        for _ in range(3):
            world.step(compute_lane_keeping_actions("tollgate", world.reset().observation))
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[-1] - counts[1] < 100  # one leaked engine is thousands
    assert not patches.BaseEngine.COLORS_OCCUPIED


def test_a_map_does_not_depend_on_the_scenes_built_before_it():
    def build_floor(scene, **options):
        return MetaDriveWorld(make_setup(scene, 1, **options)).scenery().areas["floor"]

    build_floor("intersection", exit_length=20)
    first = build_floor("pgmap", blocks="X")
    build_floor("intersection", exit_length=40)
    np.testing.assert_array_equal(build_floor("pgmap", blocks="X"), first)


@pytest.mark.parametrize(("blocks", "reason"), [("P", "must be 1"), ("SSS", "do not fit")])
def test_a_map_that_cannot_be_built_is_refused_and_leaves_no_engine(blocks, reason, monkeypatch):
    monkeypatch.setattr(patches, "_MAX_BLOCK_ATTEMPTS", 2)
    with pytest.raises(InputError, match=reason):
        MetaDriveWorld(make_setup("pgmap", 1, blocks=blocks)).reset()
    assert patches.BaseEngine.singleton is None


def test_a_second_running_world_is_refused_and_the_first_goes_on():
    with closing(MetaDriveWorld(make_setup("parking", 1))) as first:
        first.reset()
        with pytest.raises(RuntimeError, match="one engine"):
            MetaDriveWorld(make_setup("parking", 1)).reset()
        assert first.step(np.zeros((1, 2), np.float32)).tick.tolist() == [1]


@pytest.mark.parametrize(
    ("scene", "agents", "steps"),
    [
        ("intersection", 3, 2 * HORIZON_STEPS),
        ("tollgate", 2, 500),
        ("roundabout", 12, 100),
        ("bottleneck", 8, 120),
        ("parking", 10, 100),
        ("pgmap", 8, 100),
    ],
)
def test_the_fast_step_changes_nothing_but_a_few_rays(scene, agents, steps):
    stock, fast = (run.rows for run in run_stock_and_fast(make_setup(scene, agents, seed=1), steps))
    for name in set(Rows._fields) - {"observation"}:
        np.testing.assert_array_equal(getattr(fast, name), getattr(stock, name), name)
    error = abs(fast.observation - stock.observation)
    layout = SCENES[scene].sensors.layout
    for exact in (layout.motion, layout.navigation, layout.toll):
        assert error[:, exact].max(initial=0) < 0.002
    for part in (layout.sides, layout.lane, layout.lidar):
        hits = (np.minimum(fast.observation, stock.observation)[:, part] < 1).sum()
        assert (error[:, part] > 0.01).sum() < 0.02 * hits
