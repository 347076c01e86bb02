"""Measure the distributions of accelerations and time gaps, in a town and on a motorway."""

import numpy as np

from jostle.tools.benchmarks.manners.merging import build_on_ramp
from jostle.tools.benchmarks.manners.recording import (
    Trajectories,
    format_flow,
    format_main_road_signal,
    open_scenario,
    record_run,
)
from jostle.tools.benchmarks.network_fixtures import build_arterial
from jostle.worlds.arrays import Floats
from jostle.worlds.roads.demand.vehicle_types import DEFAULT_VEHICLE_TYPE

_PERCENTILES = (5, 50, 95)
_MOVING_M_S = 1.0
_MAX_GAP_M = 100.0  # a car with a longer gap is not following
_JUNCTION_RANGE_M = 80.0  # the town's samples are this near to its signal


def _compute_accelerations(samples: Trajectories) -> Floats:
    """Return each sample's change of speed over the next second, or NaN at the end of a trip."""
    changes = np.append(np.diff(samples.speed), np.nan)
    return np.where(np.append(np.diff(samples.trip) == 0, False), changes, np.nan)


def _compute_time_gaps(samples: Trajectories) -> Floats:
    """Return each sample's gap over its speed, or NaN if it has no leader. Roads run east."""
    lane = np.floor(samples.y / 3.2)
    order = np.lexsort((samples.x, lane, samples.time_s))
    gaps_m = np.diff(samples.x[order]) - DEFAULT_VEHICLE_TYPE.length_m
    has_leader = (np.diff(lane[order]) == 0) & (np.diff(samples.time_s[order]) == 0)
    has_leader &= gaps_m < _MAX_GAP_M
    time_gaps_s = np.full(len(order), np.nan)
    followers = order[:-1][has_leader]
    time_gaps_s[followers] = gaps_m[has_leader] / np.maximum(samples.speed[followers], 1e-3)
    return time_gaps_s


def measure_following(population: str, seconds: float = 1800, seed: int = 0) -> dict[str, float]:
    """Measure percentiles of the acceleration over 1 s, and of the time gap, of moving cars.

    The town is a signal with 500 cars an hour. The motorway carries 2,800, and its ramp 600. All
    arrive at random.
    """
    town = format_main_road_signal("j1", 30, 37)
    town += format_flow("main", ("east0", "east1"), 500, is_poisson=True)
    start = 'departLane="free"'
    motorway = format_flow("main", ("upstream", "downstream"), 2800, True, start)
    motorway += format_flow("ramp", ("ramp", "downstream"), 600, True, start)
    metrics = {}
    for name, network, demand, range_m in (
        ("town", build_arterial(["traffic_light"]), town, _JUNCTION_RANGE_M),
        ("motorway", build_on_ramp(1000), motorway, np.inf),
    ):
        world = open_scenario(network, demand, seconds, seed)
        samples = record_run(population, world).trajectories
        is_counted = (samples.speed > _MOVING_M_S) & (abs(samples.x) < range_m)
        for quantity, values in (
            ("acceleration", _compute_accelerations(samples)),
            ("time_gap", _compute_time_gaps(samples)),
        ):
            for percentile in _PERCENTILES:
                value = np.nanpercentile(values[is_counted], percentile)
                metrics[f"{name}_{quantity}_p{percentile}"] = float(value)
    return metrics
