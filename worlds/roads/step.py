"""The kernel that advances all replicas of a `roads` world by one step."""

from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.protocol import Outcome, Rows, Status
from jostle.worlds.roads.demand.departure_tables import DepartureSchedule
from jostle.worlds.roads.simulation.disturbance import disturb_car
from jostle.worlds.roads.simulation.driver import update_desired_headway
from jostle.worlds.roads.simulation.insertion import begin_episode, insert_due_cars
from jostle.worlds.roads.simulation.kinematics import advance_car, update_lane_position
from jostle.worlds.roads.simulation.lane_requests import clear_lane_requests, post_lane_request
from jostle.worlds.roads.simulation.lookahead import scan_path
from jostle.worlds.roads.simulation.occupancy import (
    clear_car_cell,
    clear_lane_lists,
    insert_into_occupancy,
)
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.parking import hold_parked_car, try_leave_parking
from jostle.worlds.roads.simulation.scheduled_stops import release_stop, serve_stop
from jostle.worlds.roads.simulation.signals import advance_lights
from jostle.worlds.roads.simulation.state import (
    ROAD_CAR,
    NetworkTables,
    Occupancy,
    ReplicaView,
    RoadState,
    create_occupancy,
)
from jostle.worlds.roads.simulation.swept_path import SweepScratch, create_sweep_scratch
from jostle.worlds.roads.simulation.vehicle_body import get_chord_pose
from jostle.worlds.roads.task.observation import OBSERVATION_BOUND
from jostle.worlds.roads.task.rewards import compute_reward
from jostle.worlds.roads.task.sensing import observe_car
from jostle.worlds.roads.task.termination import (
    TerminationRules,
    check_collision_and_stall,
    check_move,
)

_FAILURES = Outcome.CRASHED.value, Outcome.OUT_OF_ROAD.value


class StepContext(NamedTuple):
    """The arguments of `step_replicas` that carry no information from one step to the next."""

    tables: NetworkTables
    schedule: DepartureSchedule
    rules: TerminationRules
    occupancy: Occupancy  # scratch, shared by all replicas
    blank_car: Array  # one zeroed `ROAD_CAR`, which resets a seat
    sweep: SweepScratch


def create_step_context(
    tables: NetworkTables, schedule: DepartureSchedule, rules: TerminationRules, seat_count: int
) -> StepContext:
    """Allocate scratch arrays for replicas of `seat_count` seats, and group them with the rest."""
    occupancy = create_occupancy(tables.lanes, seat_count)
    sweep = create_sweep_scratch()
    return StepContext(tables, schedule, rules, occupancy, np.zeros(1, ROAD_CAR), sweep)


@jit_no_refcount
def step_replicas(
    context: StepContext,
    routes: Array,
    stops: Array,
    state: RoadState,
    actions: Floats,
    rows: Rows,
    observations: Array,
) -> tuple[int, int, int]:
    """Advance every unfinished replica by `STEP_S`, and write one row for each of its cars.

    Args:
        routes: The route table, of `ROUTE_ENTRY` records.
        stops: The `STOP` records of those routes.
        state: Updated in place.
        actions: Steering and throttle, shape [acting cars, 2], in the order of the previous rows.
        rows: Output, with capacity for every acting car and every possible insertion.
        observations: `rows.observation`, viewed as `OBSERVATION` records.

    Returns:
        The numbers of rows written, of cars that need an action, and of cars that need a new route.
    """
    row = action_count = reroute_count = 0
    tables = context.tables
    for replica_index in range(len(state.replicas)):
        replica = state.replicas[replica_index]
        if replica.over:
            continue
        seats = state.seats[replica_index]
        cars = state.cars[replica_index]
        arrays = (
            tables.lanes,
            tables.points,
            tables.zones,
            tables.class_limits,
            routes,
            stops,
            cars,
            state.lights[replica_index],
            state.signal_states[replica_index],
            state.detections[replica_index],
            state.parking_counts[replica_index],
        )
        view = ReplicaView(*(arrays + context.occupancy[1:]))

        if replica.started:
            _advance_clock(view, tables, replica)
        else:
            begin_episode(view, tables, context.schedule, replica)
        _move_cars(view, context, replica, seats, actions)
        previous_car_count = replica.car_count
        departure_counts = state.departure_counts[replica_index]
        if not _is_last_step(replica):
            sizes = context.occupancy.sizes[0]
            blank_car = context.blank_car[0]
            insert_due_cars(
                view, tables, context.schedule, replica, seats, departure_counts, sizes, blank_car
            )

        for car_index in range(replica.car_count):
            if cars[seats[car_index]].indicator:
                post_lane_request(view, seats[car_index])

        for car_index in range(replica.car_count):
            seat = seats[car_index]
            car = cars[seat]
            is_new = car_index >= previous_car_count
            rows.observation[row] = 0
            observe_car(view, tables.levels, seat, observations[row], context.sweep)
            _update_reward_and_outcome(view, context, replica, car, observations[row], is_new)
            _write_row(context.rules, replica, car, seat, is_new, rows, row)
            car.action_index = action_count
            action_count += car.outcome == Outcome.NONE.value
            reroute_count += car.needs_reroute
            row += 1

        clear_lane_lists(view, context.occupancy.sizes[0])
        _remove_finished_cars(view, replica, seats)
        _check_episode_end(context.schedule, replica, departure_counts)
    return row, action_count, reroute_count


