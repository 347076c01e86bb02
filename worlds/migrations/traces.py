"""Recover what traces of formats 1 and 2 did not record from their world's setup and scenery."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def get_start_time_s(setup: Mapping[str, Any]) -> float:
    """Return the scenario's clock at tick 0, or 0 if the stored `setup` does not give it."""
    is_roads = setup["name"].startswith("roads:")
    return float(setup["options"].get("begin", 0)) if is_roads else 0.0


def get_closed_exits(setup: Mapping[str, Any]) -> list[str]:
    """Return the names of the exits that the stored `setup` closes."""
    is_building = setup["name"].startswith("building:")
    return list(setup["options"].get("closed", ())) if is_building else []


def find_exit_areas(scenery: Mapping[str, Any]) -> dict[str, Any]:
    """Return a building's exit quadrilaterals by name, assigning each to the nearest label."""
    quadrilaterals = np.array(scenery["areas"]["exit"])
    offsets = quadrilaterals.mean(axis=1)[:, None] - list(scenery["labels"].values())
    nearest_labels = np.linalg.norm(offsets, axis=-1).argmin(axis=1)
    return {
        name: quadrilaterals[nearest_labels == index].tolist()
        for index, name in enumerate(scenery["labels"])
    }
