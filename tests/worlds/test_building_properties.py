"""Seeded property tests of evacuations from generated buildings."""

from collections import Counter

import numpy as np
import pytest
from building_harness import run_evacuation
from generated_buildings import generate_adverse_changes, generate_building

from jostle.worlds.protocol import Outcome

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(12))
def test_each_person_is_out_inside_or_trapped_in_every_output(seed, tmp_path):
    rng = np.random.default_rng(seed)
    scenario = generate_building(seed)
    for entry in scenario["exits"] + scenario["stairs"]:
        if rng.random() < 0.7:
            entry["closes_at_s"] = float(rng.choice([0, 4, 12]))
    traced = Counter()

    def count_outcomes(world, rows):
        traced.update(map(Outcome, rows.outcome[~rows.deciding]))
        traced.update(incident.what for incident in world.annotate(rows).incidents)

    result = run_evacuation(
        scenario=scenario,
        route_choice=["local", "nearest", "optimal"][seed % 3],
        time_limit_s=15 if seed % 4 == 0 else None,
        exports={"trajectories": tmp_path / "paths.txt"},
        watch=count_outcomes,
    )
    people = scenario["groups"][0]["people"]
    out = sum(exit_["people"] for exit_ in result["exits"])
    (row,) = result["episode_rows"]
    assert (
        out + result["failures"] == sum(storey["people"] for storey in result["storeys"]) == people
    )
    assert out == traced[Outcome.ARRIVED] == sum(row[f"exit {number}"] for number in (1, 2, 3))
    assert result["failures"] == row["failures"] == traced[Outcome.TIMED_OUT]
    assert result["trapped"] == row["trapped"] == traced["trapped"]
    assert result["trapped"] == sum(region["people"] for region in result["trapped_at"])
    assert seed % 4 == 0 or result["failures"] == result["trapped"]
    assert (result["egress_s"] is None) == (row["egress_s"] is None) == (out < people)
    assert any(storey["clear_s"] is None for storey in result["storeys"]) <= (out < people)
    occupant, frame = np.loadtxt(tmp_path / "paths.txt", usecols=(0, 1)).T
    assert (len(set(occupant)), (frame == frame.max()).sum() >= result["failures"]) == (
        people,
        True,
    )
    for exit_, summary in zip(scenario["exits"], result["exits"], strict=True):
        assert summary["last_s"] <= exit_.get("closes_at_s", np.inf) + 0.5


@pytest.mark.parametrize("seed", range(5))
def test_a_change_for_the_worse_never_shortens_an_optimal_evacuation(seed):
    for pair in generate_adverse_changes(generate_building(seed), seed):
        before, after = (
            run_evacuation(episodes=3, route_choice="optimal", **options) for options in pair
        )
        assert after["egress_s"] > 0.9 * before["egress_s"]
