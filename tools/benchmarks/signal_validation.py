"""The validation set of signal control: networks from netgenerate, on which nothing trains.

`python -m jostle.tools.benchmarks.signal_validation KIND POPULATION ...` gives each population's
delay relative to the best rule's. `KIND` is the world to run in: `signals` or `sumo`.
"""

import json
import random
import sys
import tempfile
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jostle.tools.benchmarks.signals import RULES, run_controller
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import open_world
from jostle.worlds.roads.sumo.binaries import run_sumo

_DURATION_S = 1800
_EPISODE_COUNTS = {"signals": 8, "sumo": 2}
_THROUGH_FRACTION = 0.6  # of a grid's traffic, which crosses it without turning
_OPPOSITE_SIDES = {"left": "right", "right": "left", "top": "bottom", "bottom": "top"}


class ValidationCase(NamedTuple):
    """A network and its demand.

    Attributes:
        arguments: Those of netgenerate.
        vehicles_per_hour: The total demand. On a grid, it flows between the boundary streets. On
            any other network, it is random.
        vehicle_type: The attributes of the flows' `vType`.
    """

    arguments: str
    vehicles_per_hour: int
    vehicle_type: str = ""


def _format_grid(columns: int, rows: int, block_m: int, arm_m: int, lane_count: int) -> str:
    names = [f"{chr(ord('A') + column)}{row}" for column in range(columns) for row in range(rows)]
    return (
        f"--grid --grid.x-number {columns} --grid.y-number {rows} --grid.length {block_m} "
        f"--grid.attach-length {arm_m} -L {lane_count} --tls.set {','.join(names)} --no-turnarounds"
    )


_TURN_LANES = " --turn-lanes 1 --turn-lanes.length 45"
_IRREGULAR = "--tls.guess --tls.guess.threshold 100 --no-turnarounds"
CASES = {
    "cross": ValidationCase(_format_grid(1, 1, 100, 110, 1), 1200),
    "wide_cross": ValidationCase(_format_grid(1, 1, 100, 160, 2) + " -S 16.7", 2100),
    "turn_lanes": ValidationCase(_format_grid(1, 1, 100, 260, 2) + _TURN_LANES, 3000),
    "corridor": ValidationCase(_format_grid(4, 1, 130, 150, 2) + _TURN_LANES, 3600),
    "slow_corridor": ValidationCase(_format_grid(3, 1, 300, 250, 1), 1500, 'accel="1" minGap="2"'),
    "split_phases": ValidationCase(
        _format_grid(2, 2, 220, 180, 2) + " --tls.layout incoming", 3200
    ),
    "grid": ValidationCase(_format_grid(3, 3, 180, 150, 1) + _TURN_LANES, 3600),
    "dense_grid": ValidationCase(_format_grid(4, 4, 80, 100, 1), 3800),
    "spider": ValidationCase(
        f"--spider --spider.arm-number 5 --spider.circle-number 2 -L 2 {_IRREGULAR}", 4000
    ),
    "irregular": ValidationCase(
        "--rand --rand.iterations 24 --rand.min-distance 60 --rand.max-distance 260 -L 3 "
        f"--random-lanenumber --seed 3 {_IRREGULAR}{_TURN_LANES}",
        2800,
    ),
}


def write_case(case: ValidationCase, directory: Path, name: str) -> dict[str, object]:
    """Write `NAME.net.xml` and any flows into `directory`, and return the world's options."""
    network_path = directory / f"{name}.net.xml"
    run_sumo(["netgenerate", *case.arguments.split(), "-o", str(network_path)], directory, name)
    if "--grid" not in case.arguments:
        return {"end": _DURATION_S, "vehicles_per_hour": case.vehicles_per_hour}
    routes_path = directory / f"{name}.rou.xml"
    flows = _format_flows(network_path, case.vehicles_per_hour, random.Random(name))
    text = f'<routes><vType id="car" {case.vehicle_type}/>{flows}</routes>'
    routes_path.write_text(text, encoding="utf-8")
    return {"end": _DURATION_S, "routes": str(routes_path)}


def _format_flows(network_path: Path, vehicles_per_hour: int, rng: random.Random) -> str:
    """Return flows of random sizes between the boundary streets of a grid."""
    edges = [edge.attrib for edge in ET.parse(network_path).iter("edge") if "from" in edge.attrib]
    entries, exits = (
        {edge[end]: edge["id"] for edge in edges if edge[end][:-1] in _OPPOSITE_SIDES}
        for end in ("from", "to")
    )
    weights = {}
    for origin in entries:
        opposite = _OPPOSITE_SIDES[origin[:-1]] + origin[-1]
        entry_weight = rng.uniform(0.4, 1) * (2 if origin[:-1] in ("left", "right") else 1)
        turns = {name: rng.expovariate() for name in exits if name not in (origin, opposite)}
        for destination, weight in turns.items():
            fraction = (1 - _THROUGH_FRACTION) * weight / sum(turns.values())
            weights[origin, destination] = entry_weight * fraction
        weights[origin, opposite] = entry_weight * _THROUGH_FRACTION
    rate = vehicles_per_hour / 3600 / sum(weights.values())
    return "".join(
        f'<flow id="{origin}-{destination}" type="car" from="{entries[origin]}" '
        f'to="{exits[destination]}" probability="{rate * weight:.8f}" departLane="best"/>'
        for (origin, destination), weight in weights.items()
    )


def score_populations(kind: str, populations: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return each population's delay over the best rule's, in each case and as their mean."""
    ratios: dict[str, dict[str, float]] = {population: {} for population in populations}
    with tempfile.TemporaryDirectory() as directory:
        for name, case in CASES.items():
            options = write_case(case, Path(directory), name)
            world_name = f"{kind}:{Path(directory, name)}.net.xml"
            setup = WorldSetup(world_name, replicas=_EPISODE_COUNTS[kind], options=options)
            delays_s = {
                population: run_controller(open_world(setup), population)["mean_delay_s"]
                for population in (*RULES, *populations)
            }
            best_delay_s = min(delays_s[rule] for rule in RULES)
            for population in populations:
                ratios[population][name] = delays_s[population] / best_delay_s
    for by_case in ratios.values():
        by_case["mean"] = float(np.mean(list(by_case.values())))
    return ratios


if __name__ == "__main__":
    print(json.dumps(score_populations(sys.argv[1], sys.argv[2:]), indent=1))
