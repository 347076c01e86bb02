"""Test the report's tables of junctions and approaches, and its comparison of alternatives."""

import csv
import re

import pytest
from scripted_world import UNSAFE_TEXT

from jostle.tools import report
from jostle.tools.reports.junctions import Alternative, build_junction_tables, build_verdict
from jostle.tools.sweeps.results import write_results
from jostle.tools.text_output import format_result


def make_result(junction, control, delays_s, **values):
    """Return the result of an evaluation at one junction, with a delay for each approach."""
    common = {"control": control, "vehicles_per_hour": 300.0, "queue_p95_m": 20.0}
    mean_delay_s = sum(delays_s.values()) / len(delays_s)
    return {
        "world": "roads:map.net.xml",
        "repairs": [],
        "episodes": 1,
        "mean_delay_s": mean_delay_s,
        "trips_due": 100,
        "junctions": [{"junction": junction, "mean_delay_s": mean_delay_s} | common],
        "approaches": [
            {"junction": junction.split()[0], "edge": edge, "mean_delay_s": delay_s} | common
            for edge, delay_s in delays_s.items()
        ],
    } | values


@pytest.fixture
def alternatives():
    """Seeds differ far more than the designs do, so only a paired comparison separates them."""
    signal, roundabout = {}, {}
    for seed, (base_s, noise_s) in enumerate([(10, 1), (30, -2), (50, 1.5)]):
        signal[seed] = make_result("J", "signal", {"west": base_s + 20, "east": base_s + noise_s})
        roundabout[seed] = make_result("A B", "roundabout", {"west": base_s, "east": base_s})
    return [Alternative("signal", signal), Alternative("ring", roundabout)]


def test_the_verdict_compares_seed_by_seed(alternatives):
    verdict = build_verdict(alternatives)
    # The differences are 10.5, 9 and 10.75, and Student's t for 2 degrees of freedom is 4.303.
    assert verdict == {
        "text": "The mean delay of a trip is least with ring: 30.0 s. With signal it differs by "
        "+10.1 s (95%: +7.7 to +12.4), which exceeds the noise.",
        "warnings": [],
    }
    single_seeds = [item._replace(results={0: item.results[0]}) for item in alternatives]
    assert "+10.5 s, which cannot be told from noise" in build_verdict(single_seeds)["text"]


def test_the_verdict_warns_of_other_demand_and_of_removed_cars(alternatives):
    alternatives[0].results[1].update(demand_digest="other", removed=9)
    removals, demand = build_verdict(alternatives)["warnings"]
    assert "In signal, 9 of 300 trips" in removals
    assert "demand is not the same" in demand


def test_tables_match_designs_by_their_approaches_and_say_where_one_is_better(alternatives):
    junctions, approaches = build_junction_tables(alternatives)
    assert [(row.label, row.paths) for row in junctions.rows] == [("J / A B", ("west", "east"))]
    assert [
        (row.label, [cell.level for cell in row.cells[:2]], row.cells[2].text, *row.cells[2].notes)
        for row in approaches.rows
    ] == [
        ("west", ["D", "D"], "ring", "exceeds the noise"),
        ("east", ["C", "D"], "ring", "within the noise of signal"),
    ]


def test_a_sweep_has_a_file_of_approaches_and_a_comparison_for_each_other_setting(tmp_path):
    rows = [
        {"name": f"{name},{scale},{seed}", "seed": seed, "run": None, "status": "done", "train": {}}
        | {"eval": {"world.scale": scale, "variant": name}, "error": None, "training": None}
        | {"scores": make_result("J", "stop", {UNSAFE_TEXT: scale * delay_s + seed, "=1+1": 1})}
        for name, delay_s in (("wide", 10), ("narrow", 20))
        for scale in (1, 2)
        for seed in (0, 1)
    ]
    write_results(tmp_path, "study", rows)
    table = list(csv.DictReader((tmp_path / "approaches.csv").read_text("utf-8").splitlines()))
    assert len(table) == 16
    assert (table[1]["eval.variant"], table[1]["edge"]) == ("wide", "'=1+1")
    assert "approaches" not in (tmp_path / "results.csv").read_text(encoding="utf-8")
    report(tmp_path, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall("Alternatives, with (.*)</h2>", page) == [
        "world.scale = 1",
        "world.scale = 2",
    ]
    assert re.findall(r"With narrow it differs by \+(\S+) s", page) == ["5.0", "10.0"]
    assert UNSAFE_TEXT not in page


def test_the_terminal_shows_only_the_worst_approaches():
    text = format_result(make_result("J" * 99, "stop", {f"edge{n}": 50.0 - n for n in range(25)}))
    assert "J" * 14 + "…" + "J" * 14 + "  edge0" in text
    assert "edge9" in text
    assert "edge10" not in text
    assert "and 15 more, which --json lists" in text
