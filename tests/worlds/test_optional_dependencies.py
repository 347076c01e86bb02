"""The error messages for missing optional libraries."""

from pathlib import Path

import pytest

from jostle.tools import train
from jostle.worlds import InputError, WorldSetup, parallel_env
from jostle.worlds.common import optional_dependencies
from jostle.worlds.registry import open_world

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("version", "expected_text"), [(None, "0.4.3. "), ("0.2.6.0", "not 0.2.6.0")]
)
def test_wrong_metadrive_version_is_refused_with_the_install_command(
    installed, version, expected_text
):
    installed |= {"metadrive-simulator": version, "panda3d": "1.10.16"}
    with pytest.raises(InputError, match=expected_text) as error_info:
        open_world(WorldSetup("metadrive:parking"))
    command = str(error_info.value).partition("Install it with: ")[2]
    assert "0.4.3" in command
    assert command in (ROOT / "README.md").read_text()


def test_libraries_without_a_3_15_build_ask_for_python_3_14(installed, monkeypatch, tmp_path):
    installed |= dict.fromkeys(["panda3d", "pettingzoo", "ray"])
    monkeypatch.setattr(optional_dependencies, "sys", type("sys", (), {"version_info": (3, 15, 1)}))
    for library, attempt in [
        ("panda3d", lambda: open_world(WorldSetup("metadrive:parking"))),
        ("pettingzoo", lambda: open_world(WorldSetup("pettingzoo:anything"))),
        ("pettingzoo", lambda: parallel_env("grid:room")),
        ("ray", lambda: train("grid:room", tmp_path / "run", config={"cluster": "head:6379"})),
    ]:
        with pytest.raises(InputError, match=f"needs Python 3.14, since {library} has no build"):
            attempt()
