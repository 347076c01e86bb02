"""A sweep file expands to the right jobs, and is validated before any of them starts."""

import re
import socket
import subprocess
import sys

import pytest

from jostle.runtime.processes import cluster
from jostle.tools import sweep, train
from jostle.tools.sweeps.inputs import InputStore
from jostle.tools.sweeps.jobs import build_trials
from jostle.tools.sweeps.plan import read_plan, to_nested_config
from jostle.worlds.inputs import InputError

GRID = 'world = "grid:room"\n'
TOY = 'world = "python:fake_worlds.DonationWorld"\n[train]\ndevice = "cpu"\n'
SCORING = GRID + '[eval]\npopulation = "evacuation"\n'


@pytest.fixture
def write_sweep_file(tmp_path):
    def write_file(text):
        (path := tmp_path / "study.toml").write_bytes(text.encode())
        return path

    return write_file


def test_each_variant_is_tried_under_every_combination_of_values(write_sweep_file):
    text = """
        [train]
        steps = 100
        lcf = {mean_deg = 5, std_deg = 1}
        [train.variants.ippo]
        algo = "ippo"
        [train.variants."fixed 22.5"]
        lcf.mean_deg = 22.5
        [train.vary]
        ppo.clip = [0.1, 0.2]
        policy.hidden = [[8], [8, 8]]
    """
    points = read_plan(write_sweep_file(text)).trainings
    assert len({point.name for point in points}) == 8
    assert points[0].name == "ippo,ppo.clip=0.1,policy.hidden=[8]"
    assert points[-1].varied == {"variant": "fixed 22.5", "ppo.clip": 0.2, "policy.hidden": [8, 8]}
    assert to_nested_config(points[-1].settings) == {
        "steps": 100,
        "lcf": {"mean_deg": 22.5, "std_deg": 1},
        "ppo": {"clip": 0.2},
        "policy": {"hidden": [8, 8]},
    }


@pytest.mark.parametrize(
    "text",
    [
        '[train.vary]\n"ppo.clip" = [0.1, 0.2]',
        "[train.vary.ppo]\nclip = [0.1, 0.2]",
        "train = {vary = {ppo = {clip = [0.1, 0.2]}}}",
        '\ufeff\r\n[Train.Vary]\r\n\r\n"PPO.Clip" = [0.1, 0.2]\r\n',
    ],
)
def test_dotted_quoted_and_nested_keys_are_equivalent(write_sweep_file, text):
    assert read_plan(write_sweep_file(text)) == read_plan(
        write_sweep_file("[train.vary]\nppo.clip = [0.1, 0.2]")
    )


def test_an_evaluation_takes_only_the_name_of_the_training_world(write_sweep_file):
    text = GRID + '[train]\nworld.door = 5\n[eval.vary]\nworld = ["grid:room", "grid:pillars"]'
    [trial] = build_trials(read_plan(write_sweep_file(text)), InputStore())
    assert to_nested_config(trial.training.settings)["world"] == {"door": 5}
    assert [job.settings for job in trial.evaluations] == [
        {"shards": 1, "world": world} for world in ("grid:room", "grid:pillars")
    ]


