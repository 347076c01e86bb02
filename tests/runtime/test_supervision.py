import json

import psutil
import pytest
from commands import run_jostle

from jostle.runtime.errors import ChildError, RunFailedError
from jostle.runtime.messages import OpenShard
from jostle.runtime.processes.supervisor import Supervisor, run_async
from jostle.tools import evaluate, train
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import open_world

pytestmark = pytest.mark.slow

WORLD = "python:fake_worlds.DonationWorld"


def read_faults(trace):
    events = map(json.loads, trace.read_text().splitlines())
    return [event for event in events if event["event"] == "fault"]


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        ("RaisingAgent", "ZeroDivisionError: out of ideas"),
        ("HangingAgent", "no answer in 2 s"),
    ],
)
def test_a_failing_agent_is_reported_and_restarted_while_the_others_go_on(tmp_path, agent, reason):
    trace = tmp_path / "trace.jsonl"
    result = evaluate(
        f"python:fake_worlds.{agent}",
        WORLD,
        episodes=1,
        trace=trace,
        config={"timeout_seconds": 2},
    )
    assert (result["faults"], result["agent_steps"], result["mean_return"]) == (2, 500, -0.25)
    for fault in read_faults(trace):
        assert fault["culprit"] == "agent 1"
        assert reason in fault["reason"]


def test_an_agent_that_keeps_failing_stops_the_run():
    with pytest.raises(
        RunFailedError, match=r"agent 0 failed 5 times.*out of ideas.*fake_worlds\.py"
    ):
        evaluate("python:fake_worlds.AlwaysRaisingAgent", WORLD, episodes=1)


@pytest.mark.parametrize(("fault", "reason"), [("die", "died"), ("hang", "no answer in 2 s")])
def test_an_evaluation_outlives_its_world_and_counts_each_life_once(tmp_path, fault, reason):
    config = {"world": {"fault": fault, "once": str(tmp_path / "done")}, "timeout_seconds": 2}
    trace = tmp_path / "trace.jsonl"
    result = evaluate(
        "python:fake_worlds.ConstantAgent", WORLD, episodes=1, config=config, trace=trace
    )
    assert (result["faults"], result["arrivals_per_episode"]) == (1, 500)
    assert reason in read_faults(trace)[0]["reason"]


def test_training_outlives_its_world(tmp_path):
    config = {"world": {"fault": "die", "once": str(tmp_path / "done")}, "replicas": 4}
    result = train(WORLD, tmp_path / "run", steps=2000, config=config)
    assert (result["finished"], result["faults"]) == (True, 1)
    assert [fault["culprit"] for fault in read_faults(tmp_path / "run/trace.jsonl")] == ["world"]


def test_a_world_that_keeps_dying_stops_the_run():
    requests = []

    class DyingShard:
        async def send_request(self, request, timeout_s):
            requests.append(request)
            raise ChildError("the world process died")

        def close(self):
            pass

    world = open_world(WorldSetup(WORLD))
    supervisor = Supervisor(OpenShard(world.setup, world.spec, []), DyingShard)
    with pytest.raises(RunFailedError, match=r"the world failed 5 times in a row.*process died"):
        run_async(supervisor.start)
    assert len(requests) == 5


@pytest.mark.long
def test_a_suspended_shard_is_reported_and_replaced_after_the_timeout(tmp_path):
    def stop_the_shard_once(_ledger, stopped=[]):  # noqa: B006
        if not stopped:
            stopped += [
                child
                for child in psutil.Process().children()
                if "jostle.runtime.shard" in child.cmdline()
            ]
            stopped[0].suspend()

    config = {"timeout_seconds": 2, "replicas": 4}
    result = train(WORLD, tmp_path, steps=2000, config=config, watch=stop_the_shard_once)
    [fault] = read_faults(tmp_path / "trace.jsonl")
    assert (result["finished"], fault["culprit"]) == (True, "shard")
    assert "no answer in 2 s" in fault["reason"]


def test_prints_from_child_processes_go_to_stderr_and_keep_stdout_json():
    once = "--episodes", 1, "--set", "world.ticks=2", "--json"
    _, output, errors = run_jostle(
        "eval", "python:fake_worlds.PrintingAgent", "--world", WORLD, *once
    )
    assert json.loads(output)["agent_steps"] == 4
    assert [errors.count(f"from {who}") for who in ("Python", "a library", "an agent")] == [1, 1, 6]


def test_a_watch_can_evaluate_the_run_which_is_named_as_unfinished(tmp_path):
    scores = []

    def evaluate_once(_ledger):
        if not scores:
            scores.append(evaluate(tmp_path, WORLD, episodes=1, config={"world": {"ticks": 5}}))

    train(WORLD, tmp_path, steps=500, config={"replicas": 4}, watch=evaluate_once)
    assert (scores[0]["agent_steps"], scores[0]["unfinished_run"]) == (10, True)
