"""Measure whether drivers let each other in: into a dense lane, past a breakdown, from a ramp."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from jostle.tools.benchmarks.manners.recording import format_flow, open_scenario, record_run
from jostle.tools.benchmarks.network_fixtures import URBAN_SPEED_M_S, build_motorway, make_street
from jostle.worlds.roads.network.curves import sample_bezier
from jostle.worlds.roads.network.generator import TownNode
from jostle.worlds.roads.sumo.network_writer import format_network
from jostle.worlds.roads.world import RoadsWorld

MOTORWAY_SPEED_M_S = 27.78
MERGE_LENGTH_M = 280.0  # of the acceleration lane, which begins at x = 0
_DOWNSTREAM_M = 600.0
_WARM_UP_S = 120.0


def build_on_ramp(upstream_m: float) -> str:
    """Return the `.net.xml` text of an eastbound motorway of two lanes, with an on-ramp.

    Its edges are `upstream`, `merge` (with the acceleration lane), `downstream` and `ramp`.
    """
    xs = -upstream_m, 0, MERGE_LENGTH_M, MERGE_LENGTH_M + _DOWNSTREAM_M
    nodes = [TownNode(x, "ramp") for x in xs]
    sections = zip(("upstream", "merge", "downstream"), pairwise(nodes), (2, 3, 2), strict=True)
    streets = [
        make_street(name, *ends, lane_count, MOTORWAY_SPEED_M_S, 1)
        for name, ends, lane_count in sections
    ]
    ramp = make_street("ramp", TownNode(-280 - 45j), nodes[1], 1, 22.22)
    axis = sample_bezier(ramp.start.position, 0.96 + 0.28j, -2j * ramp.lane_width_m, 1, 30)
    return format_network([*streets, replace(ramp, axis=axis)])


def measure_lane_entry(population: str, seconds: float = 1800, seed: int = 0) -> dict[str, float]:
    """Measure the longest time that a car stands before it can leave a lane, in seconds.

    In one case, a car starts from rest each minute, 25 m before the end of its lane, beside 1,500
    cars an hour. In the other, a broken-down car blocks one of two lanes that carry 1,200.
    """
    dense = format_flow("dense", ("east0", "east1"), 1500, more='departLane="1"')
    start = 'begin="30" departLane="0" departPos="-25" departSpeed="0"'
    dense += format_flow("entering", ("east0", "east1"), 60, more=start)
    stop = f'<stop lane="east0_0" endPos="250" duration="{seconds}"/>'
    breakdown = f'<trip id="broken" from="east0" to="east1" depart="0">{stop}</trip>'
    breakdown += format_flow("passing", ("east0", "east1"), 1200, more='departLane="best"')
    metrics = {}
    for name, lane_counts, demand in (
        ("dense_lane", [2, 1], dense),
        ("breakdown", [2, 2], breakdown),
    ):
        network = build_motorway(lane_counts, 300, URBAN_SPEED_M_S)
        recording = record_run(population, open_scenario(network, demand, seconds, seed))
        metrics[f"{name}_max_wait_s"] = float(recording.trips["waiting_s"].max())
        metrics[f"{name}_crashes"] = recording.crash_count
    return metrics


def open_saturated_ramp(seconds: float = 900, seed: int = 0) -> RoadsWorld:
    """Return a world in which 1,200 cars an hour join a motorway that carries 4,400."""
    start = 'departLane="free" departSpeed="avg"'
    demand = format_flow("motorway", ("upstream", "downstream"), 4400, more=start)
    demand += format_flow("ramp", ("ramp", "downstream"), 1200, more=start)
    return open_scenario(build_on_ramp(600), demand, seconds, seed)


def measure_ramp_flow(population: str, seconds: float = 900, seed: int = 0) -> dict[str, float]:
    """Measure the flows that pass an overloaded on-ramp, in cars per hour."""
    recording = record_run(population, open_saturated_ramp(seconds, seed))
    counts = [recording.count_arrivals(flow, _WARM_UP_S) for flow in ("ramp", "motorway")]
    flows = np.array(counts) * 3600 / (seconds - _WARM_UP_S)
    return {
        "ramp_flow_per_h": flows[0],
        "ramp_total_flow_per_h": flows.sum(),
        "ramp_wait_p95_s": np.percentile(recording.trips["waiting_s"], 95),
        "ramp_crashes": recording.crash_count,
    }
