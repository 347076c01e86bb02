"""Tests of the rules and training aids of `traffic`. They do not need MetaDrive."""

import subprocess
import sys

import numpy as np
import pytest

from jostle.tools.benchmarks.metadrive import compute_lane_keeping_actions
from jostle.worlds.driving.constants import CAR_WIDTH_M, HORIZON_STEPS, WRECK_STEPS
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Outcome, Rows, Status, WorldSetup
from jostle.worlds.traffic.world import TrafficWorld

SPEED_COLUMN = 3  # in scenes without detectors


def open_traffic(scene="intersection", agents=None, replicas=1, training=False, seed=0, **options):
    return TrafficWorld(
        WorldSetup(f"traffic:{scene}", agents, seed, replicas, 0, training, options)
    )


def make_constant_driver(steering, throttle):
    return lambda observations: np.tile(np.float32([steering, throttle]), (len(observations), 1))


# A light brake, because a full brake rocks a car backwards, as in MetaDrive.
STANDING_DRIVER = make_constant_driver(0, -0.05)


def make_lane_keeper(scene="intersection"):
    return lambda observations: compute_lane_keeping_actions(scene, observations)


def run_rollout(world, driver, steps=3 * HORIZON_STEPS, rows=None):
    """Return the concatenated rows of up to `steps` steps, continuing from `rows` if given."""
    history = [world.reset() if rows is None else rows]
    while len(history) <= steps and not world.over:
        history.append(world.step(driver(history[-1].observation[history[-1].deciding])))
    return Rows.joined(history)


def is_same_rollout(first, second):
    return all(map(np.array_equal, first, second, strict=True))


def get_speeds(rows):
    return (rows.observation[:, SPEED_COLUMN] * 81 - 1) / 3.6


def test_full_throttle_gives_four_wheels_800_newtons_each():
    rows = run_rollout(open_traffic(agents=1), make_constant_driver(0, 1), steps=20)
    assert np.diff(get_speeds(rows))[5:] == pytest.approx(4 * 800 / 1100 * 0.1, rel=0.01)


def test_engine_force_stops_at_80_km_h():
    rows = run_rollout(open_traffic("tollgate", 1), make_constant_driver(0, 1), steps=200)
    step_distances = np.hypot(*np.diff(rows.position[rows.life == 0], axis=0).T)
    assert 22 < step_distances.max() / 0.1 < 22.6


def test_reward_is_the_metres_advanced_and_a_little_for_speed():
    rows = run_rollout(open_traffic(agents=1), make_constant_driver(0, 0.5), steps=15)
    advanced = np.hypot(*np.diff(rows.position, axis=0).T)
    speed_reward = 0.1 * get_speeds(rows)[1:] / (80 / 3.6)
    assert rows.reward[1:] == pytest.approx(advanced + speed_reward, abs=1e-4)


@pytest.mark.parametrize(("scene", "moves"), [("parking", True), ("intersection", False)])
def test_negative_throttle_reverses_only_in_the_car_park(scene, moves):
    rows = run_rollout(open_traffic(scene, agents=1), make_constant_driver(0, -0.5), steps=6)
    ahead = (rows.position[-1] - rows.position[0]) @ [
        np.cos(rows.heading[0]),
        np.sin(rows.heading[0]),
    ]
    assert ahead < -0.2 if moves else abs(ahead) < 0.02


def test_a_corner_clipped_between_two_steps_is_a_crash():
    world = open_traffic("tollgate", agents=2)
    world.reset()
    # Passing at 8 m/s with 5 cm of overlap, they are clear of each other when the step ends.
    pose = {
        "x": [95, 90.9],
        "y": [-7, -8.8],
        "cos": [1, -1],
        "sin": [0, 0],
        "forward_speed": [4, 4],
    }
    world.restore(world.state() | {f"bodies.{key}": np.array(pose[key]) for key in pose})
    rows = world.step(np.zeros((2, 2)))
    assert rows.outcome.tolist() == [Outcome.CRASHED] * 2


