"""Every training aid can be disabled, and evaluation accepts none."""

import pytest

from jostle.tools import evaluate, train
from jostle.tools.config.defaults import resolve_settings
from jostle.tools.evaluation.preparation import prepare_evaluation
from jostle.tools.evaluation.settings import read_evaluation_config
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds import InputError
from jostle.worlds.driving.options import DrivingOptions
from jostle.worlds.traffic.options import TrafficOptions
from jostle.worlds.traffic.world import TrafficWorld


@pytest.mark.parametrize("world", ["traffic:parking", "traffic:intersection+pgmap"])
@pytest.mark.parametrize("overrides", [{}, {"init_from": "intersection"}])
def test_disabling_aids_disables_action_repeat_and_penalties(world, overrides):
    assert resolve_settings(world, overrides)[0].settings.policy.action_repeat == 2
    settings = resolve_settings(world, {"world": {"aids": False}} | overrides)[0].settings
    assert settings.policy.action_repeat == 1
    assert not settings.penalties.compute_by_outcome(progress=1).any()
    assert (settings.world["stall_steps"], settings.world["guidance"]) == (0, False)


def test_every_traffic_specific_option_is_a_training_option():
    traffic_options = TrafficOptions.model_fields.keys() - DrivingOptions.model_fields.keys()
    assert traffic_options <= TrafficOptions.NO_AIDS.keys() <= {*TrafficWorld.kind.training_options}


@pytest.mark.parametrize("option", [{"aids": False}, {"stall_steps": 5}, {"training_maps": 3}])
def test_evaluation_rejects_training_options(option):
    with pytest.raises(InputError, match=f"world.{min(option)} is a setting of training"):
        evaluate("pgmap", "traffic:pgmap", config={"world": option})
    with pytest.raises(InputError, match="option of training"):
        prepare_evaluation("pgmap", "traffic:pgmap", {"world": option})  # as a sweep does


@pytest.mark.parametrize("world", ["traffic:intersection", "metadrive:intersection"])
def test_evaluation_accepts_a_training_config_file(tmp_path, world):
    (file := tmp_path / "run.toml").write_text("steps = 9\n[world]\nlane_num = 3\nGuidance = false")
    assert read_evaluation_config(file, "intersection", world) == {"world": {"lane_num": 3}}


def test_evaluation_accepts_a_mapping_with_the_training_values(tmp_path):
    name = "traffic:intersection"
    config = {"world": {"guidance": False}}
    method, world = resolve_settings(name, config)
    RunDirectory(tmp_path).write_settings(world, method.settings)
    assert read_evaluation_config(config, str(tmp_path), name) == {"world": {}}
    with pytest.raises(InputError, match="guidance is a setting of training"):
        read_evaluation_config({"world": {"guidance": True}}, str(tmp_path), name)


@pytest.mark.parametrize(
    ("world", "smoothing", "message"),
    [
        ("traffic:intersection", [1, 1, 1], "needs 1 or 2 values"),
        ("signals:town", [1], "continuous"),
    ],
)
def test_action_smoothing_must_fit_the_actions(tmp_path, world, smoothing, message):
    with pytest.raises(InputError, match=message):
        train(world, tmp_path / "run", steps=1, config={"ppo": {"action_smoothing": smoothing}})
