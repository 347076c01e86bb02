import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy

from jostle.agents import PolicyRunner, load, population
from jostle.agents.neural.creation import PolicySettings, create_policy
from jostle.agents.neural.driving_features import WAIT_SCALE_STEPS
from jostle.agents.neural.perception import ObservationPreprocessor
from jostle.agents.neural.policy import Policy
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Status, WorldSetup
from jostle.worlds.registry import open_world

SPEC = open_world(WorldSetup("traffic:intersection")).spec
FAR = np.full(91, 0.5)
NEAR = np.r_[np.full(19, 0.5), np.full(72, 0.2)]


def make_policy(lcf_deg=(0, 0), **settings):
    fresh = create_policy(SPEC, PolicySettings(**settings), seed=0)
    return dataclasses.replace(fresh, arrays=fresh.arrays | {"lcf_deg": np.float32(lcf_deg)})


def test_each_id_keeps_its_own_memory_until_a_reset():
    runner = PolicyRunner(make_policy(eval_action="mean"))
    fresh = runner.act({"a": NEAR, "b": FAR})["a"]
    later = runner.act({"b": NEAR, "new": NEAR, "a": NEAR})
    assert later["a"] == pytest.approx(fresh, abs=1e-6)
    assert later["new"] == pytest.approx(fresh, abs=1e-6)
    assert later["b"] != pytest.approx(fresh, abs=1e-4)
    runner.act({"a": FAR})
    runner.reset()
    assert runner.act({"a": NEAR})["a"] == pytest.approx(fresh, abs=1e-6)


def test_each_id_keeps_its_own_lcf():
    runner = PolicyRunner(make_policy((30, 20), eval_action="mean"))
    first, second = (runner.act({"a": FAR, "b": FAR}) for _ in range(2))
    assert np.array_equal(first["a"], second["a"])
    assert not np.array_equal(first["a"], first["b"])


def test_sampling_follows_the_seed_and_differs_between_steps_and_episodes():
    one, same, other = (PolicyRunner(make_policy(), seed) for seed in (1, 1, 2))
    first = one.act({0: FAR})[0]
    assert np.array_equal(first, same.act({0: FAR})[0])
    assert not np.array_equal(first, other.act({0: FAR})[0])
    assert not np.array_equal(first, same.act({0: FAR})[0])
    one.reset()
    assert not np.array_equal(first, one.act({0: FAR})[0])


def test_lcfs_are_drawn_from_the_populations_distribution_and_clipped():
    acting = Policy(make_policy((70, 20)))
    lives = np.arange(4000)
    rows = lives, lives, np.zeros(4000, np.int8), np.zeros((4000, 91), np.float32)
    policy_inputs = ObservationPreprocessor(acting, range(4000), 0).compute_inputs(acting, *rows)
    quantiles = np.quantile(np.degrees(policy_inputs.lcf), [0.159, 0.5, 0.86, 1])
    assert quantiles == pytest.approx([50, 70, 90, 90], abs=1.5)


@pytest.mark.parametrize(("bad", "cause"), [(np.ones(96), "shape"), (FAR * np.nan, "not finite")])
def test_a_bad_observation_is_named(bad, cause):
    with pytest.raises(InputError, match=f"'b'.*{cause}"):
        PolicyRunner(make_policy()).act({"a": FAR, "b": bad})


def test_a_saved_population_loads_whole_and_a_path_wins_over_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = make_policy((12, 3), eval_action="mean")
    saved.save(tmp_path / "evacuation")
    loaded = population.read_population("evacuation")
    assert (loaded.sha256, loaded.traits) == (saved.sha256, saved.traits)


def write_with_metadata(path, **changes):
    label = {"format": "population", "version": 1, "kind": "policy", "traits": make_policy().traits}
    safetensors.numpy.save_file(make_policy().arrays, path, {"jostle": json.dumps(label | changes)})


def grow_past_limit(path):
    with path.open("ab") as file:
        file.truncate(2**31)


