"""The grid world's floor field, dynamics, saved state and validation."""

import itertools
import json
import re

import numpy as np
import pytest
from grid_harness import create_grid, run_episode
from hypothesis import given, settings
from hypothesis import strategies as st

from jostle.worlds.grid.constants import (
    ACTION_COUNT,
    DIRECTION_VECTORS,
    DISTANCE,
    NEIGHBOURS,
    ORIENTATION,
    STAY,
)
from jostle.worlds.grid.plan import CellType
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Outcome, Status, WorldSetup
from jostle.worlds.registry import open_world

FORWARD = 0
RIGHT = 2
plan_strategy = st.lists(st.text("..#", min_size=6, max_size=6), min_size=3, max_size=6).map(
    lambda rows: "\n".join(["#E..#E", *rows])
)
property_settings = settings(derandomize=True, max_examples=30, deadline=None, database=None)


def create_constant_policy(action):
    return lambda rows: np.full(rows.deciding.sum(), action)


def select_row_dependent_actions(rows):
    """Return varied actions that depend only on each row, and not on the batch."""
    return ((rows.life * 5 + rows.tick * rows.tick + rows.replica) % ACTION_COUNT)[rows.deciding]


def assert_rows_equal(rows, expected):
    for column, other in zip(rows, expected, strict=True):
        np.testing.assert_array_equal(column, other)


def test_distance_in_the_training_room_is_chebyshev_distance_to_the_door():
    world = create_grid(training=True)
    y, x = np.mgrid[1:8, 1:18]
    assert world.spec.seats == 20
    assert np.argwhere(world.plan.cell_types == CellType.EXIT).tolist() == [[8, 8], [8, 9], [8, 10]]
    np.testing.assert_array_equal(world.distance[1:8, 1:18], np.maximum(abs(x - 9) - 1, 8 - y))


@pytest.mark.parametrize(
    ("cell", "step"), [((9, 2), (0, 1)), ((7, 1), (0, 1)), ((3, 3), (1, 1)), ((17, 7), (-1, 0))]
)
def test_walkers_face_along_the_line_to_the_nearest_door_cell(cell, step):
    field = create_grid(training=True).field
    assert tuple(DIRECTION_VECTORS[field.to_plan_layout(field.orientation)[cell[::-1]]]) == step


def test_a_diagonal_may_cut_a_corner_but_not_squeeze_between_walls():
    assert create_grid("E#\n..").distance.tolist() == [[0, -1], [1, 1]]
    assert create_grid(".E#\n.#.").distance.tolist() == [[1, 0, -1], [1, -1, -1]]


@pytest.mark.parametrize("turns", range(4))
def test_observations_and_actions_are_relative_to_orientation(turns):
    cells = np.rot90([list(row) for row in ["#E#", "#.#", "#S.", "###"]], turns)
    world = create_grid("\n".join(map("".join, cells)))
    rows = world.reset()
    assert rows.observation[0, DISTANCE] == 2
    assert rows.observation[0, NEIGHBOURS:ORIENTATION].tolist() == [0, 1, 0, 1, 1, 1, 1, 1]
    ahead = DIRECTION_VECTORS[int(rows.observation[0, ORIENTATION])]
    np.testing.assert_allclose([np.cos(rows.heading[0]), np.sin(rows.heading[0])], ahead, atol=1e-6)
    moved = world.step([RIGHT]).position[0] - rows.position[0]
    assert moved.tolist() == [-ahead[1], ahead[0]]


def test_a_crash_is_penalized_and_does_not_end_the_life():
    world = create_grid("E.S")
    rows = [world.reset(), *(world.step([action]) for action in (RIGHT, FORWARD, FORWARD))]
    assert [(r.status[0], r.outcome[0], r.reward[0], r.position[0, 0]) for r in rows] == [
        (Status.NEW, Outcome.NONE, 0, 2),
        (Status.ACTING, Outcome.CRASHED, -2, 2),
        (Status.ACTING, Outcome.NONE, 0, 1),
        (Status.ENDED, Outcome.ARRIVED, 1, 0),
    ]
    assert world.over


def test_an_exit_cell_passes_one_walker_a_tick():
    rows = run_episode(create_grid("...\n.E.\n...", agents=8), create_constant_policy(FORWARD))
    assert rows.tick[rows.outcome == Outcome.ARRIVED].tolist() == list(range(8))


@pytest.mark.parametrize(("agents", "ticks"), [(2, 20 * 2 + 2 * 60), (60, 1000 + 2 * 60 + 1)])
def test_stationary_walkers_time_out(agents, ticks):
    rows = run_episode(create_grid("E" + "." * 60, agents=agents), create_constant_policy(STAY))
    last = rows.status == Status.CUT_OFF
    assert rows.outcome[last].tolist() == [Outcome.TIMED_OUT] * agents
    assert set(rows.tick[last]) == {ticks - 1}


