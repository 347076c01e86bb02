"""Tabular training and evaluation through the real runtime."""

import pytest

from jostle.agents.population import read_population
from jostle.tools import evaluate, train

pytestmark = pytest.mark.slow


def test_the_shipped_tables_leave_a_moving_ai_map_by_a_given_exit(tmp_path, capsys):
    rows = ["...@...@.", "...@...@.", ".......@@", "@@@@@.@@@", "........."]
    plan = tmp_path / "rooms.map"
    plan.write_text("type octile\nheight 5\nwidth 9\nmap\n" + "\n".join(rows))
    result = evaluate("evacuation", f"grid:{plan}", agents=28, episodes=3, exits=[(0, 4)])
    assert (result["random_action_rate"], result["crashes"], result["failures"]) == (0, 0, 0)
    assert result["ticks"] >= 28
    assert capsys.readouterr().err.count("line 5, column 9: this floor reaches no exit") == 1


@pytest.mark.long
def test_the_neighbourhood_reward_reaches_the_tables(tmp_path):
    """Only with the neighbours' exit rewards added can a Q-value exceed the exit reward."""
    max_q = {}
    for lcf_deg in (None, 45):
        config = {"replicas": 64, "q": {"lcf_deg": lcf_deg}}
        train("grid:room", run := tmp_path / str(lcf_deg), steps=50_000, config=config)
        tables = read_population(run).arrays
        max_q[lcf_deg] = tables["q"][tables["tries"] > 0].max()
    assert max_q[None] == 1 < max_q[45]
