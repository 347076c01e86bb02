"""A comparison with the hydraulic hand method of the SFPE Handbook.

In that method, speed is k × (1 − 0.266 × density). The flow is highest at half of k, where it is
k / (4 × 0.266) people per metre of effective width per second.
"""

from typing import NamedTuple

import numpy as np
import shapely

from jostle.tools.cases.runner import CaseRunner, CheckResult, ScenarioData

BOUNDARY_LAYER_M = 0.15
_LEVEL_K = 1.4  # m/s
_STAIR_K = 1.08  # m/s, for risers of 178 mm and treads of 279 mm
_DENSITY_COEFFICIENT = 0.266  # m² per person

_STAIR_WIDTH_M = 1.3
_FLIGHT_M = 10.0
_LOBBY_M = 3.0
_UPPER_STOREY_COUNT = 4
_PEOPLE_PER_STOREY = 90


class HandCalculation(NamedTuple):
    """A scenario, and its egress time by the hand method."""

    scenario: ScenarioData
    egress_s: float


def _compute_capacity(k: float, width_m: float) -> float:
    """Return the maximum flow in people per second."""
    return k / (4 * _DENSITY_COEFFICIENT) * (width_m - 2 * BOUNDARY_LAYER_M)


def build_room(people: int, door_width_m: float) -> HandCalculation:
    """Return a room with one exit, whose capacity determines the time."""
    scenario = {
        "plan": shapely.box(0, 0, 12, 8).wkt,
        "exits": [{"at": [(12, 3), (12, 3 + door_width_m)]}],
        "groups": [{"people": people}],
    }
    return HandCalculation(scenario, people / _compute_capacity(_LEVEL_K, door_width_m))


def build_office(stair_count: int) -> HandCalculation:
    """Return a five-storey office with one or two stairs, each of which ends in its own lobby.

    Its time is the first occupant's, down one flight and through the lobby, plus the flow time.
    The method assumes that the stairs take equal shares, so equally many start nearest to each.
    """
    names = [str(storey) for storey in range(_UPPER_STOREY_COUNT + 1)]
    ends = [(0, _LOBBY_M), (30, 30 - _LOBBY_M)][:stair_count]
    lobbies = shapely.MultiPolygon([shapely.box(door, 6, exit_, 10) for door, exit_ in ends])
    plans = [lobbies.wkt, *[shapely.box(0, 0, 30, 16).wkt] * _UPPER_STOREY_COUNT]
    stair = {"storeys": names, "width": _STAIR_WIDTH_M, "length": _FLIGHT_M}
    scenario = {
        "storeys": [{"name": name, "plan": plan} for name, plan in zip(names, plans, strict=True)],
        "stairs": [stair | {"door": [(x, 7.4), (x, 8.6)]} for x, _ in ends],
        "exits": [{"at": [(x, 7.4), (x, 8.6)]} for _, x in ends],
        "groups": [
            {"storey": name, "area": half.wkt, "people": _PEOPLE_PER_STOREY // 2}
            for name in names[1:]
            for half in (shapely.box(0, 0, 15, 16), shapely.box(15, 0, 30, 16))
        ],
    }
    people_per_stair = _UPPER_STOREY_COUNT * _PEOPLE_PER_STOREY / stair_count
    travel_s = 2 * (_FLIGHT_M / _STAIR_K + _LOBBY_M / _LEVEL_K)
    flow_s = people_per_stair / _compute_capacity(_STAIR_K, _STAIR_WIDTH_M)
    return HandCalculation(scenario, travel_s + flow_s)


def check_hand_method(runner: CaseRunner) -> CheckResult:
    """Check a room and two offices against the hand method, with its boundary layer."""
    calculations = {
        "a door": build_room(120, 1.0),
        "one stair": build_office(1),
        "two stairs": build_office(2),
    }
    expected = np.array([calculation.egress_s for calculation in calculations.values()])
    simulated = np.array(
        [
            runner.run_scenario(scenario, boundary_layer_m=BOUNDARY_LAYER_M).egress_s
            for scenario, _ in calculations.values()
        ]
    )
    axes = runner.create_axes("", "seconds")
    axes.plot(list(calculations), simulated, "o", mfc="none", label="jostle")
    axes.plot(list(calculations), expected, "kx", label="hand method")
    axes.set_ylim(bottom=0)
    axes.legend()
    measured = "; ".join(
        f"{name}: {seconds:.0f} s against {expected_s:.0f}"
        for name, seconds, expected_s in zip(calculations, simulated, expected, strict=True)
    )
    passed = bool(abs(simulated / expected - 1).max() < 0.1)
    return CheckResult(
        f"Within 10%, with a boundary layer of {BOUNDARY_LAYER_M} m", measured, passed
    )
