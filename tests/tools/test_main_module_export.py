"""Worlds and policies that are defined in a script can be used by child processes."""

import json
import subprocess
import sys
import threading
from argparse import Namespace
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from pathlib import Path

import numpy as np
import pettingzoo_fixtures
import pytest
from commands import ENVIRONMENT, run_jostle_json
from gymnasium import spaces

from jostle.tools.config.import_paths import get_population_name, get_world_name
from jostle.tools.config.main_module_export import ensure_import_path
from jostle.worlds import InputError, WorldSetup
from jostle.worlds.common.plugins import import_object
from jostle.worlds.grid.world import GridWorld
from jostle.worlds.registry import open_world

SCRIPT = """
import json, sys
from pettingzoo_fixtures import CardEnv
from jostle.tools import evaluate, train

print("once", file=sys.stderr)
ROUNDS = int(sys.argv[1])

class Mine(CardEnv):
    def __init__(self):
        super().__init__(ROUNDS)

trained = train(Mine, "run", steps=500, config={"replicas": 4})
scores = evaluate(lambda batch: batch.argmax(axis=1), "pettingzoo:__main__.Mine", episodes=1)
print(json.dumps([trained["finished"], scores["mean_return"], scores["world"]]))
"""


@pytest.fixture(autouse=True)
def temporary_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setitem(ENVIRONMENT, "XDG_DATA_HOME", str(tmp_path / "data"))


def export_and_import(target):
    copy = import_object(ensure_import_path(target))
    assert copy is not target
    return copy


@pytest.mark.slow
@pytest.mark.long
def test_a_script_with_no_guard_trains_and_scores_what_it_defines(tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    command = [sys.executable, "mine.py", "3"]
    completed = subprocess.run(
        command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stderr
    finished, best, world = json.loads(completed.stdout)
    assert (finished, best, completed.stderr.count("once")) == (True, 3, 1)
    (tmp_path / "mine.py").unlink()
    scores = run_jostle_json("eval", "run", "--world", world, "--episodes", 1, cwd=tmp_path)
    assert (scores["faults"], scores["agent_steps"]) == (0, 2 * 3)


@pytest.mark.slow
def test_a_function_is_scored_as_the_same_agent_class_would_be(tmp_path):
    (tmp_path / "plain.py").write_text("def sail(observations):\n    return observations")
    examples = Path(__file__).parents[2] / "examples"
    for name in ("own_agent.py", "own_world.py"):
        (tmp_path / name).symlink_to(examples / name)
    world = "--world", "python:own_world.Pond", "--episodes", 1
    by_function, by_class = (
        run_jostle_json("eval", f"python:{path}", *world, cwd=tmp_path) | {"seconds": 0}
        for path in ("plain.sail", "own_agent.Skipper")
    )
    assert by_function == by_class


def test_importable_objects_keep_their_import_path():
    assert (
        get_world_name(pettingzoo_fixtures.ZeroSumEnv)
        == "pettingzoo:pettingzoo_fixtures.ZeroSumEnv"
    )
    assert get_world_name(pettingzoo_fixtures) == "pettingzoo:pettingzoo_fixtures"
    assert get_world_name(GridWorld) == "python:jostle.worlds.grid.world.GridWorld"
    assert get_population_name(np.tanh) == "python:numpy.tanh"
    with pytest.raises(InputError, match="a name, a class or a factory, not 7"):
        get_world_name(7)


def test_a_factory_may_be_a_lambda_a_partial_or_an_instance():
    factories = [
        lambda: pettingzoo_fixtures.ZeroSumEnv(1),
        lambda: pettingzoo_fixtures.ZeroSumEnv(2),
        partial(pettingzoo_fixtures.ZeroSumEnv, ups=3),
    ]
    names = map(get_world_name, [*factories, pettingzoo_fixtures.ZeroSumEnv(4)])
    assert [open_world(WorldSetup(name)).spec.seats for name in names] == [2, 3, 4, 5]


def test_export_captures_current_values():
    class Side(Enum):
        LEFT = 1

    @dataclass
    class Rules:
        limit: float = 1.0

    table = np.zeros((2, 2), np.float16)
    shared = [Path("a")]
    values = Namespace(space=spaces.Box(0, 1), rules=Rules(-np.inf), pair=(shared, shared))
    rng = np.random.default_rng()
    side = Side.LEFT

    @cache
    def count_down(level):
        return level and count_down(level - 1) + 1

    class Base:
        length = 1

        def get_values(self):
            return self.length, count_down(3), table, values, rng.random(), side, Child

    class Child(Base):
        def get_values(self):
            return super().get_values()

    Base.length = 7
    table[1, 0] = np.nan
    exported_class = export_and_import(Child)
    length, depth, copied_table, copied_values, sample, copied_side, child = (
        exported_class().get_values()
    )
    assert (length, depth, sample) == (7, 3, rng.random())
    assert (copied_side.name, child.__name__) == ("LEFT", "Child")
    np.testing.assert_array_equal(copied_table, table, strict=True)
    assert (copied_values.space, copied_values.rules.limit, copied_values.pair) == (
        values.space,
        -np.inf,
        values.pair,
    )
    assert copied_values.pair[0] is copied_values.pair[1]


def test_unexportable_value_is_named_in_the_error():
    lock = threading.Lock()
    with pytest.raises(InputError, match="it uses lock, and a lock cannot be copied"):
        ensure_import_path(lambda: lock)
    with pytest.raises(InputError, match="the source of <lambda> cannot be found"):
        ensure_import_path(eval("lambda: 0"))
