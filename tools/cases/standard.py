"""The RiMEA and IMO test cases, as other simulators' test suites describe them.

Each `check_*` function runs one case on a `CaseRunner`, draws its plot and returns the result.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import shapely

from jostle.tools.cases.runner import CaseRunner, CheckResult, ScenarioData, read_builtin_scenario
from jostle.worlds.building.constants import DEFAULT_SPEED, TICK_S
from jostle.worlds.building.io.scenario import Stair

JAM_SPEED = DEFAULT_SPEED / 2  # m/s


def _format_values(values: list[float], digits: int = 0) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def _is_increasing(values: list[float]) -> bool:
    return all(previous < following for previous, following in pairwise(values))


def check_corridor_speed(runner: CaseRunner) -> CheckResult:
    """Check that one occupant walks a 40 m corridor at its set speed (RiMEA 1, IMO 1)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-1"))
    runner.draw_trajectories(run)
    passed = run.egress_s >= 26 and run.result["egress_p95_s"] <= 34
    return CheckResult("40 m at 1.33 m/s take 26 to 34 s", f"{run.egress_s:.1f} s", passed)


def check_stair_ascent(runner: CaseRunner) -> CheckResult:
    """Check the speed up a stair (RiMEA 2, IMO 2)."""
    return _check_stair_speed(runner, "rimea-2", Stair.model_fields["speed_up"].default)


def check_stair_descent(runner: CaseRunner) -> CheckResult:
    """Check the speed down a stair (RiMEA 3, IMO 3)."""
    return _check_stair_speed(runner, "rimea-3", Stair.model_fields["speed_down"].default)


def _check_stair_speed(runner: CaseRunner, name: str, expected_speed: float) -> CheckResult:
    run = runner.run_scenario(read_builtin_scenario(name), max_episodes=1)
    runner.draw_trajectories(run)
    strip = run.result["sheet"][-1]
    x, y = (run.trajectories[0] - (strip["shift_x"], strip["shift_y"])).T
    frames = np.flatnonzero((x > 0) & (y > 2) & (y < 12))  # the flight, between landings of 2 m
    speed = abs(y[frames[-1]] - y[frames[0]]) / ((frames[-1] - frames[0]) * TICK_S)
    passed = bool(abs(speed / expected_speed - 1) < 0.05)
    return CheckResult(f"The set {expected_speed} m/s, within 5%", f"{speed:.2f} m/s", passed)


def measure_corridor_speeds(
    runner: CaseRunner, width: float, densities: Sequence[float]
) -> list[float]:
    """Return the mean speed in m/s at each density, in people/m², in a corridor `width` m wide.

    It is measured in the middle of a long, evenly filled corridor, before end effects arrive.
    """
    length = 200
    settled_s = 5
    last_s = 20
    floor = shapely.box(0, 0, length, width).wkt
    far_end = [(length, 0), (length, width)]
    occupant_counts = {
        str(index): round(density * length * width) for index, density in enumerate(densities)
    }
    scenario = {
        "storeys": [{"name": name, "plan": floor} for name in occupant_counts],
        "exits": [{"storey": name, "at": far_end} for name in occupant_counts],
        "groups": [{"storey": name, "people": people} for name, people in occupant_counts.items()],
    }
    run = runner.run_scenario(scenario, max_episodes=1, time_limit_s=last_s + 1)
    corridor = np.repeat(np.arange(len(occupant_counts)), list(occupant_counts.values()))
    before = run.get_positions(settled_s)[:, 0]
    after = run.get_positions(last_s)[:, 0]
    speeds = (after - before) / (last_s - settled_s)
    middle = (before > 20) & (before < length - 35)
    return [
        float(speeds[middle & (corridor == index)].mean()) for index in range(len(occupant_counts))
    ]


def check_fundamental_diagram(runner: CaseRunner) -> CheckResult:
    """Check that speed falls as density rises (RiMEA 4)."""
    densities = [0.5, 1, 2, 3, 4, 5, 6]
    speeds = measure_corridor_speeds(runner, 2, densities)
    runner.create_axes("people/m²", "m/s").plot(densities, speeds, "o-")
    criterion = "Speed falls from 0.5 to 6 people/m²"
    return CheckResult(criterion, f"{_format_values(speeds, 2)} m/s", _is_increasing(speeds[::-1]))


