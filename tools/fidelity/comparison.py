"""One-step and open-loop comparison of `traffic` with a recorded MetaDrive episode."""

from dataclasses import replace
from typing import Any

import numpy as np

from jostle.tools.fidelity.recording import Recording
from jostle.worlds.arrays import Array, Bools, Floats, Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.common.state import serialize_tables
from jostle.worlds.driving.constants import STEP_S
from jostle.worlds.driving.observations import MOTION_FEATURES, ObservationLayout
from jostle.worlds.driving.scenario import Scenario
from jostle.worlds.protocol import Rows
from jostle.worlds.traffic.dynamics import advance_vehicles, set_controls
from jostle.worlds.traffic.state import VehicleStatus
from jostle.worlds.traffic.world import TrafficWorld

TOLERANCE = 0.02
OPEN_LOOP_STEPS = round(2 / STEP_S)
_SPEED_BAND_M_S = 5
_NO_ROW = -1


def compare_with_recording(scenario: Scenario, recording: Recording) -> dict[str, Any]:
    """Replay a recording in `traffic`, and measure the agreement with MetaDrive.

    Returns:
        The fractions of features, rays, rewards and outcomes that agree (None where there is
            nothing to count), and the open-loop position error for each speed band.
    """
    rows, next_outcomes = replay_recording(scenario, recording)
    layout = scenario.scene.sensors.layout
    is_close = abs(rows.observation - recording.observation) <= TOLERANCE
    is_hit = np.minimum(rows.observation, recording.observation) < 1
    ray_sensors = {"lidar": layout.lidar}
    if scenario.scene.sensors.side_ray_count:
        ray_sensors |= {"side detector": layout.sides, "lane-line detector": layout.lane}
    features = {
        name: _compute_fraction(is_close[:, column])
        for name, column in _get_feature_columns(layout).items()
    }
    has_same_outcome = rows.outcome == recording.outcome
    next_rows = _find_next_rows(recording)
    return {
        "agent_steps": len(is_close),
        "features": features,
        "rays": {
            name: _compute_fraction(is_close[:, columns][is_hit[:, columns]])
            for name, columns in ray_sensors.items()
        },
        "rewards": _compute_fraction(
            abs(rows.reward - recording.reward)[has_same_outcome] <= TOLERANCE
        ),
        **_compare_outcomes(rows.outcome, next_outcomes, recording.outcome, next_rows),
        "open_loop": _measure_open_loop_error(scenario, recording, next_rows),
    }


def replay_recording(scenario: Scenario, recording: Recording) -> tuple[Rows, Ints]:
    """Restore each recorded state in `traffic`, and apply the recorded actions.

    Each recorded step becomes one replica of a world in which no car spawns.

    Returns:
        A row for each recorded row, and each row's outcome after repeating its action once more.
    """
    step_count = len(recording.shared_toll_steps)
    options = scenario.options.model_dump(mode="json", exclude_none=True)
    if scenario.scene.has_random_maps:
        options["map_seeds"] = [scenario.get_map_seed(0)]
    name = f"traffic:{scenario.name}"
    world = TrafficWorld(replace(scenario.setup, name=name, replicas=step_count, options=options))
    world.reset()
    world.restore(
        world.state()
        | serialize_tables({"cars": recording.cars, "bodies": recording.bodies})
        | {
            "cars.replica_index": np.arange(step_count).repeat(scenario.agent_count),
            "replicas.agent_count": np.zeros(step_count),
            "replicas.shared_toll_steps": recording.shared_toll_steps,
            "driving_indices": np.flatnonzero(recording.cars["status"] == VehicleStatus.DRIVING),
        }
    )
    rows = world.step(recording.action)
    next_outcomes = np.zeros_like(rows.outcome)
    next_outcomes[rows.deciding] = world.step(recording.action[rows.deciding]).outcome
    return rows, next_outcomes


