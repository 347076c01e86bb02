"""Sweeps match the individual commands, can be resumed, and leave no process running."""

import csv
import json
import shutil
import signal
from contextlib import nullcontext

import psutil
import pytest
import trio
import trio.testing
from commands import start_jostle, wait_until

from jostle.agents.population import Population, read_population
from jostle.tools import evaluate, sweep, train
from jostle.tools.sweeps import executors
from jostle.tools.sweeps.results import read_results
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds.inputs import InputError

pytestmark = pytest.mark.long

SWEEP_TOML = """
world = "grid:room"
seeds = [7]
[train]
steps = 150_000
replicas = 64
checkpoint_seconds = 0.05
[train.variants."=1+1"]
[eval]
episodes = 2
[eval.vary]
agents = [2, 5]
"""


def write_sweep_file(directory, text):
    (path := directory / "study.toml").write_text(text)
    return path


def read_weight_digests(directory):
    return [row["training"]["weights_sha256"] for row in read_results(directory)["rows"]]


def get_descendants(process):
    return set(psutil.Process(process.pid).children(recursive=True))


def wait_until_exited(descendants):
    def get_live_processes():
        return {
            process
            for process in psutil.process_iter(["status"])
            if process.info["status"] != "zombie"
        }

    wait_until(lambda: not descendants & get_live_processes(), timeout_s=30)


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    result = sweep(write_sweep_file(directory, SWEEP_TOML), directory / "out")
    assert (result["rows"], result["jobs_run"], result["failed"]) == (2, 3, [])
    return directory / "out"


@pytest.fixture
def sweep_copy(finished_sweep, tmp_path):
    return shutil.copytree(finished_sweep, tmp_path / "out")


def test_row_matches_standalone_train_and_eval(finished_sweep, tmp_path):
    results = read_results(finished_sweep)
    assert results["varied"] == {"train": ["variant"], "eval": ["agents"]}
    row = results["rows"][1]
    assert (row["seed"], row["train"], row["eval"]) == (7, {"variant": "=1+1"}, {"agents": 5})

    standalone = train("grid:room", tmp_path, seed=7, steps=150_000, config={"replicas": 64})
    assert read_population(finished_sweep / row["run"]).sha256 == standalone["weights_sha256"]
    scores = evaluate(tmp_path, "grid:room", agents=5, episodes=2, config={"shards": 1})
    assert row["scores"] | {"seconds": 0} == scores | {"seconds": 0}


def test_the_csv_has_the_same_rows_and_no_formula(finished_sweep):
    with (finished_sweep / "results.csv").open(newline="") as file:
        lines = list(csv.DictReader(file))
    for line, row in zip(lines, read_results(finished_sweep)["rows"], strict=True):
        assert (line["train.variant"], line["name"]) == ("'=1+1", f"'{row['name']}")
        assert float(line["scores.ticks"]) == row["scores"]["ticks"]


def test_extended_sweep_runs_only_new_jobs(sweep_copy, tmp_path):
    before = read_results(sweep_copy)["rows"]
    assert sweep(write_sweep_file(tmp_path, SWEEP_TOML), sweep_copy)["jobs_run"] == 0
    extended_file = write_sweep_file(tmp_path, SWEEP_TOML.replace("[2, 5]", "[2, 5, 3]"))
    assert sweep(extended_file, sweep_copy)["jobs_run"] == 1
    assert read_results(sweep_copy)["rows"][:2] == before


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("150_000", "400_000", "steps was 150000, and is now 400000"),
        ("episodes = 2", "world.door = 5", "episodes was 2, and is now not set"),
    ],
)
def test_changed_settings_are_rejected(sweep_copy, tmp_path, old, new, change):
    before = {path: path.read_bytes() for path in sweep_copy.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=change):
        sweep(write_sweep_file(tmp_path, SWEEP_TOML.replace(old, new)), sweep_copy)
    assert {path: path.read_bytes() for path in sweep_copy.rglob("*") if path.is_file()} == before