def test_variant_names_map_to_distinct_safe_directories(write_sweep_file):
    names = ["../../up", "a/b", "a%2fb", "<script>", "x" * 300, "x" * 301]
    text = GRID + "".join(f'[train.variants."{name}"]\n' for name in names)
    outputs = {
        trial.training.output
        for trial in build_trials(read_plan(write_sweep_file(text)), InputStore())
    }
    assert len(outputs) == len(names)
    assert all(re.fullmatch(r"runs/[\w.%,=-]{7,120}", output) for output in outputs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRID + "seed = [0, 1]\n[train]", "'seed'; did you mean 'seeds'"),
        (GRID + "[trian]", "'trian'; did you mean 'train'"),
        (GRID + "[train.varry]\nsteps = [1]", "'varry'; did you mean 'vary'"),
        (GRID + "[train]\nstep = 1", "[train]: unknown setting 'step'; did you mean 'steps'"),
        (GRID + "[train.vary]\nworld.dor = [3]", "'world.dor'; did you mean 'world.door'"),
        (SCORING + "world.dor = 3", "[eval]: unknown setting 'world.dor'; did you mean"),
        (SCORING + "episode = 3", "'episode'; did you mean 'episodes'"),
        (SCORING + "minutes = 3", "[eval]: unknown setting 'minutes'"),
        (
            TOY + "[train.variants.a]\n[train.variants.b]\nppo.clp = 0.1",
            "[train] b: unknown setting 'ppo.clp'; did you mean 'ppo.clip'",
        ),
        (TOY + "[eval]\ngroups.x = {share = 1, lcf = 0}", "did you mean 'groups.x.lcf_deg'"),
        (TOY + "[eval.vary]\ngroups.x.share = [0, 2]", "[eval] groups.x.share=2: groups.x.share"),
        (TOY + '[eval]\ngroups.x = {share = 1, population = "no"}', "no population 'no'"),
        (TOY + '[eval]\nworld = "grid:room"', "[eval]: "),
        (TOY + '[train.vary]\nalgo = ["copo", "ipo"]', "'ipo'; did you mean 'ippo'"),
        (TOY + "[train.vary]\nsteps = 5", "train.vary.steps must be a list"),
        (TOY + "[train.vary]\nsteps = []", "train.vary.steps must be a list"),
        (TOY + "[train.vary]\nsteps = [5, 5]", "train.vary.steps has 5 twice"),
        (TOY + "vary.steps = [5]\nvariants.a.steps = 6", "the variant 'a' both set steps"),
        (TOY + 'ppo.clip = 0.1\n"ppo.clip" = 0.2', "ppo.clip is set twice"),
        (TOY + "seeds = [1]", "seeds belongs at the top of the file"),
        (TOY + "seed = 1", "give seeds = [...] at the top"),
        (TOY + "world.opens = 2024-01-01", "opens"),
        (GRID + "steps = 5\n[train]", "steps belongs under [train]"),
        (GRID + "seeds = [1, 1]\n[train]", "seeds has 1 twice"),
        (GRID, "either a [train] table or eval.population"),
        (SCORING + "[train]", "either a [train] table or eval.population"),
        (GRID + "[eval]\npopulation = 3", "must be a name or a path"),
        ("[train]", "name a world"),
        (TOY + "".join(f"vary.world.k{n} = [0, 1]\n" for n in range(60)), "limit of 10,000 rows"),
    ],
)
def test_invalid_sweep_is_rejected_before_creating_the_directory(
    write_sweep_file, tmp_path, text, message
):
    with pytest.raises(InputError, match=re.escape(message)):
        sweep(write_sweep_file(text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_nonempty_output_directory_is_rejected(write_sweep_file, tmp_path):
    with pytest.raises(InputError, match="already exists"):
        sweep(write_sweep_file(SCORING), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]


def test_a_cluster_without_the_extra_is_refused_by_name(write_sweep_file, tmp_path, installed):
    installed["ray"] = None
    with pytest.raises(InputError, match=r"jostle\[ray\]"):
        sweep(write_sweep_file(SCORING), tmp_path / "out", cluster="head:6379")
    with pytest.raises(InputError, match=r"jostle\[ray\]"):
        train("grid:room", tmp_path / "out", config={"cluster": "head:6379"})
    assert not (tmp_path / "out").exists()


def test_an_address_with_no_cluster_behind_it_is_refused(installed):
    installed["ray"] = "2.61.0"
    for address in ("local", "auto", "ray://head:10001", "head:70000"):
        with pytest.raises(InputError, match="HOST:PORT"):
            cluster.check_reachable(address)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Ray cluster answers"):
            cluster.check_reachable(f"127.0.0.1:{unlistening_socket.getsockname()[1]}")


def test_nothing_imports_ray_until_it_connects():
    modules = "jostle.tools.sweeps.sweep, jostle.tools.sweeps.worker, jostle.tools.training.train"
    check = f"import sys, {modules}; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0
