"""Test the statistics and the input validation of reports on runs and sweeps."""

import json
import re
import sys

import numpy as np
import pytest
from run_fixtures import make_run, make_sweep

from jostle.tools import report
from jostle.tools.reports.names import abbreviate_names
from jostle.tools.reports.runs import read_cohorts
from jostle.tools.reports.sections import build_training_section
from jostle.tools.reports.series import estimate_mean
from jostle.tools.reports.settings import format_setting
from jostle.tools.reports.sweep_results import SweepResults
from jostle.tools.sweeps.results import write_results
from jostle.worlds import InputError
from jostle.worlds.common.display_labels import to_plural

UNIMPORTED_WORLD = "python:this.World"


@pytest.mark.parametrize(("seeds", "t"), [(2, 12.706), (3, 4.303), (9, 2.306), (31, 2.042)])
def test_seed_interval_uses_the_student_t_distribution(seeds, t):
    values = np.random.default_rng(seeds).normal(size=seeds)
    mean, low, high = estimate_mean([*values, None], "mean_return")
    half_width = t * values.std(ddof=1) / seeds**0.5
    assert (mean, mean - low, high - mean) == pytest.approx(
        (values.mean(), half_width, half_width), rel=2e-3
    )


@pytest.mark.parametrize(
    ("metric", "expected_low", "expected_high"),
    [("collisions", 0, 6.853), ("crash_rate", 0, 1), ("mean_return", -5.853, 6.853)],
)
def test_an_interval_has_only_possible_values(metric, expected_low, expected_high):
    assert estimate_mean([0, 1], metric) == pytest.approx(
        (0.5, expected_low, expected_high), abs=1e-3
    )


def test_a_seed_with_blank_metrics_is_counted_or_said_to_be_missing(tmp_path):
    runs = [make_run(tmp_path / f"copo-{seed}", seed, gain=0.2 + seed) for seed in (0, 1)]

    def get_success_cell():
        section = build_training_section(read_cohorts(runs))
        [cell] = (cell for cell in section["table"].rows[0].cells if cell.key == "success_rate")
        return cell.text, cell.notes[-1], section["panels"][0].images[0].caption

    with (runs[1] / "metrics.csv").open("a") as file:
        file.write("1100,11,,40\n")
    assert get_success_cell() == ("35.0%", "seeds: 10.0% to 60.0%", "")
    (runs[1] / "metrics.csv").write_text("agent_steps,seconds,success_rate\n100,1,\n")
    assert get_success_cell() == ("10.0%", "only 1 of 2 seeds", "copo: only 1 of 2 seeds")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        *((f"copo{suffix}", "copo") for suffix in ("{}", "-s{}", "_S0{}", ",seed={}", "-run-{}")),
        ("towns{}", "towns"),
        ("s{}", "s0, s1"),
    ],
)
def test_a_cohort_is_named_without_its_seed(tmp_path, pattern, expected):
    [cohort] = read_cohorts(make_run(tmp_path / pattern.format(seed), seed) for seed in (0, 1))
    assert cohort.label == expected


def test_long_names_and_values_stay_distinct():
    stem = "ground floor, north-east wing, fire exit "
    names = [f"{stem}{side} number {n} by the lifts" for side in ("left", "right") for n in (1, 2)]
    names += [stem, "hall", "", "a\nb"]
    abbreviations = abbreviate_names(names)
    assert len(set(abbreviations.values())) == len(names)
    assert max(map(len, abbreviations.values())) <= 28
    assert "ber 2 by" in abbreviations[names[1]]
    assert (abbreviations["hall"], abbreviations["a\nb"]) == ("hall", "a b")
    values = ["x" * 500 + "1", "x" * 500 + "2", 1_000_001.0, 1_000_002.0]
    assert len(set(map(format_setting, values))) == len(values)


def test_cohorts_drop_duplicate_seeds_and_separate_unfinished_runs(tmp_path):
    runs = [
        make_run(tmp_path / "copo-1", seed=1, gain=0.8),
        make_run(tmp_path / "other", seed=2, algo="ippo"),
        make_run(tmp_path / "copo-2", seed=2, gain=1.2, device="cpu"),
        make_run(tmp_path / "again", seed=2, gain=1.9),
        make_run(tmp_path / "copo-3", seed=3, gain=1.6, updates=5),
    ]
    with (runs[4] / "metrics.csv").open("a") as still_training:
        still_training.write("600,6")
    copo, other, unfinished = read_cohorts([*runs, runs[0]])
    assert [(cohort.label, len(cohort.runs)) for cohort in (copo, other, unfinished)] == [
        ("copo", 2),
        ("other", 1),
        ("copo-3 (unfinished)", 1),
    ]
    _, x, y, _ = copo.curve("success_rate")
    assert (x[0], y.mean[0], x[-1], y.mean[-1]) == pytest.approx((100, 0.05, 1000, 0.5))
    assert np.isnan(other.curve("success_rate").y.low).all()
    assert unfinished.estimate_final("success_rate").mean == pytest.approx(0.4)