def make_array_writer(**arrays):
    return dataclasses.replace(make_policy(), arrays=make_policy().arrays | arrays).save


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-10]), "cut short"),
        (lambda path: path.write_bytes(b"\xff" * 100), "is not a population"),
        (lambda path: write_with_metadata(path, version=99), "format 99"),
        (lambda path: write_with_metadata(path, format="checkpoint"), "not a jostle population"),
        (
            lambda path: write_with_metadata(
                path, traits=make_policy().traits | {"lidar_start": 80}
            ),
            "lidar",
        ),
        (grow_past_limit, "too large"),
        (make_array_writer(observation_gain=np.ones(5, np.float32)), "observation_gain"),
        (make_array_writer(lcf_deg=np.float32([np.nan, 0])), "lcf_deg is not finite"),
    ],
)
def test_a_corrupt_population_is_refused_with_the_cause(tmp_path, corrupt, cause):
    make_policy().save(path := tmp_path / "population.safetensors")
    corrupt(path)
    with pytest.raises(InputError, match=cause):
        load(tmp_path)


def compute_speed_inputs(scenes, replica, throttles):
    world = open_world(WorldSetup(f"traffic:{scenes}", agents=1, first_replica=replica))
    acting = Policy(create_policy(world.spec, PolicySettings(), seed=0))
    preprocessor = ObservationPreprocessor(acting, world.setup.replica_ids, 0)
    rows = world.reset()
    speeds = []
    for throttle in throttles:
        rows = world.step(np.float32([[0, throttle]]))
        policy_inputs = preprocessor.compute_inputs(
            acting, rows.replica, rows.life, rows.status, rows.observation
        )
        speeds.append(
            policy_inputs.inputs[0, 3] / acting.scaling.gain[3] + acting.scaling.centre[3]
        )
    return speeds


@pytest.mark.parametrize(("scenes", "replica"), [("parking", 0), ("parking+intersection", 1)])
@pytest.mark.slow
def test_a_car_that_can_reverse_knows_which_way_it_rolls(scenes, replica):
    speeds = compute_speed_inputs(scenes, replica, [0.5] * 5 + [-0.5] * 10 + [0.5] * 2)
    assert min(speeds[:8]) > 0 > max(speeds[11:])


@pytest.mark.parametrize(("training", "steps"), [(False, 1), (True, 2)])
def test_a_car_counts_its_own_steps_in_the_toll_zone(training, steps):
    spec = open_world(WorldSetup("traffic:tollgate", agents=1)).spec
    acting = Policy(create_policy(spec, PolicySettings(action_repeat=2), seed=0), training=training)
    observation = np.ones((7, spec.observation_size), np.float32)
    observation[:, -2] = [0, 1, 1, 1, 1, 1, 0]
    life = np.array([0, 0, 0, 0, 1, 1, 1])
    replica = np.zeros(7, np.int32)
    status = np.full(7, Status.ACTING, np.int8)
    policy_inputs = ObservationPreprocessor(acting, range(1), 0).compute_inputs(
        acting, replica, life, status, observation
    )
    counted = policy_inputs.inputs[:, spec.observation_size - 1] * WAIT_SCALE_STEPS / steps
    assert counted == pytest.approx([0, 1, 2, 3, 1, 2, 0])


def test_in_a_mixture_with_the_car_park_braking_is_not_taken_for_reversing():
    assert min(compute_speed_inputs("parking+intersection", 0, [1] * 15 + [-0.2] * 5 + [0] * 5)) > 0


@pytest.mark.parametrize("version", [1, 2])
def test_the_traits_of_an_earlier_format_are_renamed_on_load(tmp_path, version):
    expected = make_policy(eval_action="mean", action_repeat=3).traits
    stored = {name: expected[name] for name in expected.keys() - {"eval_action", "action_repeat"}}
    stored |= {"acts_by": "mean", "hold_steps": 3}
    write_with_metadata(tmp_path / "old", version=version, traits=stored)
    assert population.read_population(tmp_path / "old").traits == expected
