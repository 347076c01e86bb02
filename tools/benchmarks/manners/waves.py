"""Measure congestion on a motorway and on a ring: capacity, its drop in a queue, and waves."""

import math
from dataclasses import replace

import numpy as np

from jostle.tools.benchmarks.manners.merging import MERGE_LENGTH_M, build_on_ramp
from jostle.tools.benchmarks.manners.recording import (
    Recording,
    Trajectories,
    format_flow,
    open_scenario,
    record_run,
)
from jostle.tools.benchmarks.network_fixtures import build_motorway, make_street
from jostle.worlds.arrays import Floats
from jostle.worlds.roads.network.generator import TownNode
from jostle.worlds.roads.sumo.network_writer import format_network

_WARM_UP_S = 180.0
_STANDING_M_S = 0.5

# The motorway's demand rises in steps until it breaks down, with a fixed flow on the ramp.
_MOTORWAY_FLOWS = range(3300, 4900, 150)
_RAMP_FLOW = 500
_INTERVAL_S = 300  # of each step, and of the count before the breakdown
_UPSTREAM_M = 1500.0
_CONGESTED_M_S = 16.0  # a queue's mean speed stays below this
_SECTION_M = 50.0
_WAVE_BASELINE_M = 200.0  # between the sections whose speeds are correlated

# The experiment of Sugiyama et al. (2008).
_RING_M = 230.0
_RING_CAR_COUNT = 22
_RING_SPEED_M_S = 8.33
_RING_SECTION_COUNT = 23


def measure_motorway_flow(
    population: str, seconds: float = 1200, seed: int = 0
) -> dict[str, float]:
    """Measure motorway capacity at 100 km/h, in cars per lane and hour.

    Flow is counted 2 km after a saturated entry, with and without a lane drop 1 km before that
    point.
    """
    metrics: dict[str, float] = {}
    for name, lanes in (("motorway", [2, 2, 2]), ("lane_drop", [3, 2, 2])):
        demand = format_flow("main", ("east0", "east2"), 3000 * lanes[0])
        recording = record_run(
            population, open_scenario(build_motorway(lanes), demand, seconds, seed)
        )
        count = (recording.get_crossing_times_s(2000) > _WARM_UP_S).sum()
        metrics[f"{name}_flow_per_h"] = count / 2 * 3600 / (seconds - _WARM_UP_S)
        metrics[f"{name}_crashes"] = recording.crash_count
    return metrics


def _compute_speed_field(samples: Trajectories, section: Floats, section_count: int) -> Floats:
    """Return the mean speed by section and second, interpolated over seconds without a car.

    Args:
        section: Each sample's position, in sections. Samples outside `section_count` are ignored.
    """
    second_count = round(samples.time_s.max()) + 1
    bins = np.arange(section_count + 1), np.arange(second_count + 1) - 0.5
    counts, sums = (
        np.histogram2d(section, samples.time_s, bins, weights=weights)[0]
        for weights in (None, samples.speed)
    )
    return np.array(
        [
            np.interp(np.arange(second_count), np.flatnonzero(n), total[n > 0] / n[n > 0])
            for n, total in zip(counts, sums, strict=True)
        ]
    )


def _estimate_wave_speed(speeds: Floats, section_m: float, offset: int) -> float:
    """Return the speed at which changes in a speed field move upstream, in km/h.

    It is the distance between sections that are `offset` apart, over the delay at which their
    speeds are most correlated.
    """
    deviations = speeds - speeds.mean(axis=1, keepdims=True)
    distance_m = offset * section_m
    delays_s = np.arange(1, math.ceil(distance_m / 2))
    correlations = [
        (deviations[:-offset, delay_s:] * deviations[offset:, :-delay_s]).mean()
        for delay_s in delays_s
    ]
    return float(3.6 * distance_m / delays_s[np.argmax(correlations)])


def record_breakdown(population: str, seed: int = 0) -> Recording:
    """Record a motorway with an on-ramp, on which demand rises past capacity."""
    start = 'departLane="free" departSpeed="avg"'
    demand = format_flow("ramp", ("ramp", "downstream"), _RAMP_FLOW, more=start)
    for index, flow in enumerate(_MOTORWAY_FLOWS):
        period = f'begin="{index * _INTERVAL_S}" end="{(index + 1) * _INTERVAL_S}" {start}'
        demand += format_flow(f"step{index}", ("upstream", "downstream"), flow, more=period)
    seconds = len(_MOTORWAY_FLOWS) * _INTERVAL_S
    return record_run(population, open_scenario(build_on_ramp(_UPSTREAM_M), demand, seconds, seed))


