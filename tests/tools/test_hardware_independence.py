"""Results depend on the seed and the settings, and not on the machine."""

import json

import pytest

from jostle.learners.ppo import PpoLearner
from jostle.tools import evaluate, resume, train
from jostle.tools.config import defaults, hardware, validation
from jostle.tools.config.methods import METHODS, Copo
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds import InputError

INTERSECTION = "traffic:intersection"


@pytest.mark.slow
@pytest.mark.long
def test_an_evaluation_is_the_same_step_for_step_with_any_number_of_shards(tmp_path):
    def run_evaluation(shards):
        trace = tmp_path / f"{shards}.jsonl"
        config = {"shards": shards}
        result = evaluate(
            "intersection", INTERSECTION, agents=3, episodes=3, trace=trace, config=config
        )
        events = map(json.loads, trace.read_text().splitlines())
        steps = {
            (event["replica"], event["tick"]): event["digest"]
            for event in events
            if event["event"] == "step"
        }
        return result | {"seconds": 0}, steps

    single_shard = run_evaluation(1)
    assert len(single_shard[1]) > 3000
    assert run_evaluation(2) == run_evaluation(3) == single_shard


@pytest.mark.slow
def test_training_gives_the_same_weights_with_any_number_of_shards(tmp_path):
    def train_weights(shards):
        config = {"replicas": 7, "shards": shards, "ppo": {"critic_input": "concat"}}
        result = train(INTERSECTION, tmp_path / str(shards), steps=6000, config=config)
        return result["weights_sha256"]

    assert train_weights(1) == train_weights(3)


@pytest.mark.parametrize(("cores", "device"), [(1, "cpu"), (16, "cpu"), (128, "cuda:0")])
@pytest.mark.parametrize(
    ("world", "steps"), [(INTERSECTION, 9_000_000), ("python:fake_worlds.DonationWorld", 2_000_000)]
)
def test_only_shards_and_device_depend_on_hardware(monkeypatch, world, steps, cores, device):
    def resolve_on(cores, device):
        monkeypatch.setattr(defaults, "count_cores", lambda: cores)
        monkeypatch.setattr(defaults, "select_device", lambda _: device)
        resolved = defaults.resolve_settings(world, {"steps": steps})[0].settings
        return resolved.model_dump(exclude={"shards", "device"})

    assert resolve_on(cores, device) == resolve_on(2, "cpu")


def test_long_gpu_run_scales_up_batches(monkeypatch):
    monkeypatch.setattr(defaults, "count_cores", lambda: 16)
    monkeypatch.setattr(defaults, "get_memory_bytes", lambda: 1 << 37)
    monkeypatch.setattr(validation, "check_memory", lambda *_: None)
    monkeypatch.setattr(defaults, "select_device", lambda _: "cuda:0")

    def get_batch_shape(**overrides):
        settings = defaults.resolve_settings(INTERSECTION, overrides)[0].settings
        return settings.replicas, settings.shards, settings.ppo.minibatch

    assert get_batch_shape() == (14 * 96, 14, 14 * 1024)
    assert get_batch_shape(steps=50_000_000) == (2 * 96, 14, 2 * 1024)
    assert get_batch_shape(replicas=96) == (96, 14, 1024)


class CustomObjective(Copo):
    def learner_class(self):
        return type("Learner", (PpoLearner,), {"objective": lambda *_: None})


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"steps": 6_000_000}, "cuda:0"),
        ({"steps": 100_000}, "cpu"),
        ({"steps": 100_000, "device": "cuda"}, "cuda:0"),
        ({"steps": 6_000_000, "replicas": 2}, "cpu"),
        ({"steps": 6_000_000, "algo": "custom"}, "cpu"),
        ({"steps": 6_000_000, "algo": "custom", "policy": {"hidden": [512, 512]}}, "cuda:0"),
    ],
)
def test_auto_selects_a_gpu_only_where_it_is_faster(monkeypatch, overrides, expected):
    monkeypatch.setattr(defaults, "select_device", lambda _: "cuda:0")
    monkeypatch.setitem(METHODS, "custom", CustomObjective)
    assert defaults.resolve_settings(INTERSECTION, overrides)[0].settings.device == expected


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "50000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 128),
    ],
)
def test_cgroup_quota_limits_core_count(tmp_path, monkeypatch, membership, files, cores):
    files = files | {"membership": membership, "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "_PROCESS_CGROUPS", tmp_path / "membership")
    monkeypatch.setattr("os.process_cpu_count", lambda: 128)
    assert hardware.count_cores() == cores


def test_unusable_gpu_is_skipped(monkeypatch):
    device_errors = {"cuda:0": "no kernel image is available"}
    monkeypatch.setattr(hardware, "_count_cuda_devices", lambda: 2)
    monkeypatch.setattr(hardware, "_find_device_error", device_errors.get)
    assert hardware.select_device("auto") == "cuda:1"
    with pytest.raises(InputError, match="no kernel image"):
        hardware.select_device("cuda")
    assert hardware.select_device("cuda:1") == "cuda:1"
    device_errors["cuda:1"] = "too old"
    assert hardware.select_device("auto") == "cpu"


@pytest.mark.slow
def test_gpu_run_resumes_without_that_gpu(tmp_path):
    method, world = defaults.resolve_settings(INTERSECTION, {"steps": 2000, "replicas": 2})
    RunDirectory(tmp_path).write_settings(
        world, method.settings.model_copy(update={"device": "cuda:99"})
    )
    assert resume(tmp_path)["finished"]
    assert RunDirectory(tmp_path).read_settings()[1].device == hardware.select_device("auto")