def test_infinite_actions_are_clipped_and_nan_is_zero():
    rows = run_rollout(open_traffic(), make_constant_driver(np.nan, np.inf), steps=10)
    assert is_same_rollout(rows, run_rollout(open_traffic(), make_constant_driver(0, 1), steps=10))


def test_the_wrong_number_of_actions_is_refused():
    world = open_traffic()
    world.reset()
    with pytest.raises(InputError, match=r"shape \(30, 2\), not \(29, 2\)"):
        world.step(np.zeros((29, 2)))


def test_a_wreck_keeps_its_seat_for_25_steps():
    rows = run_rollout(open_traffic(agents=1), make_constant_driver(1, 1), steps=100)
    ended = np.flatnonzero(rows.status == Status.ENDED)[0]
    assert (rows.outcome[ended], rows.reward[ended]) == (Outcome.OUT_OF_ROAD, -10)
    assert rows.tick[ended + 1] == rows.tick[ended] + WRECK_STEPS
    assert (rows.status[ended + 1], rows.life[ended + 1]) == (Status.NEW, 1)


def test_a_car_that_arrives_is_replaced_in_the_same_step():
    rows = run_rollout(open_traffic(agents=1), make_lane_keeper())
    arrived = np.flatnonzero((rows.outcome == Outcome.ARRIVED) & (rows.tick < HORIZON_STEPS))
    assert len(arrived) > 1
    assert (rows.reward[arrived] == 10).all()
    assert (rows.tick[arrived + 1] == rows.tick[arrived]).all()


def test_cars_appear_one_at_a_time_until_step_1000():
    rows = run_rollout(open_traffic(), make_lane_keeper())
    respawns = rows.tick[(rows.status == Status.NEW) & (rows.tick > 0)]
    assert len(set(respawns)) == len(respawns) > 30
    assert respawns.max() < HORIZON_STEPS < rows.tick.max()


def test_evaluation_has_no_aids_so_standing_cars_time_out():
    world = open_traffic(stall_steps=5, least_agent_share=0.1, heading_noise_rad=0.05)
    rows = run_rollout(world, STANDING_DRIVER)
    last = rows.select(~rows.deciding)
    assert last.outcome.tolist() == [Outcome.TIMED_OUT] * 30
    assert set(last.tick) == {HORIZON_STEPS}
    assert set(last.status) == {Status.CUT_OFF}
    assert np.cos(last.heading - rows.heading[:30]) == pytest.approx(1, abs=1e-6)


def test_training_without_aids_plays_an_evaluations_episode():
    unaided = open_traffic(training=True, aids=False, stall_steps=3)
    assert is_same_rollout(
        run_rollout(unaided, make_lane_keeper(), 300),
        run_rollout(open_traffic(), make_lane_keeper(), 300),
    )


def test_training_ends_a_stalled_car():
    rows = run_rollout(
        open_traffic(agents=1, training=True, stall_steps=7), STANDING_DRIVER, steps=7
    )
    assert rows.outcome.tolist() == [Outcome.NONE] * 7 + [Outcome.STALLED]
    assert rows.status[-1] == Status.ENDED


def test_training_restarts_replicas_at_staggered_steps():
    world = open_traffic(replicas=20, training=True, episode_steps=40)
    rows = run_rollout(world, STANDING_DRIVER, steps=100)
    interrupted = rows.select(rows.outcome == Outcome.INTERRUPTED)
    assert set(interrupted.status) == {Status.CUT_OFF}
    lengths = [
        sorted(set(interrupted.tick[interrupted.replica == replica])) for replica in range(20)
    ]
    assert all(
        replica_lengths[-1] == 40 and len(replica_lengths) <= 2 for replica_lengths in lengths
    )
    assert len({replica_lengths[0] for replica_lengths in lengths}) > 10


def test_training_agent_counts_are_skewed_to_the_maximum_and_reach_the_minimum():
    agent_counts = np.bincount(
        open_traffic(replicas=400, training=True, least_agent_share=0.5).reset().replica
    )
    assert (agent_counts.min(), agent_counts.max()) == (15, 30)
    assert np.median(agent_counts) >= 29