def _get_feature_columns(layout: ObservationLayout) -> dict[str, int]:
    """Return the column of each observation feature that is not a ray, by name."""
    columns = dict(
        zip(MOTION_FEATURES, range(layout.motion.start, layout.motion.stop), strict=True)
    )
    if layout.lane.stop - layout.lane.start == 1:
        columns |= {"left edge": 0, "right edge": 1, "lane offset": layout.lane.start}
    for name, part in (("navigation", layout.navigation), ("toll", layout.toll)):
        columns |= {
            f"{name} {offset + 1}": part.start + offset for offset in range(part.stop - part.start)
        }
    return columns


def _compute_fraction(flags: Bools) -> float | None:
    """Return the fraction of true `flags`, or None if there are none to count."""
    return float(flags.mean()) if flags.size else None


def _find_next_rows(recording: Recording) -> Ints:
    """Return the index of the same life's next row for each row, or `_NO_ROW`."""
    lives = recording.cars["life"][recording.cars["status"] == VehicleStatus.DRIVING]
    order = np.argsort(lives, kind="stable")
    next_rows = np.full(len(lives), _NO_ROW)
    next_rows[order[:-1]] = np.where(np.diff(lives[order]) == 0, order[1:], _NO_ROW)
    return next_rows


def _compare_outcomes(
    outcomes: Ints, next_outcomes: Ints, reference_outcomes: Ints, next_rows: Ints
) -> dict[str, Any]:
    """Return the fraction of terminations that the other world reproduces within one step."""
    continues = next_rows != _NO_ROW
    next_reference_outcomes = np.where(continues, reference_outcomes[next_rows], 0)
    previous_outcomes = np.zeros_like(outcomes)
    previous_outcomes[next_rows[continues]] = outcomes[continues]
    confirmed = (outcomes == reference_outcomes) | (outcomes == next_reference_outcomes)
    matched = (
        (reference_outcomes == outcomes)
        | (reference_outcomes == next_outcomes)
        | (reference_outcomes == previous_outcomes)
    )
    agreements = np.where(reference_outcomes > 0, matched, confirmed)[
        (outcomes > 0) | (reference_outcomes > 0)
    ]
    return {"endings": _compute_fraction(agreements), "endings_counted": len(agreements)}


def _measure_open_loop_error(
    scenario: Scenario, recording: Recording, next_rows: Ints
) -> dict[str, dict[str, float]]:
    """Return the position errors in metres after 2 s of recorded actions, by initial speed band."""
    row_sequences = [np.arange(len(next_rows))]
    for _ in range(OPEN_LOOP_STEPS - 1):
        row_sequences.append(
            np.where(row_sequences[-1] == _NO_ROW, _NO_ROW, next_rows[row_sequences[-1]])
        )
    complete_sequences = np.array(row_sequences)[:, row_sequences[-1] != _NO_ROW]
    bodies = recording.bodies[recording.cars["status"] == VehicleStatus.DRIVING][
        complete_sequences[0]
    ]
    bands = (
        np.hypot(bodies["forward_speed"], bodies["leftward_speed"])
        // _SPEED_BAND_M_S
        * _SPEED_BAND_M_S
    )
    for rows in complete_sequences:
        _apply_controls(bodies, recording.action[rows].clip(-1, 1), scenario.scene.reversing)
        advance_vehicles(bodies, np.arange(len(bodies), dtype=np.uint32))
    x, y = recording.position[complete_sequences[-1]].T
    errors = np.hypot(bodies["reported_x"] - x, bodies["reported_y"] - y)
    return {
        f"{band:.0f}-{band + _SPEED_BAND_M_S:.0f} m/s": {
            "runs": int((bands == band).sum()),
            "median_m": float(np.median(errors[bands == band])),
            "p95_m": float(np.quantile(errors[bands == band], 0.95)),
        }
        for band in np.unique(bands)
    }


@jit_kernel
def _apply_controls(bodies: Array, actions: Floats, reversing: bool) -> None:
    """Set the controls of each `BODY` from its row of `actions`."""
    for row in range(len(bodies)):
        set_controls(bodies[row], actions[row, 0], actions[row, 1], reversing)