def check_exit_flow(runner: CaseRunner) -> CheckResult:
    """Check that an exit of 1 m passes at most 1.33 people/s (IMO 4)."""
    run = runner.run_scenario(read_builtin_scenario("imo-4"), plot_queues=True)
    flow = max(run.result["exits"][0]["flow_per_s"], 100 / run.egress_s)
    return CheckResult(
        "At most 1.33 people/s through 1 m", f"{flow:.2f} people/s", 0 < flow <= 1.33
    )


def check_pre_movement(runner: CaseRunner) -> CheckResult:
    """Check that each occupant starts to move at its pre-movement time (RiMEA 5, IMO 5)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-5"), max_episodes=1)
    walked = np.linalg.norm(run.trajectories - run.trajectories[:, :1], axis=2)
    late_s = ((walked > 0).argmax(axis=1) - 1) * TICK_S - np.arange(10, 101, 10)
    runner.create_axes("seconds", "metres from the start").plot(
        np.arange(walked.shape[1]) * TICK_S, walked.T
    )
    max_error_s = float(abs(late_s).max())
    return CheckResult(
        "Each of ten starts on time", f"Within {max_error_s:.1f} s", max_error_s < 1.5 * TICK_S
    )


def check_corner(runner: CaseRunner) -> CheckResult:
    """Check that occupants round a corner without crossing a wall (RiMEA 6, IMO 6)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-6"), max_episodes=1)
    runner.draw_trajectories(run)
    walkable = shapely.Polygon(run.scenario["plan"]).union(shapely.box(10, 12, 12, 12.1))
    paths = [
        shapely.LineString(trajectory[~np.isnan(trajectory[:, 0])])
        for trajectory in run.trajectories
    ]
    violation_count = sum(not walkable.covers(path) for path in paths) + run.result["failures"]
    return CheckResult(
        "Nobody crosses a wall", f"{violation_count:g} of {len(paths)} do", not violation_count
    )


def check_group_speeds(runner: CaseRunner) -> CheckResult:
    """Check that measured speeds follow each group's distribution (RiMEA 7, IMO 7)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-7"), max_episodes=1)
    speeds = ((run.get_positions(9) - run.get_positions(1))[:, 1] / 8).reshape(2, -1)
    axes = runner.create_axes("m/s", "people")
    axes.hist(speeds.T, 20, histtype="stepfilled", alpha=0.6, label=["young", "old"])
    axes.legend()
    means = np.array([1.5, 0.9])
    deviations = np.array([0.2, 0.6 / 12**0.5])
    # Three standard errors, for a hundred people.
    passed = (abs(speeds.mean(axis=1) - means) < 0.3 * deviations).all()
    passed &= (abs(speeds.std(axis=1) / deviations - 1) < 0.21).all()
    measured = " and ".join(
        f"{group_speeds.mean():.2f} ± {group_speeds.std():.2f}" for group_speeds in speeds
    )
    return CheckResult("1.50 ± 0.20 and 0.90 ± 0.17 m/s come back", measured, bool(passed))


def check_parameter_sensitivity(runner: CaseRunner) -> CheckResult:
    """Check that each adverse parameter change lengthens a three-storey evacuation (RiMEA 8)."""
    baseline = read_builtin_scenario("rimea-8")

    def replace_values(table: str, **values: object) -> ScenarioData:
        return baseline | {table: [entry | values for entry in baseline[table]]}

    variants = {
        "speed 0.8 m/s": replace_values("groups", speed=0.8),
        "delays up to 2 min": replace_values("groups", delay={"min": 0, "max": 120}),
        "twice the people": replace_values("groups", people=100),
        "a stair of 0.8 m": replace_values("stairs", width=0.8),
        "`door_flow` 0.8": baseline | {"door_flow": 0.8},
    }
    baseline_s = runner.run_scenario(baseline, plot_queues=True).egress_s
    times = {name: runner.run_scenario(scenario).egress_s for name, scenario in variants.items()}
    measured = "; ".join(
        [f"{baseline_s:.0f} s", *(f"{name}: {s:.0f}" for name, s in times.items())]
    )
    passed = all(baseline_s < seconds < np.inf for seconds in times.values())
    return CheckResult("Each change for the worse takes longer", measured, passed)


def check_counterflow(runner: CaseRunner) -> CheckResult:
    """Check that crossing time rises with the size of the opposing crowd (IMO 8)."""
    times = []
    for opposing_count in (0, 10, 50, 100):
        scenario = read_builtin_scenario("imo-8")
        scenario["groups"][1]["people"] = opposing_count
        result = runner.run_scenario(scenario, plot_queues=opposing_count == 100).result
        times.append(np.inf if result["failures"] else result["by_group"][0]["last_s"])
    criterion = "100 people take longer against 0, 10, 50 and 100"
    return CheckResult(criterion, f"{_format_values(times)} s", _is_increasing([*times, np.inf]))


def check_closed_exits(runner: CaseRunner) -> CheckResult:
    """Check that closing two of four exits about doubles the egress time (RiMEA 9, IMO 9)."""
    four = runner.run_scenario(read_builtin_scenario("rimea-9"), plot_queues=True).egress_s
    two = runner.run_scenario(
        read_builtin_scenario("rimea-9"), closed=["north-west", "north-east"]
    ).egress_s
    return CheckResult(
        "The time about doubles", f"{_format_values([four, two])} s", 1.8 < two / four < 2.2
    )


def check_assigned_exits(runner: CaseRunner) -> CheckResult:
    """Check that each room's occupants use their assigned exit (RiMEA 10, IMO 10)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-10"))
    runner.draw_trajectories(run)
    rooms = zip(run.scenario["groups"], run.result["by_group"], strict=True)
    correct_count = sum([group["exits"]] == summary["exits"] for group, summary in rooms)
    passed = correct_count == 12 and not run.result["failures"]
    return CheckResult("Each room takes its own exit", f"{correct_count} of 12 do", passed)