def test_the_collision_margin_ends_a_car_that_much_sooner():
    def measure_clearance(margin):
        noiseless_options = {"heading_noise_rad": 0, "yaw_rate_noise_rad_s": 0, "stall_steps": 0}
        world = open_traffic(
            agents=1, training=True, collision_margin_m=margin, **noiseless_options
        )
        rows = run_rollout(world, make_constant_driver(0.01, 0.1), steps=400)
        left_edge_m = rows.observation[rows.outcome == Outcome.OUT_OF_ROAD][0, 0] * 18
        return left_edge_m - CAR_WIDTH_M / 2

    assert measure_clearance(0.3) - measure_clearance(0) == pytest.approx(0.3, abs=0.03)


def run_straight_crossings(**options):
    """Return the rows of single cars that follow a straight route from an inner lane."""
    noiseless_options = {
        "heading_noise_rad": 0,
        "yaw_rate_noise_rad_s": 0,
        "staggered_starts": False,
    }
    world = open_traffic(agents=1, replicas=60, training=True, **noiseless_options, **options)
    rows = run_rollout(world, make_constant_driver(0, 0.5), steps=200)
    initial_rows = rows.select(rows.tick == 0)
    inner = initial_rows.observation[:, 0] * 18 < 3.5
    straight = initial_rows.observation[:, 17] == 0.5
    return rows.select(
        np.isin(rows.replica, initial_rows.replica[inner & straight]) & (rows.life == 0)
    )


def test_guidance_ends_a_car_that_crosses_the_middle_of_the_intersection():
    unguided = run_straight_crossings(guidance=False)
    guided = run_straight_crossings()
    assert set(unguided.outcome[~unguided.deciding]) == {Outcome.ARRIVED}
    assert set(guided.outcome[~guided.deciding]) == {Outcome.OUT_OF_ROAD}
    centre = 75.25, 5.25
    assert (np.hypot(*(guided.position[~guided.deciding] - centre).T) < 8).all()


def test_the_turning_reward_penalizes_leaving_the_virtual_roundabout():
    unshaped = run_straight_crossings(turning_reward=0)
    shaped = run_straight_crossings(turning_reward=10)
    assert (shaped.reward <= unshaped.reward).all()
    assert (unshaped.reward - shaped.reward).sum() / len(set(shaped.replica)) > 5


@pytest.mark.parametrize("scene", ["parking", "tollgate"])
def test_guidance_penalizes_turning_away_from_the_target_direction(scene):
    def run_turn(turning_reward):
        noiseless_options = {
            "heading_noise_rad": 0,
            "yaw_rate_noise_rad_s": 0,
            "staggered_starts": False,
        }
        world = open_traffic(scene, 1, 9, True, turning_reward=turning_reward, **noiseless_options)
        return run_rollout(world, make_constant_driver(1, 1), steps=6)

    unshaped = run_turn(0)
    shaped = run_turn(10)
    assert np.array_equal(shaped.position, unshaped.position)
    assert shaped.reward.sum() < unshaped.reward.sum() - 0.3


def test_a_car_past_its_first_road_stalls_three_times_as_soon():
    def count_standing_steps(driving_steps):
        options = {"stall_steps": 60, "staggered_starts": False, "map_seeds": [0]}
        world = open_traffic("pgmap", 1, training=True, **options)
        driven = run_rollout(world, make_lane_keeper(), driving_steps)
        rows = run_rollout(
            world, make_constant_driver(0, -0.4), 200, driven.select(driven.tick == driving_steps)
        )
        assert rows.outcome[rows.life == 0][-1] == Outcome.STALLED
        return (get_speeds(rows)[rows.life == 0] < 1).sum()

    assert (count_standing_steps(8), count_standing_steps(120)) == (60, 20)


