"""Stored files with the old setting keys are converted, and input with them is rejected."""

import json
import shutil
from pathlib import Path

import pytest
from fake_worlds import DonationWorld

from jostle.tools import evaluate, report, sweep, train
from jostle.tools.config.methods import Copo
from jostle.tools.config.settings import RunSettings, read_config
from jostle.tools.migrations.setting_keys import RENAMED_KEYS
from jostle.tools.sweeps.results import read_results
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds import InputError

RELEASE_DIRECTORY = Path(__file__).parents[1] / "released" / "6f52fd0"
STORED_RUN = "runs/ppo.passes=2,seed=0"
WORLD = "python:fake_worlds.DonationWorld"
RENAMED_MESSAGE = "'ppo.passes' has been renamed to 'ppo.epochs'"


class MethodWithOldKey(Copo):
    defaults = {"ppo": {"passes": 2}}  # noqa: RUF012


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored_sweep(monkeypatch):
    """Copy a format 1 sweep to `epochs`, and return its sweep file's text with the new keys."""
    monkeypatch.syspath_prepend(RELEASE_DIRECTORY / "programs")
    shutil.copytree(RELEASE_DIRECTORY / "epochs", "epochs")
    text = (RELEASE_DIRECTORY / "epochs.toml").read_text()
    for old_key, new_key in RENAMED_KEYS.items():
        text = text.replace(old_key.rpartition(".")[2], new_key.rpartition(".")[2])
    return text


def get_setting(settings, dotted_key):
    for key in dotted_key.split("."):
        settings = settings[key]
    return settings


@pytest.mark.parametrize(("old_key", "new_key"), RENAMED_KEYS.items())
def test_old_key_is_rejected_in_assignments_files_and_mappings(old_key, new_key):
    Path("old.toml").write_text(f"{old_key.upper()} = 1")
    for arguments in [(None, [f"{old_key}=1"]), ("old.toml",), ({old_key: 1},)]:
        with pytest.raises(InputError, match=f"'{old_key}' has been renamed to '{new_key}'"):
            read_config(*arguments)


def test_old_key_is_rejected_by_train_and_evaluate():
    config = {"ppo": {"passes": 2}}
    with pytest.raises(InputError, match=RENAMED_MESSAGE):
        train(WORLD, "run", config=config)
    with pytest.raises(InputError, match=RENAMED_MESSAGE):
        evaluate("evacuation", "grid:room", config=config)


def test_old_key_is_rejected_in_method_defaults_and_world_recipes(monkeypatch):
    with pytest.raises(InputError, match=f"MethodWithOldKey.defaults: .*{RENAMED_MESSAGE}"):
        train(WORLD, "run", algo=f"python:{__name__}.MethodWithOldKey")
    monkeypatch.setattr(DonationWorld, "recipe", lambda *_: MethodWithOldKey.defaults)
    with pytest.raises(InputError, match=f"the recipe of {WORLD}: .*{RENAMED_MESSAGE}"):
        train(WORLD, "run")


def test_world_option_with_the_name_of_an_old_key_is_accepted():
    assert read_config(None, ["world.patience_seconds=1"]) == {"world": {"patience_seconds": 1}}


@pytest.mark.parametrize(
    "line",
    [
        "ppo.passes = 2",
        '"ppo.passes" = 2',
        "vary.ppo.passes = [2]",
        "vary.ppo = [{ passes = 2 }]",
        "variants.short.ppo.passes = 2",
    ],
)
def test_old_key_is_rejected_in_a_sweep_file(line):
    Path("old.toml").write_text(f'world = "{WORLD}"\n[train]\n{line}')
    with pytest.raises(InputError, match=rf"\[train\]: .*{RENAMED_MESSAGE}"):
        sweep("old.toml", "out")


def test_stored_run_keeps_its_values_under_the_new_keys():
    run = RunDirectory(RELEASE_DIRECTORY / "stopped-traffic")
    stored = json.loads(run.settings_path.read_text())["settings"]
    migrated = run.read_settings()[1].model_dump(mode="json")
    assert migrated.keys() == RunSettings.model_fields.keys()
    for old_key, new_key in RENAMED_KEYS.items():
        assert get_setting(migrated, new_key) == get_setting(stored, old_key)


@pytest.mark.usefixtures("stored_sweep")
def test_stored_sweep_is_reported_with_the_new_keys():
    results = read_results("epochs")
    assert results["varied"] == {"train": ["ppo.epochs"], "eval": ["timeout_seconds"]}
    [row] = results["rows"]
    assert row["name"] == "ppo.epochs=2,seed=0,timeout_seconds=20"
    assert (row["train"], row["eval"]) == ({"ppo.epochs": 2}, {"timeout_seconds": 20})
    assert report("epochs", "page.html")["runs"] == 1


@pytest.mark.slow
def test_stored_sweep_resumes_with_its_existing_outputs(stored_sweep):
    stored_rows = read_results("epochs")["rows"]
    Path("new.toml").write_text(stored_sweep.replace("[20]", "[20, 40]"))
    results = [sweep("new.toml", "epochs") for _ in range(2)]
    assert [(result["jobs_run"], result["failed"]) for result in results] == [(1, []), (0, [])]
    assert read_results("epochs")["rows"][:1] == stored_rows
    assert {path.relative_to("epochs").as_posix() for path in Path().glob("**/scores/*.json")} == {
        f"{STORED_RUN}/scores/patience_seconds=20.json",
        f"{STORED_RUN}/scores/timeout_seconds=40.json",
    }


def test_stored_sweep_detects_a_changed_value_under_a_new_key(stored_sweep):
    Path("new.toml").write_text(stored_sweep.replace("0.9", "0.8"))
    with pytest.raises(InputError, match=r"ppo\.gae_lambda was 0\.9, and is now 0\.8"):
        sweep("new.toml", "epochs")
