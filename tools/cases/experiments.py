"""Checks of door flows against their setting, and of corridors and bottlenecks against experiments.

The Jülich values were measured with PedPy, from the Pedestrian Dynamics Data Archive of
Forschungszentrum Jülich (doi:10.34735/ped.da, runs 2009.14, 2009.6 and 2018.1).
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import shapely
from shapely import affinity

from jostle.tools.cases.runner import CaseRunner, CheckResult, ScenarioData
from jostle.tools.cases.standard import measure_corridor_speeds
from jostle.worlds.arrays import Floats

# Density in people/m² and speed in m/s, in a corridor 1.8 m wide.
CORRIDOR_MEASUREMENTS = [
    (0.49, 1.32),
    (0.63, 1.31),
    (1.11, 1.16),
    (1.63, 0.97),
    (2.1, 0.62),
    (2.44, 0.4),
    (3.08, 0.29),
]
# Width in m, occupant count and flow in people/s: from Jülich, then from Seyfried et al. 2009.
BOTTLENECK_MEASUREMENTS = [
    *[(0.5, 75, 1.16), (0.7, 148, 1.62), (0.95, 159, 1.76), (1.2, 170, 2.33), (3.0, 348, 7.17)],
    *[(0.8, 60, 1.29), (0.9, 60, 1.67), (1.0, 60, 1.9), (1.1, 60, 2.12), (1.2, 60, 2.36)],
]
DOOR_WIDTHS_M = (0.8, 1.0, 1.4, 2.2, 4.0)
DOOR_ANGLES_DEG = (0, 15, 30, 45)


def measure_door_flows(
    runner: CaseRunner, doors: Sequence[tuple[float, float, float, int]], door_flow: float
) -> Floats:
    """Return the flow through each of `doors`, in people per second.

    Each door has its own storey. An inner door leads to a second room that is open at the far end.

    Args:
        runner: Evaluates the scenario.
        doors: For each door, its width and depth in metres, its angle in degrees, and the number of
            occupants. A depth of 0 makes it an exit.
        door_flow: The specific flow to set, in people per metre per second.
    """
    scenario: ScenarioData = {"door_flow": door_flow, "storeys": [], "exits": [], "groups": []}
    for index, (width, depth, angle, people) in enumerate(doors):
        side = max(6, 3 * width, (people / 2.5) ** 0.5)
        room = shapely.box(-side, -side / 2, 0, side / 2)
        far = depth + 4
        floor = room
        exit_line = shapely.LineString([(0, -width / 2), (0, width / 2)])
        if depth:
            doorway = shapely.box(0, -width / 2, depth, width / 2)
            floor = shapely.union_all([room, doorway, shapely.box(depth, -side / 2, far, side / 2)])
            exit_line = shapely.LineString([(far, -side / 2), (far, side / 2)])
        plan, at, area = (
            affinity.rotate(shape, angle, (0, 0)).wkt for shape in (floor, exit_line, room)
        )
        scenario["storeys"].append({"name": str(index), "plan": plan})
        scenario["exits"].append({"storey": str(index), "at": at})
        scenario["groups"].append({"storey": str(index), "area": area, "people": people})
    exits = runner.run_scenario(scenario, max_episodes=3).result["exits"]
    return np.array([exit_["flow_per_s"] for exit_ in exits])


def check_door_flows(runner: CaseRunner) -> CheckResult:
    """Check that exits and inner doors reach the set flow at each width and angle."""
    door_specs = [
        (w, d, a, round(60 * w)) for d, a, w in product((0, 0.2), DOOR_ANGLES_DEG, DOOR_WIDTHS_M)
    ]
    flows = (
        measure_door_flows(runner, door_specs, 1.3).reshape(2, -1, len(DOOR_WIDTHS_M))
        / DOOR_WIDTHS_M
    )
    axes = runner.create_axes("width in metres", "people a metre and second")
    axes.axhspan(1.3 * 0.9, 1.3 * 1.1, color="#f1f0ec")
    for specific_flows, marker, label in zip(flows, "ox", ("exits", "inner doors"), strict=True):
        axes.plot(
            np.resize(DOOR_WIDTHS_M, specific_flows.size),
            specific_flows.ravel(),
            marker,
            mfc="none",
            label=label,
        )
    axes.set_ylim(1, 1.6)
    axes.legend()
    measured = f"{flows.min():.2f} to {flows.max():.2f}"
    passed = bool(abs(flows / 1.3 - 1).max() < 0.1)
    return CheckResult("The set 1.3 people/m/s, within 10%", measured, passed)


def check_corridor_experiments(runner: CaseRunner) -> CheckResult:
    """Compare corridor speeds with `CORRIDOR_MEASUREMENTS`."""
    densities, reference = np.transpose(CORRIDOR_MEASUREMENTS)
    simulated = np.array(measure_corridor_speeds(runner, 1.8, densities))
    axes = runner.create_axes("people/m²", "m/s")
    axes.plot(densities, simulated, "o-", label="jostle")
    axes.plot(densities, reference, "kx", label="measured")
    axes.legend()
    errors = abs(simulated / reference - 1)
    measured = f"{errors.mean():.0%} off on average, and at most {errors.max():.0%}"
    return CheckResult("Within 15% on average", measured, bool(errors.mean() < 0.15))


def check_bottleneck_experiments(runner: CaseRunner) -> CheckResult:
    """Compare bottleneck flows with `BOTTLENECK_MEASUREMENTS`."""
    widths, _, reference = np.transpose(BOTTLENECK_MEASUREMENTS)
    door_specs = [(width, 1.0, 0.0, people) for width, people, _ in BOTTLENECK_MEASUREMENTS]
    settings = zip(door_specs, reference / widths, strict=True)
    calibrated_flows = np.concatenate(
        [measure_door_flows(runner, [door], flow) for door, flow in settings]
    )
    uniform_flows = measure_door_flows(runner, door_specs, 2.0)
    axes = runner.create_axes("width in metres", "people a second")
    axes.plot(widths, calibrated_flows, "o", mfc="none", label="door_flow as in each run")
    axes.plot(widths, uniform_flows, "+", label="door_flow 2.0")
    axes.plot(widths, reference, "kx", label="measured")
    axes.legend()
    max_error = abs(calibrated_flows / reference - 1).max()
    errors = abs(uniform_flows / reference - 1)
    measured = (
        f"At most {max_error:.0%} off. With 2.0 for all: {errors.mean():.0%} on average, "
        f"and at most {errors.max():.0%}"
    )
    return CheckResult(
        "Within 15%, with `door_flow` set to each run's", measured, bool(max_error < 0.15)
    )
