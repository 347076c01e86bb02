"""The `signals` and `sumo` worlds: their protocol, their delay, and their agreement."""

import io
from pathlib import Path

import numpy as np
import pytest

from jostle.agents import load
from jostle.tools import evaluate, replay, train
from jostle.tools.benchmarks.network_fixtures import iter_steps, make_shared_policy
from jostle.tools.benchmarks.signal_validation import CASES, write_case
from jostle.tools.benchmarks.signals import (
    CONTROLLERS,
    format_actuated_programs,
    run_controller,
    run_programs,
)
from jostle.worlds import parallel_env
from jostle.worlds.common.optional_dependencies import get_installed_version
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Rows, Status, WorldSetup
from jostle.worlds.registry import open_world
from jostle.worlds.signals.plan_writer import SignalPlanWriter
from jostle.worlds.testing import check_world

CORRIDOR = Path(__file__).parents[2] / "examples/corridor/peak.sumocfg"
needs_libsumo = pytest.mark.skipif(
    not get_installed_version("libsumo"), reason="`pip install libsumo` enables the sumo world"
)


def open_corridor(kind, replicas=1, seed=0, **options):
    return open_world(WorldSetup(f"{kind}:{CORRIDOR}", None, seed, replicas, options=options))


def test_the_lane_model_conforms():
    check_world(f"signals:{CORRIDOR}", options={"end": 101}, examples=2, steps=120)


def test_generated_towns_conform():
    check_world("signals:town", options={"end": 100, "town_size": 2}, examples=2, steps=120)


@needs_libsumo
def test_sumo_conforms():
    check_world(f"sumo:{CORRIDOR}", options={"end": 41}, steps=30)


def test_rewards_add_up_to_the_delay():
    world = open_corridor("signals")
    rows = Rows.joined(iter_steps(world, make_shared_policy("fixed-time", world)))
    assert -rows.reward.sum() == pytest.approx(world.take_records()["episode.delay_s"][0], rel=0.05)


def test_trips_that_cannot_depart_count_towards_the_delay():
    scores = run_controller(open_corridor("signals", scale=8, end=300), "greedy")
    assert scores["trips_completed"] < 0.3 * scores["trips_due"]
    assert scores["mean_delay_s"] > 80


def test_training_episodes_vary_the_demand():
    world = open_world(WorldSetup(f"signals:{CORRIDOR}", replicas=4, training=True))
    rows = world.reset()
    end_ticks = set()
    for _ in range(460):
        rows = world.step(np.ones(rows.deciding.sum(), int))
        end_ticks.update(rows.tick[rows.status == Status.CUT_OFF].tolist())
    assert len(end_ticks) > 1
    assert len(set(world.state()["episodes.keep_fraction"])) == 4


@needs_libsumo
@pytest.mark.parametrize("population", ["fixed-time", "actuated", "adaptive"])
def test_the_models_delay_is_near_sumos(population):
    model, sumo = (
        run_controller(open_corridor(kind, 3), population) for kind in ("signals", "sumo")
    )
    assert model["mean_delay_s"] == pytest.approx(sumo["mean_delay_s"], rel=0.2)


@needs_libsumo
def test_plain_sumo_repeats_the_signal_plan_and_its_actuated_control_is_slower():
    world = open_corridor("sumo", seed=7, begin=35, end=500)
    file = io.StringIO()
    writer = SignalPlanWriter(world, file)
    for _ in iter_steps(world, make_shared_policy("adaptive", world)):
        writer.add(None, records := world.take_records())
    writer.finish()
    world.close()
    delay_s = records["episode.delay_s"][0] / records["episode.due_count"][0]
    assert run_programs(world.scenario, [7], file.getvalue())["mean_delay_s"] == pytest.approx(
        delay_s
    )
    actuated = run_programs(world.scenario, [7], format_actuated_programs(world.scenario))
    assert delay_s < actuated["mean_delay_s"]


@needs_libsumo
def test_a_second_sumo_world_stops_the_first():
    first = open_corridor("sumo")
    second = open_corridor("sumo")
    first.reset()
    second.reset()
    with pytest.raises(InputError, match="one simulation in a process"):
        first.step(np.zeros(3, int))
    second.close()


def test_sumo_without_libsumo_gives_the_install_command(installed):
    installed["libsumo"] = None
    with pytest.raises(InputError, match="pip install libsumo"):
        open_corridor("sumo")


def test_parallel_env_plays_an_episode():
    env = parallel_env(f"signals:{CORRIDOR}", end=20)
    env.reset(seed=0)
    step_count = 0
    while env.agents:
        *_, truncations, _ = env.step(dict.fromkeys(env.agents, 1))
        step_count += 1
    assert step_count == 10
    assert list(truncations.values()) == [True] * 3


@pytest.mark.parametrize("population", CONTROLLERS)
def test_a_loaded_controller_acts_as_it_does_in_an_evaluation(population):
    world = open_corridor("signals", end=120)
    act = make_shared_policy(population, world)
    controller = load(population)
    rows = world.reset()
    switch_count = 0
    while not world.over:
        actions = act(rows)
        assert controller.act(dict(enumerate(rows.observation))) == dict(enumerate(actions))
        switch_count += np.count_nonzero(actions)
        rows = world.step(actions)
    assert switch_count


@needs_libsumo
def test_a_nema_program_from_netgenerate_is_controlled_in_sumo(tmp_path):
    case = CASES["turn_lanes"]
    case = case._replace(arguments=f"{case.arguments} --tls.default-type NEMA")
    options = write_case(case, tmp_path, "nema") | {"end": 300}
    world = open_world(WorldSetup(f"sumo:{tmp_path / 'nema.net.xml'}", options=options))
    assert len(world.scenario.signals[0].phases) > 4
    own_delay_s = run_programs(world.scenario, [0])["mean_delay_s"]
    assert run_controller(world, "adaptive")["mean_delay_s"] < 0.8 * own_delay_s


@pytest.mark.slow
def test_a_trained_controller_is_scored_traced_and_exported(tmp_path):
    name = f"signals:{CORRIDOR}"
    train(name, tmp_path / "run", steps=4000, config={"replicas": 16})
    outputs = {"trace": tmp_path / "trace.jsonl", "signal_plan": tmp_path / "plan.add.xml"}
    scores = evaluate(tmp_path / "run", name, config={"world": {"end": 120}}, **outputs)
    assert 0 < scores["trips_completed"] < scores["trips_due"]
    assert outputs["signal_plan"].read_text(encoding="utf-8").count("<tlLogic") == 3
    assert not replay(outputs["trace"], verify=True)["difference"]
