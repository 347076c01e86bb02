"""Invalid input gives one specific message and exit status 2, before any file is written."""

import sys

import pytest
from commands import needs_metadrive, run_jostle

from jostle.tools.cli import main
from jostle.tools.config.settings import read_config

TRAIN = "train traffic:intersection --out run --device cpu"
PGMAP = "train traffic:pgmap --out run"
EVAL = "eval intersection --world traffic:intersection"


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train trafic:intersection --out run", "did you mean 'traffic:intersection'"),
        ("train traffic:junction --out run", "unknown scene 'junction'"),
        ("train python:no_such.World --out run", "cannot import 'no_such.World'"),
        (f"{TRAIN} --agents 49", "room for 1 to 48 agents, not 49"),
        (f"{TRAIN} --set ppo.learning_rte=1", "did you mean 'ppo.learning_rate'"),
        (f"{TRAIN} --set world.lane_nun=1", "did you mean 'lane_num'"),
        (f"{TRAIN} --set replica=1", "did you mean 'replicas'"),
        (f"{TRAIN} --set ppo.smoothing=0.9", "renamed to 'ppo.gae_lambda'"),
        (f"{EVAL} --set patience_seconds=9", "renamed to 'timeout_seconds'"),
        (f"{TRAIN} --set ppo.discount=1", "ppo.discount = 1"),
        (f"{TRAIN} --set ppo.clip", "not valid TOML"),
        (f"{TRAIN} --config absent.toml", "absent.toml: No such file"),
        (f"{TRAIN} --algo cop", "did you mean 'copo'"),
        (f"{TRAIN} --algo q", "does not fit"),
        (f"{TRAIN} --steps 5 --minutes 1", "not both"),
        (f"{TRAIN} --minutes nan", "minutes = nan"),
        (f"{TRAIN} --seed -1", "seed = -1"),
        (f"{TRAIN} --device cuda:99", "'cuda:99' is absent"),
        (f"{TRAIN} --device tpu", "unknown device 'tpu'"),
        (f"{TRAIN} --init-from evacuation", "grid"),
        (f"{TRAIN} --init-from intersection --set policy.hidden=[8]", "must stay so"),
        (f"{TRAIN} --init-from intersection --set policy.features=raw", "must stay so"),
        (f"{TRAIN} --init-from intersection --set policy.initial_std=[1]", "no use for it"),
        (f"{TRAIN} --set init_from=élan", "no population 'élan'"),
        (f"{TRAIN} --set replicas=65536", "lower replicas"),
        (f"{TRAIN} --set shards=500", "too few for 500 shards"),
        (f"{TRAIN} --algo ippo --set lcf.samples=9", "while lcf.learned is false"),
        (f"{TRAIN} --set preset=reference --set ppo.muon_rate=1", 'ppo.optimiser is "adam"'),
        (f"{TRAIN} --set ppo.critic_radius_m=3", 'while ppo.critic_input is "own"'),
        (f"{TRAIN} --set world.guidance=false --set world.turning_reward=9", "without guidance"),
        ("train traffic:roundabout --out run --set world.turning_reward=9", "without guidance"),
        (f"{PGMAP} --set world.map_seeds=[1] --set world.training_maps=2", "has no effect"),
        (f"{TRAIN} --set q.alpha=0.1", "no use for the setting q"),
        ("train grid:room --out run --set lcf.mean_deg=9", "no use for the setting lcf"),
        ("train grid:room --out run --set ppo.clip=0.1", "no use for the setting ppo"),
        ("train grid:room --out run --set preset=reference", "no use for the setting preset"),
        ("train grid:room --out run --device cuda", "no use for the device"),
        (f"{EVAL} --set policy.eval_action=mean", "policy.eval_action is a setting of training"),
        (f"{EVAL} --set world.Guidance=false", "world.guidance is a setting of training"),
        (f"{TRAIN} --set world.aids=false --set world.stall_steps=9", "needs world.aids = true"),
        (f"{TRAIN} --set preset=reference --set world.guidance=true", "needs world.aids = true"),
        (f"{EVAL} --set lcf.mean_deg=0", "set lcf_deg"),
        (f"{EVAL} --set groups.few.share=0.001", "no seat"),
        (f"{EVAL} --set shards=500", "shards = 500"),
        (f"{EVAL} --trace same --csv same", "both name"),
        ("train grid:room --out .", "already exists"),
        ("resume .", "not a run directory"),
        ("eval nobody --world grid:room", "no population 'nobody'"),
        ("eval evacuation --world traffic:roundabout", "grid"),
        ("eval intersection --world traffic:bottleneck", "takes 91 observation values"),
        ("eval intersection --world grid:room", "does not fit the world"),
        ("eval evacuation --world grid:room --episodes 0", "episodes = 0"),
        ("eval evacuation --world grid:room --trace notes.txt", "already exists"),
        ("eval evacuation --world grid:room --gif notes.txt", "does not end in .gif"),
        ("eval intersection --world traffic:roundabout --set groups.a.shar=1", "groups.a.share"),
        ("replay notes.txt", "line 1 is not a trace event"),
        ("bench sped", "unknown benchmark 'sped'"),
    ],
)
def test_invalid_input_exits_with_one_message(
    tmp_path, monkeypatch, capsys, command, expected_message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    (notes := tmp_path / "notes.txt").write_text("keep me\n")
    monkeypatch.setattr("sys.argv", ["jostle", *command.split()])
    with pytest.raises(SystemExit) as exit_:
        main()
    output, errors = capsys.readouterr()
    assert (exit_.value.code, output, errors.count("\n")) == (2, "", 1)
    assert expected_message in errors
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "keep me\n")


def test_the_installed_command_gives_no_traceback(tmp_path):
    status, _, errors = run_jostle("train", "nowhere", "--out", tmp_path / "run")
    assert status == 2
    assert errors.startswith("jostle: unknown world 'nowhere'")


def test_config_accepts_bom_crlf_and_uppercase_keys(tmp_path):
    (path := tmp_path / "a.toml").write_bytes(
        b"\xef\xbb\xbf\r\nSeed = 3\r\n\r\n[PPO]\r\nclip = 0.1\r\n"
    )
    assert read_config(path, ["ppo.epochs=2", "algo=ippo", "ppo.anneal=false"]) == {
        "seed": 3,
        "algo": "ippo",
        "ppo": {"clip": 0.1, "epochs": 2, "anneal": False},
    }


@needs_metadrive
@pytest.mark.slow
@pytest.mark.long
def test_map_rejected_by_metadrive_leaves_no_run_directory(tmp_path):
    impossible = "metadrive:pgmap", "--set", "world.blocks=P", "--set", "shards=1"
    status, _, errors = run_jostle("train", *impossible, "--out", tmp_path / "run")
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert "cannot build this pgmap map" in errors


def test_help_lists_every_world_prefix():
    status, output, _ = run_jostle("--help")
    assert status == 0
    for kind in ("grid", "traffic", "metadrive", "roads", "building", "pettingzoo", "python"):
        assert f"{kind}:" in output
