"""Invariants of driving worlds, checked with plane geometry that shares no code with them.

The poses in rows lag the physical poses by a fraction of a step, so each check has a margin.
"""

from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Bools, Floats
from jostle.worlds.driving.constants import STEP_S, SUBSTEPS, WRECK_STEPS
from jostle.worlds.protocol import Outcome, Rows, Scenery, Status, WorldSetup, WorldSpec
from jostle.worlds.testing.random_rollout import RecordedRollout, assert_invariant
from jostle.worlds.testing.strategies import Trials, record_checked_rollout, run_property_test

MAX_SPEED_M_S = 30.0
MAX_YAW_RATE_RAD_S = 8.0
MARGIN_M = 0.25
MAX_STRAY_RAY_FRACTION = 0.02  # of the hits; a struck car can tilt out of the rays' plane


class Body(NamedTuple):
    """An oriented rectangle. Points and directions are complex numbers."""

    centre: complex
    direction: complex  # a unit vector
    half_size: complex  # half the length, and half the width
    step_distance_m: float = 0.0  # distance moved in the last step


class StepSnapshot(NamedTuple):
    """The bodies on the road after one step."""

    step: int
    rows: Rows
    cars: list[Body]  # one for each row
    obstacles: list[Body]  # walls and wrecks
    expiring_wrecks: list[Body]  # wrecks within one step of their removal


def check_invariants(trials: Trials) -> None:
    """Run `check_driving` on random evaluation setups drawn from `trials`."""

    def check_trial(setup: WorldSetup, action_noise: float) -> None:
        with trials.open_world(setup) as world:
            check_driving(
                record_checked_rollout(world, trials.step_count, action_noise), world.scenery()
            )

    run_property_test(trials.build_case_strategy(training=False), trials.example_count, check_trial)


def check_driving(rollout: RecordedRollout, scenery: Scenery) -> None:
    """Check motion, collisions and lidar in one episode of one replica, with no training aids.

    Raises:
        BrokenInvariantError: An invariant is violated.
    """
    hit_count = stray_count = 0
    for snapshot in _build_snapshots(rollout, scenery):
        _check_collisions(snapshot)
        hit, stray = _classify_lidar_rays(snapshot, rollout.spec)
        hit_count = hit_count + int(hit.sum())
        stray_count = stray_count + int(stray.sum())
    message = f"{stray_count} rays are off, where {hit_count} hit something"
    assert_invariant(
        stray_count <= MAX_STRAY_RAY_FRACTION * hit_count, "lidar agrees with geometry", message
    )


def _build_snapshots(rollout: RecordedRollout, scenery: Scenery) -> list[StepSnapshot]:
    """Reconstruct the bodies after each step, and check that every car's motion is bounded."""
    walls = [_build_wall_body(corners) for corners in scenery.areas.get("wall", ())]
    half_size = complex(*scenery.body) / 2
    wrecks: list[tuple[int, Body]] = []
    poses: dict[int, tuple[complex, float]] = {}
    snapshots = []
    for step, rows in enumerate(rollout.rows):
        missing = poses.keys() - set(rows.life.tolist())
        assert_invariant(
            not missing, "agents are conserved", f"step {step} leaves out lives {missing}"
        )
        cars = []
        columns = rows.life.tolist(), rows.position.tolist(), rows.heading.tolist()
        for life, position, heading in zip(*columns, strict=True):
            centre = complex(*position)
            last_centre, last_heading = poses.get(life, (centre, heading))
            poses[life] = centre, heading
            move = centre - last_centre
            turn = np.angle(np.exp(1j * (heading - last_heading)))
            assert_invariant(
                abs(move) <= MAX_SPEED_M_S * STEP_S and abs(turn) <= MAX_YAW_RATE_RAD_S * STEP_S,
                "motion is bounded",
                f"step {step}: life {life} moved {abs(move):.1f} m and turned {turn:.2f} rad",
            )
            facing = np.exp(1j * (heading + turn / SUBSTEPS))
            cars.append(Body(centre + move / SUBSTEPS, facing, half_size, abs(move)))
        wrecks = [
            (crash_step, body) for crash_step, body in wrecks if step - crash_step <= WRECK_STEPS
        ]
        persistent_wrecks = [
            body for crash_step, body in wrecks if step - crash_step < WRECK_STEPS - 1
        ]
        expiring_wrecks = [
            body for crash_step, body in wrecks if step - crash_step >= WRECK_STEPS - 1
        ]
        snapshots.append(StepSnapshot(step, rows, cars, walls + persistent_wrecks, expiring_wrecks))
        for row in np.flatnonzero(~rows.deciding):
            del poses[int(rows.life[row])]
            if rows.outcome[row] != Outcome.ARRIVED:
                wrecks.append((step, cars[row]))
    return snapshots


def _build_wall_body(corners: Floats) -> Body:
    a, b, c, _ = corners.astype(float) @ (1, 1j)
    return Body((a + c) / 2, (b - a) / abs(b - a), complex(abs(b - a), abs(c - b)) / 2)


def _to_columns(bodies: list[Body]) -> tuple[Array, Array, Array, Floats]:
    centre, facing, half_size, step_distance = np.array(bodies, complex).reshape(-1, 4).T
    return centre, facing, half_size, step_distance.real


