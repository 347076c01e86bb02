"""Regression tests of the shipped populations, and of the default training settings."""

import pytest

from jostle.agents.population import SHIPPED_DIRECTORY
from jostle.tools import evaluate, train

pytestmark = pytest.mark.slow

# Minimum success rate and arrivals per episode, with a margin below docs/results.md for noise.
MIN_METRICS = {
    "intersection": (0.96, 138),
    "roundabout": (0.98, 155),
    "bottleneck": (0.98, 145),
    "tollgate": (0.96, 175),
    "parking": (0.8, 35),
    "pgmap": (0.95, 60),
}


@pytest.mark.parametrize("scene", MIN_METRICS)
@pytest.mark.long
def test_a_shipped_population_still_drives(scene):
    maps = {"map_seeds": list(range(10))} if scene == "pgmap" else {}  # the maps in the package
    scores = evaluate(scene, f"traffic:{scene}", episodes=5, config={"world": maps})
    success, arrivals = MIN_METRICS[scene]
    assert scores["success_rate"] > success
    assert scores["arrivals_per_episode"] > arrivals
    assert (SHIPPED_DIRECTORY / f"{scene}.safetensors").stat().st_size < 2_000_000


@pytest.mark.long
def test_default_training_learns_to_drive(tmp_path):
    train("traffic:intersection", tmp_path, steps=4_500_000)
    scores = evaluate(tmp_path, "traffic:intersection", episodes=5)
    assert scores["success_rate"] > 0.9
    assert scores["arrivals_per_episode"] > 100