def check_exit_choice(runner: CaseRunner) -> CheckResult:
    """Check that a crowd prefers the nearer of two exits, but uses both (RiMEA 11)."""
    exits = runner.run_scenario(read_builtin_scenario("rimea-11"), plot_queues=True).result["exits"]
    near, far = (exit_["people"] for exit_ in exits)
    criterion = "The near exit takes a tenth more, and both are used"
    return CheckResult(criterion, f"{near:.0f} and {far:.0f} people", near > 1.1 * far > 0)


def check_two_bottlenecks(runner: CaseRunner) -> CheckResult:
    """Check that only the first of two equal bottlenecks is congested (RiMEA 12)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-12"), plot_queues=True)
    first, second = (run.measure_speed(shapely.box(x - 3, 3, x - 1, 7)) for x in (10, 25))
    measured = f"{_format_values([first, second], 2)} m/s before them"
    return CheckResult("A jam at the first only", measured, first < JAM_SPEED < second)


def check_stair_congestion(runner: CaseRunner) -> CheckResult:
    """Check that queues form at a room's door and at the foot of a stair (RiMEA 13, IMO 11)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-13"), plot_queues=True)
    speeds = [run.measure_speed(shapely.box(x - 2, 3, x, 5)) for x in (5, 17)]
    measured = f"{_format_values(speeds, 2)} m/s before them"
    return CheckResult("Jams at the room's door and the stair", measured, max(speeds) < JAM_SPEED)


def check_route_choice(runner: CaseRunner) -> CheckResult:
    """Count how many take a short route by stairs instead of a long level one (RiMEA 14)."""
    run = runner.run_scenario(read_builtin_scenario("rimea-14"), max_episodes=1)
    runner.draw_trajectories(run)
    stair_user_count = int((np.nanmax(run.trajectories[..., 0], axis=1) > 14).sum())
    measured = f"{stair_user_count} of {len(run.trajectories)} take the stairs"
    return CheckResult("The choice is shown", measured, not run.result["failures"])


def check_wide_corner(runner: CaseRunner) -> CheckResult:
    """Check that a crowd's time round a corner is between two straight corridors' (RiMEA 15)."""
    bent = read_builtin_scenario("rimea-15")
    times = [runner.run_scenario(bent, plot_queues=True).egress_s]
    for length in (44, 75.4):  # the route's length along the inner and the outer wall
        far_end = [(20, length), (0, length)]
        straight = bent | {"plan": [(0, 0), (20, 0), *far_end], "exits": [{"at": far_end}]}
        times.append(runner.run_scenario(straight).egress_s)
    measured = f"{times[0]:.0f} s, against {times[1]:.0f} and {times[2]:.0f}"
    criterion = "The time lies between those of two straight ways"
    return CheckResult(criterion, measured, times[1] < times[0] < times[2])
