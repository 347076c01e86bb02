"""Q-learning updates, greedy action selection, and validation of Q-tables."""

from dataclasses import replace

import numpy as np
import pytest
from grid_harness import create_agents, create_grid, run_episode, select_actions, train_tables

from jostle.agents.population import read_population
from jostle.agents.protocol import Percepts, Seat
from jostle.agents.tabular.agent import (
    QSettings,
    TabularAgent,
    check_fits,
    create_tables,
    initialize_from_tables,
)
from jostle.agents.tabular.q_learning import MIN_STATE_VISITS, PATTERN_COUNT, STALL_TIMEOUT_TICKS
from jostle.worlds.grid.constants import ACTION_COUNT, DIRECTION_COUNT, STAY
from jostle.worlds.grid.plan import read_plan_text
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Outcome, Status, WorldSpec


@pytest.fixture(scope="module")
def spec():
    return create_grid(agents=2).spec


@pytest.fixture(scope="module", params=["shipped", "fresh"])
def trained(request):
    if request.param == "shipped":
        return read_population("evacuation")
    world = create_grid(training=True, replicas=4096, seed=7)
    return train_tables(create_tables(world.spec, QSettings()), world, 8_000_000)


def build_percepts(
    distance, status=Status.ACTING, reward=0.0, *, pattern=0, orientation=0, replicas=1
):
    observation = [distance, *(pattern >> side & 1 for side in range(DIRECTION_COUNT)), orientation]
    return Percepts(
        np.arange(replicas, dtype=np.int32),
        np.zeros(replicas, np.int64),
        np.full(replicas, status, np.int8),
        np.full(replicas, reward, np.float32),
        np.tile(np.float32(observation), (replicas, 1)),
    )


def create_agent(population, *, training=False, replicas=1):
    return TabularAgent(population, Seat(0, range(replicas), 0, training))


def build_tables(spec, entries, **settings):
    """Create initial tables, overridden by {(table, distance, pattern, action): (value, tries)}."""
    initial = create_tables(spec, QSettings(**settings))
    q = initial.arrays["q"].copy()
    tries = initial.arrays["tries"].copy()
    for (table, distance, pattern, action), entry in entries.items():
        q[table, distance - 1, pattern, action], tries[table, distance - 1, pattern, action] = entry
    return replace(initial, arrays={"q": q, "tries": tries})


def generate_maze(rooms, seed):
    """Generate a maze with corridors one cell wide, dead ends, and an exit in the top wall."""
    rng = np.random.default_rng(seed)
    cells = np.full((2 * rooms + 1,) * 2, "#")
    cells[1::2, 1::2] = "."
    for y, x in np.argwhere(cells == "."):
        north = x == 1 or (y > 1 and rng.random() < 0.5)
        cells[(y - 1, x) if north else (y, x - 1)] = "."
    cells[0, 1] = "E"
    return "\n".join(map("".join, cells))


@pytest.mark.parametrize(
    ("status", "reward", "expected"),
    [
        (Status.ACTING, -2.0, 0.7 + 0.3 * (-2 + 0.9 * 0.5)),
        (Status.CUT_OFF, 0.0, 0.7 + 0.3 * 0.9 * 0.5),
        (Status.ENDED, 0.25, 0.7 + 0.3 * 0.25),
    ],
)
def test_a_value_is_updated_at_the_next_observation(spec, status, reward, expected):
    next_state = {(0, 2, 5, action): (0.5 - action / 100, 0) for action in range(ACTION_COUNT)}
    agent = create_agent(build_tables(spec, next_state), training=True)
    [action] = agent.act(build_percepts(3, Status.NEW, pattern=129))
    assert len(agent.act(build_percepts(2, status, reward, pattern=5))) == (status == Status.ACTING)
    report = agent.report()
    assert report["q"][2, 129, action] == pytest.approx(expected)
    assert np.argwhere(report["tries"]).tolist() == [[2, 129, action]]


def test_rows_that_share_an_entry_are_applied_one_at_a_time(spec):
    agent = create_agent(build_tables(spec, {}), training=True, replicas=30)
    actions = agent.act(build_percepts(3, Status.NEW, replicas=30))
    agent.act(build_percepts(0, Status.ENDED, replicas=30))
    report = agent.report()
    np.testing.assert_array_equal(
        report["tries"][2, 0], np.bincount(actions, minlength=ACTION_COUNT)
    )
    np.testing.assert_allclose(report["q"][2, 0], 0.7 ** report["tries"][2, 0], rtol=1e-5)