def test_heading_noise_has_the_configured_standard_deviation():
    world = open_traffic(replicas=30, training=True, heading_noise_rad=0.02, staggered_starts=False)
    before, after = run_rollout(world, make_constant_driver(0, 0), steps=1).heading.reshape(2, -1)
    assert np.sin(after - before).std() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("scene", [*SCENES, "intersection+parking+pgmap"])
def test_a_replica_is_the_same_in_any_batch_and_after_a_restore(scene):
    driver = make_lane_keeper(scene.split("+")[0])
    options = {"episode_steps": 90}
    world = open_traffic(scene, replicas=5, training=True, seed=3, **options)
    batch_rows = run_rollout(world, driver, steps=150)
    single_world = TrafficWorld(WorldSetup(f"traffic:{scene}", None, 3, 1, 4, True, options))
    assert is_same_rollout(
        batch_rows.select(batch_rows.replica == 4), run_rollout(single_world, driver, steps=150)
    )

    rows = world.step(np.zeros((len(world.state()["driving_indices"]), 2)))
    state = world.state()
    restored_world = TrafficWorld(world.setup)
    continued_rows = run_rollout(world, driver, 100, rows)
    restored_world.restore(state)
    assert is_same_rollout(continued_rows, run_rollout(restored_world, driver, 100, rows))


def test_a_state_with_another_replica_count_is_rejected():
    world = open_traffic(replicas=2)
    world.reset()
    with pytest.raises(InputError, match=r"has shape \(2,\); expected \(3,\)"):
        open_traffic(replicas=3).restore(world.state())


def test_mixed_scenes_keep_their_agent_counts_and_rules():
    world = open_traffic("roundabout+parking", replicas=4, stock_parking_respawn=False)
    rows = run_rollout(world, make_constant_driver(0, -0.6), steps=4)
    assert (world.spec.seats, world.repairs) == (40, ("parking respawn repaired",))
    assert np.bincount(rows.replica[rows.tick == 0]).tolist() == [40, 10, 40, 10]
    assert set(rows.replica[get_speeds(rows) > 0.5]) == {1, 3}


@pytest.mark.parametrize("training", [False, True])
def test_the_order_of_mixed_scenes_makes_no_difference(training):
    first, second = (
        open_traffic(scenes, 10, 3, training)
        for scenes in ("intersection+parking+pgmap", "parking+pgmap+intersection")
    )
    np.testing.assert_equal(vars(first.spec), vars(second.spec))
    assert (first.recipe({}), first.repairs) == (second.recipe({}), second.repairs)
    assert is_same_rollout(
        run_rollout(first, make_lane_keeper(), 30), run_rollout(second, make_lane_keeper(), 30)
    )


def test_a_mixture_has_each_scenes_inputs_scaling_and_recipe():
    world = open_traffic("intersection+parking", training=True)
    assert world.spec.features["reversing_throttle_index"] == 6
    # Speeds of 0.3 ± 0.2 and of 0.05 ± 0.07, pooled.
    assert world.spec.observation_centre[SPEED_COLUMN] == pytest.approx(0.175)
    assert world.spec.observation_spread[SPEED_COLUMN] == pytest.approx(0.1951, abs=1e-4)
    recipe = world.recipe({})
    assert (recipe["penalties"]["crashed"], recipe["penalties"]["stalled"]) == (37.5, 85)
    assert recipe["policy"]["negative_scale"] == [1, 0.7]
    assert open_traffic("parking+pgmap").recipe({})["world"] == {"training_maps": 64}


@pytest.mark.parametrize(("agents", "agent_counts"), [(8, [8, 8]), (30, [30, 10]), (35, [35, 10])])
def test_a_mixtures_agent_count_applies_to_its_largest_scene(agents, agent_counts):
    rows = open_traffic("parking+intersection", agents, replicas=2).reset()
    assert np.bincount(rows.replica).tolist() == agent_counts


def test_mixed_scenes_keep_their_own_stall_limits():
    world = open_traffic("intersection+roundabout", 1, 8, training=True, staggered_starts=False)
    limits = {SCENES[scene].usual["stall_steps"] for scene in ("intersection", "roundabout")}
    rows = run_rollout(world, STANDING_DRIVER, steps=max(limits))
    assert set(rows.tick[(rows.outcome == Outcome.STALLED) & (rows.life == 0)]) == limits