def _compute_pairwise_gaps(bodies: list[Body]) -> Floats:
    """Return each pair's largest separating-axis gap in metres, which is negative on overlap."""
    centre, facing, half, _ = _to_columns(bodies)
    offset = (centre - centre[:, None]) / facing[:, None]
    relative_direction = facing / facing[:, None]
    cos = abs(relative_direction.real)
    sin = abs(relative_direction.imag)
    along = abs(offset.real) - half.real[:, None] - half.real * cos - half.imag * sin
    across = abs(offset.imag) - half.imag[:, None] - half.real * sin - half.imag * cos
    directed_gaps = np.maximum(along, across)
    gaps: Floats = np.maximum(directed_gaps, directed_gaps.T)
    np.fill_diagonal(gaps, np.inf)
    return gaps


def _check_collisions(snapshot: StepSnapshot) -> None:
    """Check that every car that overlaps a body ends, and that every crash has another party."""
    invariant = "collisions are symmetric"
    rows = snapshot.rows
    car_count = len(snapshot.cars)
    bodies = snapshot.cars + snapshot.obstacles + snapshot.expiring_wrecks
    gaps = _compute_pairwise_gaps(bodies)[:car_count]
    step_distance = _to_columns(bodies)[3]
    solid = np.concatenate([rows.status != Status.NEW, np.ones(len(snapshot.obstacles), bool)])
    inside = (gaps[:, : len(solid)][:, solid] < -2 * MARGIN_M).any(axis=1)
    overlapping_lives = rows.life[inside & (rows.status == Status.ACTING)]
    assert_invariant(
        not len(overlapping_lives),
        invariant,
        f"step {snapshot.step}: lives {overlapping_lives} overlap, and drive on",
    )

    # Two bodies may have touched early in the step, and parted since.
    in_reach = gaps < 2 * MARGIN_M + step_distance + step_distance[:car_count, None]
    in_reach[:, :car_count] &= ~rows.deciding
    isolated_lives = rows.life[(rows.outcome == Outcome.CRASHED) & ~in_reach.any(axis=1)]
    assert_invariant(
        not len(isolated_lives),
        invariant,
        f"step {snapshot.step}: lives {isolated_lives} crashed on their own",
    )


def _classify_lidar_rays(snapshot: StepSnapshot, spec: WorldSpec) -> tuple[Bools, Bools]:
    """Return masks [cars, rays] of the rays that hit a body and of those with a wrong reading.

    A reading is wrong if it is short of every enlarged body, or beyond a shrunken one.
    """
    rows = snapshot.rows
    car_count = len(snapshot.cars)
    bodies = snapshot.cars + snapshot.obstacles + snapshot.expiring_wrecks
    # A car that spawns or arrives in this step may or may not be visible to the others.
    staying = (rows.status != Status.NEW) & (rows.outcome != Outcome.ARRIVED) | (snapshot.step == 0)
    certain = np.concatenate(
        [staying, [True] * len(snapshot.obstacles), [False] * len(snapshot.expiring_wrecks)]
    )
    others = ~np.eye(car_count, len(bodies), dtype=bool)[:, :, None]

    def find_nearest(margin_m: float, mask: Bools) -> Floats:
        distances = _compute_ray_distances(rows, spec.features["lidar_rays"], bodies, margin_m)
        nearest_distances: Floats = distances.min(
            axis=1, where=mask, initial=spec.features["lidar_range_m"]
        )
        return nearest_distances

    min_distance = find_nearest(MARGIN_M, others)
    max_distance = find_nearest(-MARGIN_M, others & certain.astype(bool)[:, None])
    reading = (
        rows.observation[:, spec.features["lidar_start"] :][:, : spec.features["lidar_rays"]]
        * spec.features["lidar_range_m"]
    )
    hit = np.minimum(reading, max_distance) < spec.features["lidar_range_m"]
    return hit, (reading < min_distance - 0.01) | (reading > max_distance + 0.01)


def _compute_ray_distances(
    rows: Rows, ray_count: int, bodies: list[Body], margin_m: float
) -> Floats:
    """Return ray distances [cars, bodies, rays] to bodies enlarged by `margin_m` (slab method)."""
    centre, facing, half, _ = _to_columns(bodies)
    start = ((rows.position @ (1, 1j))[:, None] - centre) / facing
    angles = rows.heading[:, None] + np.linspace(0, 2 * np.pi, ray_count, endpoint=False)
    direction = np.exp(1j * angles)[:, None] / facing[:, None]
    entry_distance = np.zeros(direction.shape)
    exit_distance = np.full(direction.shape, np.inf)
    for component in (np.real, np.imag):
        reach = component(half)[:, None] + margin_m
        origin = component(start)[:, :, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            low_crossing = (-reach - origin) / component(direction)
            high_crossing = (reach - origin) / component(direction)
        entry_distance = np.fmax(entry_distance, np.fmin(low_crossing, high_crossing))
        exit_distance = np.fmin(exit_distance, np.fmax(low_crossing, high_crossing))
    return np.where(entry_distance <= exit_distance, entry_distance, np.inf)
