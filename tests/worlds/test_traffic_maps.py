"""Tests of map files, and of their export from MetaDrive."""

import re
from contextlib import closing

import numpy as np
import pytest
from commands import needs_metadrive

from jostle.agents import load
from jostle.tools import evaluate, replay
from jostle.worlds.common.state import serialize_tables
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Outcome, WorldSetup
from jostle.worlds.registry import open_world
from jostle.worlds.traffic import library
from jostle.worlds.traffic.map_validation import is_route_blocked
from jostle.worlds.traffic.maps import FORMAT, read_map
from jostle.worlds.traffic.world import TrafficWorld

pytestmark = pytest.mark.slow

BLOCKED_MAP_SEED = 1_000_001  # a stock ramp blocks this map
INTERSECTION_PATH = library.SHIPPED_DIRECTORY / "intersection.safetensors"


@pytest.fixture(autouse=True, scope="module")
def shared_cache(tmp_path_factory):
    """A map cache for the whole module, so that each map is exported once."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "user_cache_path", lambda name: directory / name)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """An empty map cache for one test."""
    monkeypatch.setattr(library, "user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "jostle"


@pytest.fixture
def without_metadrive(installed):
    installed["metadrive-simulator"] = None


def make_scenario(scene, **options):
    return parse_scenario(WorldSetup(f"traffic:{scene}", agents=1, options=options))


@pytest.mark.usefixtures("without_metadrive")
@pytest.mark.parametrize("training", [False, True])
def test_pgmap_runs_on_shipped_maps_for_any_seed(training):
    def start_world(seed):
        world = TrafficWorld(WorldSetup("traffic:pgmap", 1, seed, 12, training=training))
        world.reset()
        return world

    assert len(set(start_world(123).state()["replicas.map_index"])) > 6
    floors = [start_world(seed).scenery().areas["floor"] for seed in (122, 123)]
    assert not np.array_equal(*floors)


@pytest.mark.usefixtures("without_metadrive")
def test_an_evaluation_limited_to_shipped_maps_warns():
    (notice,) = TrafficWorld(WorldSetup("traffic:pgmap", seed=5)).warnings
    assert "maps that ship" in notice
    assert not TrafficWorld(WorldSetup("traffic:pgmap", options={"map_seeds": [5]})).warnings


@pytest.mark.usefixtures("without_metadrive", "empty_cache")
@pytest.mark.parametrize("options", [{"lane_num": 2}, {"stock_ramps": True}, {"map_seeds": [10]}])
def test_a_map_that_needs_metadrive_is_rejected_at_construction(options):
    with pytest.raises(InputError, match="exporting it needs"):
        TrafficWorld(WorldSetup("traffic:pgmap", options=options))


def test_no_shipped_map_is_blocked():
    seeds = [*library.SHIPPED_EVALUATION_MAPS, *library.SHIPPED_TRAINING_MAPS]
    assert not any(
        is_route_blocked(road_map.tables)
        for road_map in library.load_maps(make_scenario("pgmap"), seeds)
    )


@needs_metadrive
@pytest.mark.long
def test_training_leaves_out_the_maps_that_stock_ramps_block():
    def get_played_maps(*map_seeds, **options):
        options |= {"stock_ramps": True, "map_seeds": map_seeds}
        world = TrafficWorld(WorldSetup("traffic:pgmap", 1, 0, 8, training=True, options=options))
        world.reset()
        return set(world.state()["replicas.map_index"])

    assert get_played_maps(BLOCKED_MAP_SEED, BLOCKED_MAP_SEED + 1) == {0}
    assert get_played_maps(BLOCKED_MAP_SEED, BLOCKED_MAP_SEED + 1, passable_maps=False) == {0, 1}
    with pytest.raises(InputError, match="ramp across the road"):
        get_played_maps(BLOCKED_MAP_SEED)


@needs_metadrive
@pytest.mark.parametrize("kind", ["metadrive", "traffic"])
@pytest.mark.long
def test_a_car_gets_past_a_ramp_only_once_it_is_repaired(kind):
    def run_first_life(stock):
        options = {"map_seeds": [BLOCKED_MAP_SEED], "stock_ramps": stock}
        with closing(open_world(WorldSetup(f"{kind}:pgmap", 1, options=options))) as world:
            rows = world.reset()
            drivers = load("pgmap")
            while not rows.outcome[0]:
                rows = world.step(drivers.act({0: rows.observation[0]})[0][None])
        return rows.outcome[0], world.repairs

    assert run_first_life(stock=True) == (Outcome.OUT_OF_ROAD, ())
    assert run_first_life(stock=False) == (Outcome.ARRIVED, ("ramps repaired",))


@needs_metadrive
def test_a_trace_from_before_the_ramps_were_repaired_verifies(tmp_path):
    config = {"world": {"map_seeds": [BLOCKED_MAP_SEED], "stock_ramps": True}}
    trace = tmp_path / "trace.jsonl"
    evaluate("pgmap", "traffic:pgmap", agents=1, episodes=1, config=config, trace=trace)
    old_text, removed_count = re.subn(r'"stock_ramps": ?true,', "", trace.read_text())
    trace.write_text(old_text)
    assert removed_count
    assert replay(trace, verify=True)["verified"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda arrays: arrays.pop("lanes.x"), "damaged"),
        (lambda arrays: arrays["legs.road"].fill(999), "legs.road points outside roads"),
    ],
)
def test_a_damaged_map_is_refused(tmp_path, damage, message):
    arrays, metadata = FORMAT.read(INTERSECTION_PATH)
    damage(arrays)
    FORMAT.write(tmp_path / "map", arrays, metadata)
    with pytest.raises(InputError, match=message):
        read_map(tmp_path / "map")


@needs_metadrive
@pytest.mark.long
def test_a_custom_map_is_exported_once(empty_cache, installed):
    setup = WorldSetup("traffic:intersection", 60, options={"lane_num": 3})
    world = TrafficWorld(setup)
    assert "exported" in world.warnings[0]
    rows = world.reset()
    assert (rows.observation[:, :2].sum(axis=1) * 18) == pytest.approx(3 * 3.5)
    assert len(list(empty_cache.glob("*/*"))) == 1

    installed["metadrive-simulator"] = None
    second_world = TrafficWorld(setup)
    assert second_world.warnings == ()
    assert np.array_equal(second_world.reset().observation, rows.observation)


@needs_metadrive
def test_blocks_that_metadrive_cannot_build_are_refused(empty_cache):
    with pytest.raises(InputError, match="MetaDrive cannot build this pgmap map"):
        TrafficWorld(WorldSetup("traffic:pgmap", options={"blocks": "P"})).reset()
    assert not list(empty_cache.glob("*/*"))


@needs_metadrive
@pytest.mark.parametrize(
    ("scene", "seed"), [("tollgate", 0), ("parking", 0), ("pgmap", BLOCKED_MAP_SEED)]
)
def test_shipped_maps_are_what_the_exporter_writes(scene, seed):
    from jostle.worlds.metadrive.exporter import export_map

    shipped = serialize_tables(library.load_maps(make_scenario(scene), [seed])[0].tables)
    for name, column in serialize_tables(export_map(make_scenario(scene), seed).tables).items():
        assert column == pytest.approx(shipped[name], abs=1e-3), name


@needs_metadrive
@pytest.mark.parametrize(
    ("scene", "options"), [("parking", {}), ("pgmap", {"blocks": "OrTyYC", "lane_num": 2})]
)
def test_lane_surfaces_are_those_that_bullet_finds(scene, options):
    from jostle.worlds.metadrive.exporter import _build_tables, get_roads
    from jostle.worlds.metadrive.patches import start_env

    scenario = make_scenario(scene, **options)
    env, _ = start_env(scenario, map_seed=5)
    from metadrive.utils.pg.utils import ray_localization

    rng = np.random.default_rng(0)
    agreements = []
    with closing(env):
        tables = _build_tables(env, scenario)
        lanes = [lane for road in get_roads(env).values() for lane in road]
        for lane, row in zip(lanes, tables["lanes"], strict=True):
            for along, across in rng.uniform((-2, -3), (lane.length + 2, 3), (20, 2)):
                point = np.array(lane.position(along, across))
                hits = ray_localization((1, 0), point, env.engine, use_heading_filter=False)
                dx, dy = point - (row["x"], row["y"])
                within_edges = (
                    dx * row["normal_x"] + dy * row["normal_y"] <= row["edge_offset"]
                ).all()
                covered = within_edges and np.hypot(dx, dy) <= row["outer_radius"]
                agreements.append(covered == any(hit_lane is lane for hit_lane, *_ in hits))
    assert np.mean(agreements) > 0.99