def measure_breakdown(population: str, seed: int = 0) -> dict[str, float]:
    """Measure a motorway's flow just before a lasting queue forms and after it, and its waves.

    The results are NaN if there is no such queue, or no free flow before it.
    """
    recording = record_breakdown(population, seed)
    samples = recording.trajectories
    on_motorway = Trajectories._make(column[samples.y > -6.4] for column in samples)
    section_count = round(_UPSTREAM_M / _SECTION_M)
    speeds = _compute_speed_field(
        on_motorway, on_motorway.x / _SECTION_M + section_count, section_count
    )
    # The queue begins with the last minute in which the 200 m before the ramp flow freely.
    minute_speeds = np.convolve(speeds[-4:].mean(axis=0), np.full(60, 1 / 60), "valid")
    breakdown_s = np.flatnonzero(minute_speeds > _CONGESTED_M_S).max()
    queue_s = breakdown_s + _INTERVAL_S // 2
    end_s = speeds.shape[1]
    free_flow = queue_flow = wave_speed = math.nan
    if _INTERVAL_S < breakdown_s < end_s - 2 * _INTERVAL_S:
        times_s = recording.get_crossing_times_s(MERGE_LENGTH_M + 300)
        edges_s = breakdown_s - _INTERVAL_S, breakdown_s, queue_s, end_s
        free_flow, _, queue_flow = np.histogram(times_s, edges_s)[0] / np.diff(edges_s) * 3600 / 2
        queue_speeds = speeds[-16:, queue_s + _INTERVAL_S // 2 :]
        offset = round(_WAVE_BASELINE_M / _SECTION_M)
        wave_speed = _estimate_wave_speed(queue_speeds, _SECTION_M, offset)
    return {
        "pre_queue_flow_per_h": free_flow,
        "queue_discharge_flow_per_h": queue_flow,
        "capacity_drop": 1 - queue_flow / free_flow,
        "wave_km_h": wave_speed,
        "breakdown_speed_sd": float(speeds[-16:, queue_s:].std(axis=1).mean()),
        "motorway_queue_crashes": recording.crash_count,
    }


def measure_ring(population: str, seconds: float = 600, seed: int = 0) -> dict[str, float]:
    """Measure stop-and-go waves among 22 cars that start evenly spaced on a ring of 230 m."""
    radius_m = _RING_M / (2 * math.pi) - 1.6  # the lane lies outside its axis
    nodes = TownNode(radius_m), TownNode(-radius_m)
    arc = radius_m * np.exp(1j * np.linspace(0, math.pi, 61))
    streets = [
        replace(make_street("half0", *nodes, 1, _RING_SPEED_M_S), axis=arc),
        replace(make_street("half1", *nodes[::-1], 1, _RING_SPEED_M_S), axis=-arc),
    ]
    demand = ""
    for index in range(_RING_CAR_COUNT):
        half, rank = divmod(index, _RING_CAR_COUNT // 2)
        position_m = _RING_M / 2 - 4 - rank * _RING_M / _RING_CAR_COUNT
        route = f'<route edges="half{half} half{1 - half}" repeat="{math.ceil(seconds / 20)}"/>'
        start = f'depart="0" departPos="{position_m}" departSpeed="0"'
        demand += f'<vehicle id="{index}" {start}>{route}</vehicle>'
    world = open_scenario(format_network(streets), demand, seconds, seed)
    recording = record_run(population, world)
    samples = recording.trajectories
    turns = np.arctan2(samples.y, samples.x) / (2 * math.pi) % 1
    speeds = _compute_speed_field(samples, turns * _RING_SECTION_COUNT, _RING_SECTION_COUNT)
    is_settled = samples.time_s > _WARM_UP_S
    return {
        "ring_standing": float((samples.speed[is_settled] < _STANDING_M_S).mean()),
        "ring_speed_p95": float(np.percentile(samples.speed[is_settled], 95)),
        "ring_wave_km_h": _estimate_wave_speed(
            speeds[:, round(_WARM_UP_S) :], _RING_M / _RING_SECTION_COUNT, 8
        ),
        "ring_crashes": recording.crash_count,
    }