def test_changed_population_file_is_rejected(tmp_path):
    shipped = read_population("evacuation")
    file = tmp_path / "tables.safetensors"
    shipped.save(file)
    sweep_file = write_sweep_file(
        tmp_path, f"world = 'grid:room'\nseeds = [3]\n[eval]\npopulation = '{file}'"
    )
    sweep(sweep_file, tmp_path / "out")
    [row] = read_results(tmp_path / "out")["rows"]
    assert (row["run"], row["status"], row["scores"]["seed"]) == (None, "done", 3)

    doubled = {name: array * 2 for name, array in shipped.arrays.items()}
    Population(shipped.kind, doubled, shipped.traits).save(file)
    with pytest.raises(InputError, match=f"the weights of main was {shipped.sha256}"):
        sweep(sweep_file, tmp_path / "out")


def test_locked_directory_and_newer_format_are_rejected(sweep_copy, tmp_path):
    with RunDirectory(sweep_copy).acquire_lock(), pytest.raises(InputError, match="in use"):
        sweep(write_sweep_file(tmp_path, SWEEP_TOML), sweep_copy)
    (sweep_copy / "results.json").write_text(json.dumps(read_results(sweep_copy) | {"version": 3}))
    with pytest.raises(InputError, match="sweep format 3"):
        read_results(sweep_copy)


def test_failed_job_does_not_stop_other_jobs(tmp_path):
    text = """
        world = "python:fake_worlds.DonationWorld"
        eval = {episodes = 1, world.ticks = 3}
        [train]
        algo = "own"
        steps = 100
        vary.agent_class = ["fake_worlds.AlwaysRaisingAgent", "fake_worlds.ConstantAgent"]
    """
    result = sweep(write_sweep_file(tmp_path, text), tmp_path / "out")
    assert (result["failed"], result["jobs_run"]) == (
        ["agent_class=fake_worlds.AlwaysRaisingAgent,seed=0"],
        3,
    )
    failed, done = read_results(tmp_path / "out")["rows"]
    assert "out of ideas" in failed["error"]
    assert "Traceback" in (tmp_path / "out/logs" / f"{failed['run']}.log").read_text()
    assert (done["status"], done["scores"]["mean_return"]) == ("done", -0.25)


def test_a_stopped_sweep_leaves_nothing_running_and_resumes(finished_sweep, tmp_path):
    sweep_file = write_sweep_file(tmp_path, SWEEP_TOML.replace("[2, 5]", "[2]"))
    out = tmp_path / "out"
    run = RunDirectory(out / read_results(finished_sweep)["rows"][0]["run"])
    for signal_number, status, condition in [
        (signal.SIGINT, 130, run.checkpoint_path.exists),
        (signal.SIGKILL, -9, lambda: len(get_descendants(process)) == 3),
    ]:
        with start_jostle("sweep", sweep_file, "--out", out) as process:
            wait_until(condition)
            descendants = get_descendants(process)
            process.send_signal(signal_number)
            process.communicate()
        assert process.returncode == status
        assert len(descendants) == 3  # the job, its shard and its world
        wait_until_exited(descendants)
        assert [row["status"] for row in read_results(out)["rows"]] == ["waiting"]

    assert sweep(sweep_file, out)["failed"] == []
    assert read_weight_digests(out) == read_weight_digests(finished_sweep)[:1]
    assert '"resumed"' in run.trace_path.read_text()


def test_local_executor_schedules_within_the_core_count(monkeypatch):
    monkeypatch.setattr(executors, "Child", lambda *_, **__: nullcontext())
    executor = executors.LocalExecutor(4)
    starts = []

    async def run_job(cores, task_status):
        async with executor.start_worker(cores):
            task_status.started()
            starts.append(trio.current_time())
            await trio.sleep(1)

    async def run_jobs():
        async with trio.open_nursery() as nursery:
            for cores in (2, 1, 1, 3, 2, 9, 1):
                await nursery.start(run_job, cores)

    trio.run(run_jobs, clock=trio.testing.MockClock(autojump_threshold=0))
    assert starts == [0, 0, 0, 1, 2, 3, 4]


def test_changed_floor_plan_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (plan := tmp_path / "flat.txt").write_text("E....E\n")
    sweep_file = write_sweep_file(
        tmp_path, 'world = "grid:flat.txt"\n[eval]\npopulation = "evacuation"'
    )
    assert [sweep(sweep_file, "out")["jobs_run"] for _ in range(2)] == [1, 0]
    plan.write_text("E....#\n")
    with pytest.raises(InputError, match="the world's files"):
        sweep(sweep_file, "out")