def run_toll_crossings(speed_m_s):
    """Return the rows of each single car that entered the toll zone at `speed_m_s`."""

    def compute_actions(observations):
        speed = (observations[:, 73] * 81 - 1) / 3.6
        return np.stack([0 * speed, np.clip(speed_m_s - speed, -0.2, 1)], axis=1)

    rows = run_rollout(open_traffic("tollgate", 1, 12), compute_actions, steps=800)
    first_lives = [
        rows.select((rows.replica == replica) & (rows.life == 0)) for replica in range(12)
    ]
    return [life for life in first_lives if life.observation[:, 154].any()]


def test_leaving_the_toll_early_terminates_a_car_without_a_penalty():
    crossings = run_toll_crossings(6.0)
    assert len(crossings) > 2
    for life in crossings:
        in_zone = life.observation[:, 154] == 1
        assert in_zone[-4:].tolist() == [True, True, False, False]
        assert life.reward[in_zone][1:] == pytest.approx(-0.5 * 6 / (80 / 3.6), rel=0.05)
        assert life.outcome[-1] == Outcome.OUT_OF_ROAD
        assert life.reward[-1] > 0


def test_three_seconds_in_the_toll_zone_are_enough():
    crossings = run_toll_crossings(3.0)
    assert len(crossings) > 2
    for life in crossings:
        assert life.outcome[-1] == Outcome.ARRIVED
        assert life.observation[:, 155].sum() == life.observation[:, 154].sum() - 30 > 0


def test_no_two_cars_head_for_one_parking_space():
    world = open_traffic("parking", replicas=8)
    driver = make_lane_keeper("parking")
    rows = world.reset()
    max_reserved_count = 0
    for _ in range(400):
        rows = world.step(driver(rows.observation[rows.deciding]))
        state = world.state()
        cars = state["driving_indices"][state["cars.parking_space"][state["driving_indices"]] > 0]
        reserved = list(
            zip(state["cars.replica_index"][cars], state["cars.parking_space"][cars], strict=True)
        )
        assert len(set(reserved)) == len(reserved)
        max_reserved_count = max(max_reserved_count, len(reserved))
    assert max_reserved_count > 24


@pytest.mark.parametrize(("stock", "position_count"), [(True, 1), (False, 11)])
def test_only_the_stock_parking_respawn_piles_cars_on_one_spot(stock, position_count):
    rows = run_rollout(
        open_traffic("parking", 6, 4, stock_parking_respawn=stock),
        make_constant_driver(1, 1),
        steps=400,
    )
    respawned = rows.position[(rows.status == Status.NEW) & (rows.tick > 0)]
    assert len(np.unique(respawned, axis=0)) == position_count


@pytest.mark.parametrize(
    ("scene", "options", "message"),
    [
        ("intersection+rondabout", {}, "did you mean 'roundabout'"),
        ("intersection+", {}, "unknown scene ''"),
        ("intersection+tollgate", {}, "observe different things"),
        ("intersection+roundabout", {"blocks": 2}, "a setting of pgmap"),
        ("intersection", {"colision_margin_m": 0.1}, "did you mean 'collision_margin_m'"),
        ("intersection", {"least_agent_share": 0}, "least_agent_share = 0"),
        ("intersection", {"agents": 49}, "room for 1 to 48 agents"),
    ],
)
def test_invalid_input_is_named_in_the_error(scene, options, message):
    with pytest.raises(InputError, match=message):
        open_traffic(scene, **options)


def test_shipped_scenes_load_neither_metadrive_nor_torch():
    script = (
        "import sys; from jostle.worlds.protocol import WorldSetup;"
        "from jostle.worlds.traffic.world import TrafficWorld;"
        "TrafficWorld(WorldSetup('traffic:pgmap', seed=77, training=True)).reset();"
        "print({'metadrive', 'panda3d', 'torch', 'trio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