@pytest.mark.parametrize(("progress", "epsilon"), [(0.0, 0.2), (0.2, 0.2 / np.e), (1.0, 0.00135)])
def test_epsilon_decays_and_no_update_precedes_the_first_action(spec, progress, epsilon):
    agent = create_agent(
        build_tables(spec, {(0, 3, 0, 4): (2.0, 0)}), training=True, replicas=20_000
    )
    agent.adopt(build_tables(spec, {}), progress)
    actions = agent.act(build_percepts(3, replicas=20_000))
    assert (actions != 4).mean() == pytest.approx(epsilon * 8 / 9, rel=0.1, abs=0.001)
    assert not agent.report()["tries"].any()


def test_a_restored_learner_continues_exactly():
    world = create_grid(training=True, replicas=8, agents=3)
    population = create_tables(world.spec, QSettings())
    agents = create_agents(population, world)
    restored_agents = create_agents(population, world)
    rows = world.reset()
    for _ in range(30):
        rows = world.step(select_actions(agents, rows))
    for agent, restored_agent in zip(agents, restored_agents, strict=True):
        agent.adopt(population, 0.1)
        restored_agent.restore(agent.state())
    for _ in range(100):
        actions = select_actions(agents, rows)
        np.testing.assert_array_equal(select_actions(restored_agents, rows), actions)
        rows = world.step(actions)
    np.testing.assert_array_equal(restored_agents[0].report()["q"], agents[0].report()["q"])


def test_the_best_trusted_action_beats_untried_and_once_tried_ones(spec):
    entries = {(0, 3, 0, 1): (0.9, 1), (0, 3, 0, 2): (0.4, 2), (0, 3, 0, 3): (0.3, 5000)}
    assert create_agent(build_tables(spec, entries)).act(
        build_percepts(3, orientation=6)
    ).tolist() == [2]


@pytest.mark.parametrize(("visits", "action"), [(0, 5), (10, 5), (MIN_STATE_VISITS, 1)])
def test_a_little_known_state_takes_the_most_tried_action_of_its_pattern(spec, visits, action):
    entries = {(0, 3, 0, 1): (0.9, visits), (0, 1, 0, 4): (0.9, 4000), (0, 4, 0, 6): (-0.1, 9000)}
    entries |= {(0, distance, 0, 5): (0.1, 2500) for distance in (1, 2)}
    assert create_agent(build_tables(spec, entries)).act(build_percepts(3)).tolist() == [action]


def test_no_trusted_action_gives_a_counted_random_action(spec):
    agent = create_agent(build_tables(spec, {}), replicas=200)
    assert set(agent.act(build_percepts(3, replicas=200))) == set(range(ACTION_COUNT))
    assert agent.report()["random_actions"].sum() == 200


def test_far_distances_are_redrawn_from_three_to_six(spec):
    entries = {(0, distance, 0, distance): (0.5, MIN_STATE_VISITS) for distance in range(1, 8)}
    agent = create_agent(build_tables(spec, entries))
    assert {agent.act(build_percepts(distance))[0] for distance in range(70, 6, -1)} == {3, 4, 5, 6}


def test_a_stalled_walker_borrows_tables_until_it_makes_progress(spec):
    entries = {(0, 3, 0, STAY): (0.5, 9), (1, 3, 0, 0): (0.5, 9)}
    agent = create_agent(build_tables(spec, entries), replicas=50)
    action_sets = [
        set(agent.act(build_percepts(3, replicas=50))) for _ in range(STALL_TIMEOUT_TICKS + 1)
    ]
    assert action_sets == [{STAY}] * STALL_TIMEOUT_TICKS + [{STAY, 0}]
    assert set(agent.act(build_percepts(2, replicas=50))) == {STAY}