@jit_inline
def _is_last_step(replica: Any) -> bool:
    """Return whether the episode has reached its time limit."""
    return bool(replica.tick >= replica.last_tick)


@jit_inline
def _move_cars(
    view: ReplicaView, context: StepContext, replica: Any, seats: Ints, actions: Floats
) -> None:
    """Apply each car's action, check the move, and index the car at its new position."""
    sizes = context.occupancy.sizes[0]
    is_any_leaving = False
    for car_index in range(replica.car_count):
        seat = seats[car_index]
        car = view.cars[seat]
        clear_lane_requests(car)
        update_desired_headway(car, context.schedule.headway_s, replica.tick)
        if car.is_parked:
            hold_parked_car(car)
        else:
            if context.rules.strict:
                disturb_car(car, replica.tick)
            advance_car(car, actions[car.action_index, 0], actions[car.action_index, 1])
            update_lane_position(view, car)
            check_move(view, context.tables, context.rules, replica, car)
        serve_stop(view, replica, car)
        scan_path(view, context.tables.signals, replica, seat, sizes.segment_count)
        sizes.segment_count = car.end_segment
        is_any_leaving |= car.is_parked and not car.dwell_s
        if car.outcome != Outcome.ARRIVED.value and not car.is_parked:
            insert_into_occupancy(view, sizes, seat)
    for car_index in range(replica.car_count if is_any_leaving else 0):
        if try_leave_parking(view, context.tables.levels, seats[car_index]):
            insert_into_occupancy(view, sizes, seats[car_index])


@jit_inline
def _update_reward_and_outcome(
    view: ReplicaView, context: StepContext, replica: Any, car: Any, observation: Any, is_new: bool
) -> None:
    """Set the reward and outcome that depend on the car's observation, and apply the time limit."""
    is_driving = not (is_new or car.is_parked)
    car.reward = compute_reward(view, car, observation) if is_driving else 0.0
    if car.outcome == Outcome.ARRIVED.value:  # it left the road before any overlap was found
        car.collisions = 0
    elif is_driving:
        check_collision_and_stall(view, context.rules, car, observation)
    if _is_last_step(replica) and car.outcome == Outcome.NONE.value:
        outcome = Outcome.INTERRUPTED if context.schedule.restarts else Outcome.TIMED_OUT
        car.outcome = outcome.value
    replica.failed |= context.rules.strict and car.outcome in _FAILURES


@jit_inline
def _check_episode_end(schedule: DepartureSchedule, replica: Any, departure_counts: Ints) -> None:
    """If the episode has ended, schedule a restart (training) or mark the replica as over."""
    is_empty = replica.car_count == 0
    if schedule.restarts:
        replica.started = not _is_last_step(replica)
    elif len(schedule.patches):
        replica.over = is_empty and replica.tick >= replica.last_departure_tick
    else:
        is_drained = is_empty and departure_counts.sum() == len(schedule.departures)
        replica.over = _is_last_step(replica) or is_drained


@jit_inline
def _advance_clock(view: ReplicaView, tables: NetworkTables, replica: Any) -> None:
    """Advance the replica's time and its signals by one step."""
    replica.tick += 1
    replica.now_s = replica.begin_s + replica.tick * STEP_S
    advance_lights(view, tables.signals, replica)


@jit_inline
def _write_row(
    rules: TerminationRules, replica: Any, car: Any, seat: int, is_new: bool, rows: Rows, row: int
) -> None:
    """Write the car's status, pose and reward to `rows`, and clip its observation."""
    status = Status.ENDED
    if car.outcome == Outcome.NONE.value:
        status = Status.NEW if is_new else Status.ACTING
    elif car.outcome in (Outcome.TIMED_OUT.value, Outcome.INTERRUPTED.value) or (
        car.outcome == Outcome.ARRIVED.value and rules.bootstraps
    ):
        status = Status.CUT_OFF
    rows.replica[row] = replica.id
    rows.seat[row] = seat
    rows.life[row] = car.life
    rows.tick[row] = replica.tick
    rows.status[row] = status.value
    rows.outcome[row] = car.outcome
    x, y, rows.heading[row] = get_chord_pose(car)
    rows.position[row, 0] = x + car.parking_offset_m * car.sin
    rows.position[row, 1] = y - car.parking_offset_m * car.cos
    rows.reward[row] = car.reward
    observation = rows.observation[row]
    for index in range(len(observation)):
        observation[index] = min(max(observation[index], -OBSERVATION_BOUND), OBSERVATION_BOUND)


@jit_inline
def _remove_finished_cars(view: ReplicaView, replica: Any, seats: Ints) -> None:
    """Free the seats of cars that have an outcome, and empty the spatial hash."""
    retained_count = 0
    for index in range(replica.car_count):
        car = view.cars[seats[index]]
        clear_car_cell(view, car)
        if car.outcome == Outcome.NONE.value:
            seats[retained_count], seats[index] = seats[index], seats[retained_count]
            retained_count += 1
        else:
            release_stop(view, car)
    replica.car_count = retained_count