@property_settings
@given(plan_strategy, st.integers(0, 99))
def test_a_move_crashes_exactly_when_its_cell_was_sensed_as_occupied(plan, seed):
    seats = max(1, (create_grid(plan).distance > 0).sum() // 2)
    rng = np.random.default_rng(seed)
    action_history = []

    def select_random_actions(rows):
        action_history.append(rng.integers(ACTION_COUNT, size=rows.deciding.sum()))
        return action_history[-1]

    world = create_grid(plan, agents=int(seats), seed=seed, tick_limit=20)
    rows = run_episode(world, select_random_actions)
    action = np.zeros(len(rows.seat), int)
    action[rows.deciding] = np.concatenate(action_history)
    observed_occupied = rows.observation[np.arange(len(action)), NEIGHBOURS + action] * (
        action != STAY
    )
    for seat in range(seats):
        row_indices = np.flatnonzero(rows.seat == seat)
        np.testing.assert_array_equal(
            rows.reward[row_indices[1:]] == -2, observed_occupied[row_indices[:-1]]
        )
        np.testing.assert_array_equal(rows.tick[row_indices[:-1]], np.arange(len(row_indices) - 1))
    tick_positions = np.column_stack([rows.tick, rows.position])[rows.deciding]
    assert len(np.unique(tick_positions, axis=0)) == len(tick_positions)
    assert (world.distance[*rows.position.astype(int).T[::-1]] >= 0).all()


def test_simultaneous_walkers_can_collide_in_a_cell_that_both_saw_free():
    world = create_grid("S.S\n#.#\n#.#\n#E#", agents=2, simultaneous=True)
    rows = world.reset()
    assert rows.observation[:, NEIGHBOURS + FORWARD].tolist() == [0, 0]
    assert sorted(world.step([FORWARD, FORWARD]).reward) == [-2, 0]


def test_a_replica_plays_the_same_alone_or_in_a_batch():
    batched = run_episode(
        create_grid(agents=12, replicas=4, seed=3, tick_limit=30), select_row_dependent_actions
    )
    alone = run_episode(
        create_grid(agents=12, first_replica=2, seed=3, tick_limit=30), select_row_dependent_actions
    )
    assert_rows_equal([column[batched.replica == 2] for column in batched], alone)
    reseeded = create_grid(agents=12, first_replica=2, seed=4).reset()
    assert reseeded.position[0].tolist() != alone.position[0].tolist()


def test_restore_is_exact_and_life_ids_are_unique():
    world, restored = (create_grid(training=True, replicas=3, tick_limit=4) for _ in range(2))
    rows = world.reset()
    life_ids = []
    for step in range(150):
        if step == 40:
            restored.restore(world.state())
        new = rows.status == Status.NEW
        life_ids += zip(rows.replica[new], rows.life[new], strict=True)
        actions = select_row_dependent_actions(rows)
        rows = world.step(actions)
        if step >= 40:
            assert_rows_equal(restored.step(actions), rows)
    assert len(set(life_ids)) == len(life_ids) > 3 * 3 * 20
    assert not world.over


def test_a_state_of_another_size_is_refused():
    world = create_grid(agents=3)
    world.reset()
    with pytest.raises(InputError, match=r"field 'queue' .* shape \(1, 3\); expected \(1, 4\)"):
        create_grid(agents=4).restore(world.state())


@pytest.mark.parametrize("actions", [[], [0, 0], [9], [-1]])
def test_actions_that_do_not_fit_are_refused(actions):
    world = create_grid("E.S")
    world.reset()
    with pytest.raises(ValueError, match="an action from 0 to 8 for each"):
        world.step(actions)


def test_floor_that_reaches_no_exit_is_reported_and_left_empty():
    world = create_grid("\nE..#..\n...#..", agents=5, replicas=10, simultaneous=True)
    assert world.warnings == (
        "typed, line 2, column 5: this floor reaches no exit, so nobody starts there "
        "(unreachable cells in all: 4)",
    )
    assert world.reset().position[:, 0].max() == 2
    assert create_grid().warnings == ()


def test_the_evaluation_room_grows_with_the_crowd():
    floors = [create_grid(agents=agents).plan.floor.sum() for agents in (20, 200, 2000)]
    assert floors[:2] == [41 * 30] * 2
    assert floors[2] == pytest.approx(10 * floors[1], rel=0.02)


def test_learners_in_a_large_plan_start_near_an_exit():
    world = create_grid(training=True, size=(99, 99), replicas=20, simultaneous=True)
    assert world.reset().observation[:, DISTANCE].max() == 7


def test_a_file_overrides_a_shipped_plan_and_is_inlined_in_the_setup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("room", "offices"):
        (tmp_path / name).write_text("....")
        setup = open_world(WorldSetup(f"grid:{name}", options={"exits": [[0, 0]]})).setup
        (tmp_path / name).unlink()
        copy = WorldSetup(**json.loads(json.dumps(vars(setup))))
        assert open_world(copy).distance.tolist() == [[0, 1, 2, 3]]
        assert open_world(copy).setup == setup


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"plan": "E..#..", "agents": 3}, "3 asked for, but only 2 floor cells can reach an exit"),
        ({"plan": "E.S#SS"}, "line 1, column 5: this start (S) reaches no exit"),
        ({"agents": 0}, "takes 1 to 100,000 agents"),
        ({"agents": 10**9}, "takes 1 to 100,000 agents"),
        ({"replicas": 10**6}, "the limit is 20,971"),
        ({"door": 42}, "a door of 42 cells does not fit"),
        ({"plan": "E.", "door": 2}, "shape grid:room, not the plan"),
        ({"dor": 2}, "did you mean 'world.door'"),
    ],
)
def test_a_setup_that_cannot_work_is_refused(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        create_grid(**arguments)


@property_settings
@given(plan_strategy)
def test_scenery_covers_each_wall_cell_once(plan):
    world = create_grid(plan)
    covered = np.zeros(world.plan.cell_types.shape, int)
    for (left, top), _, (right, bottom), _ in (world.scenery().areas["wall"] + 0.5).astype(int):
        covered[top:bottom, left:right] += 1
    np.testing.assert_array_equal(covered, world.plan.cell_types == CellType.WALL)


def test_scenery_is_compact():
    areas = create_grid(agents=20_000).scenery().areas
    assert len(list(itertools.chain(*areas.values()))) == 7
    assert create_grid("E.").scenery().areas["wall"].shape == (0, 4, 2)