def test_the_literal_reading_keys_on_orientation_and_takes_a_plain_argmax(spec):
    entries = {
        (0, 3, PATTERN_COUNT, action): (0.5, 9) for action in range(ACTION_COUNT) if action != 7
    }
    agent = create_agent(build_tables(spec, entries, reading="literal"))
    assert agent.act(build_percepts(3, orientation=1)).tolist() == [7]
    assert agent.report()["random_actions"] == 0
    agent.act(build_percepts(3, orientation=2))
    assert agent.report()["random_actions"] == 1


@pytest.mark.parametrize(("alpha", "tries"), [(1.0, 1), (0.3, 2), (0.1, 7)])
def test_smaller_alpha_raises_trusted_tries(alpha, tries):
    assert QSettings(alpha=alpha).trusted_tries == tries


def test_no_trusted_entry_moves_into_an_occupied_cell(trained):
    q = trained.arrays["q"]
    tries = trained.arrays["tries"]
    trusted = (tries >= trained.traits["trusted_tries"]) & (q > 0)
    _, _, pattern, action = np.nonzero(trusted)
    assert not (pattern >> action & 1).any()
    assert trusted.any(axis=(1, 3)).mean() > 0.99


@pytest.mark.parametrize(
    ("plan", "agents"),
    [
        pytest.param(None, 20, id="room-20"),
        pytest.param(None, 200, id="room-200"),
        pytest.param(generate_maze(10, seed=1), 50, id="maze"),
        *(
            pytest.param(read_plan_text(name), 100, id=name)
            for name in ("offices", "pillars", "serpentine", "theatre")
        ),
    ],
)
def test_trained_tables_empty_a_plan_with_no_crash_or_random_action(trained, plan, agents):
    world = create_grid(plan, agents=agents, replicas=2)
    walkers = create_agents(trained, world)
    rows = run_episode(world, lambda rows: select_actions(walkers, rows))
    assert (rows.outcome == Outcome.ARRIVED).sum() == 2 * agents
    assert not (rows.outcome == Outcome.CRASHED).any()
    assert not any(agent.report()["random_actions"].any() for agent in walkers)
    assert world.warnings == ()


def test_every_table_crosses_a_long_corridor_in_near_minimal_time(trained):
    world = create_grid(
        "\n#\n".join(["E" + "." * 199 + "S"] * 20).replace("#", "#" * 201), agents=20
    )
    walkers = create_agents(trained, world)
    assert run_episode(world, lambda rows: select_actions(walkers, rows)).tick.max() < 220


def test_a_new_run_can_start_from_earlier_tables(spec):
    earlier = build_tables(spec, {(1, 3, 0, 0): (0.5, 9)})
    continued = initialize_from_tables(earlier, create_grid(agents=4).spec, QSettings(alpha=0.1))
    assert continued.arrays["tries"][:, 2, 0, 0].tolist() == [0, 9, 0, 9]
    assert continued.traits["settings"]["alpha"] == 0.1
    with pytest.raises(InputError, match=r"set q\.reading = 'recipe'"):
        initialize_from_tables(earlier, spec, QSettings(reading="literal"))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda arrays, traits: arrays.pop("tries"),
        lambda arrays, traits: arrays.update(q=arrays["q"][:, :3]),
        lambda arrays, traits: arrays.update(q=arrays["q"][:1]),
        lambda arrays, traits: arrays.update(q=arrays["q"] * np.nan),
        lambda arrays, traits: arrays.update(q=arrays["q"][:0], tries=arrays["tries"][:0]),
        lambda arrays, traits: traits.update(trusted_tries=2.5),
        lambda arrays, traits: traits.pop("settings"),
    ],
)
def test_damaged_tables_are_refused(spec, corrupt):
    valid = build_tables(spec, {})
    check_fits(valid, spec)
    arrays = dict(valid.arrays)
    traits = dict(valid.traits)
    corrupt(arrays, traits)
    with pytest.raises(InputError, match="damaged"):
        check_fits(replace(valid, arrays=arrays, traits=traits), spec)


def test_tables_are_refused_for_a_driving_world_or_too_many_learners(spec):
    with pytest.raises(InputError, match="need a grid world"):
        check_fits(build_tables(spec, {}), WorldSpec(2, np.zeros(91), np.ones(91), action_size=2))
    with pytest.raises(InputError, match="the limit is 100, not 101"):
        create_tables(replace(spec, seats=101), QSettings())