def test_sweep_series_follow_the_varied_setting(tmp_path):
    sweep = SweepResults(make_sweep(tmp_path))
    assert sweep.axes == ["share"]
    [(_, x, y, _)] = sweep.get_series("share", "success_rate")
    assert x == [0, 0.25, 0.5]
    assert y.mean == pytest.approx([0.91, 0.66, 0.41])
    assert y.high - y.mean == pytest.approx(4.302653 * 0.01 / 3**0.5)
    _, group = sweep.get_group_series("share", "success_rate", sweep.group_into_lines("share")[""])
    assert group.y.mean == pytest.approx([np.nan, 0.56, 0.31], nan_ok=True)


@pytest.mark.parametrize(
    "void_scores", [{"ticks": 20, "failures": 3}, {"ticks": None, "failures": 0}]
)
def test_a_void_metric_has_no_mean(tmp_path, void_scores):
    rows = []
    for door, seed, scores in (1, 0, void_scores), (1, 1, {"ticks": 90}), (3, 0, {"ticks": 50}):
        row = {"name": "", "seed": seed, "run": None, "train": {}, "eval": {"door": door}}
        row |= {"training": {}, "status": "done", "error": None}
        rows.append(row | {"scores": {"world": "grid:room"} | scores})
    write_results(tmp_path, "doors", rows)
    [line] = SweepResults(tmp_path).get_series("door", "ticks")
    assert line.y.mean == pytest.approx([np.nan, 50], nan_ok=True)


@pytest.mark.slow
def test_metrics_with_bom_crlf_and_blank_cells_are_read_from_a_tilde_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = make_run(tmp_path / "run", world=UNIMPORTED_WORLD)
    lines = ["agent_steps,seconds,success_rate,entropy", "100,1,,", "", "200,2,0.25,", "300,3,0.5,"]
    (run / "metrics.csv").write_text("\r\n".join([*lines, ""]), "utf-8-sig")
    assert report("~/run", "~/page.html")["page"] == str(tmp_path / "page.html")
    cell = re.search(r'"success_rate">\s*<b>(.*)</b>', (tmp_path / "page.html").read_text())
    assert cell[1] == "50.0%"
    [cohort] = read_cohorts(["~/run"])
    _, x, y, _ = cohort.curve("success_rate")
    assert (x[0], y.mean[0], cohort.curve("entropy")) == (200, 0.25, None)


@pytest.mark.parametrize(
    "settings",
    [
        {"world": UNIMPORTED_WORLD},
        {"world": "pettingzoo:this"},
        {"agent_class": "this:Agent"},
        {"algo": "python:this.Method", "world": UNIMPORTED_WORLD},
    ],
    ids=json.dumps,
)
def test_code_that_a_run_names_is_not_imported(tmp_path, settings):
    run = make_run(tmp_path / "run", updates=0, **settings)
    assert "does not import the code" in report(run, tmp_path / "page.html")["episode"]
    assert "this" not in sys.modules


def test_only_a_report_is_overwritten(tmp_path):
    for name in ("first", "second"):
        report(make_run(tmp_path / name, world=UNIMPORTED_WORLD, updates=0), tmp_path / "page.html")
    assert "<h1>second</h1>" in (tmp_path / "page.html").read_text()
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        report(tmp_path / "first", tmp_path / "mine.html")


def test_invalid_inputs_raise_specific_errors(tmp_path):
    run = make_run(tmp_path / "run")
    page = tmp_path / "page.html"
    with pytest.raises(InputError, match="not a run directory"):
        report([run, tmp_path], page)
    with pytest.raises(InputError, match=r"does not end in \.html"):
        report(run, tmp_path / "page.txt")
    with pytest.raises(InputError, match="there is no trace"):
        report(tmp_path / "absent.jsonl", page)
    with pytest.raises(InputError, match="with --world"):
        report(run / "population.safetensors", page)
    with pytest.raises(InputError, match="not a trace event"):
        report(run, page, trace=run / "result.json")
    (run / "metrics.csv").write_text("agent_steps,seconds\nmany,1\n")
    with pytest.raises(InputError, match=r"metrics\.csv is damaged"):
        report(run, page)
    assert not page.exists()


@pytest.mark.parametrize(
    ("singular", "expected"),
    [("crash", "crashes"), ("ferry", "ferries"), ("failure to leave", "failures to leave")],
)
def test_a_worlds_nouns_have_plurals(singular, expected):
    assert to_plural(singular) == expected
