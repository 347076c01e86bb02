"""Decide when a car arrives, fails or needs a new route, and accumulate its trip statistics.

No rule overrides a car's action.
"""

from typing import Any, NamedTuple

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.protocol import Outcome
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.roads.simulation.collision import is_on_road
from jostle.worlds.roads.simulation.kinematics import get_route_entry
from jostle.worlds.roads.simulation.lookahead import (
    LINE_TOLERANCE_M,
    get_distance_to_lane_end,
    update_lane_shift,
)
from jostle.worlds.roads.simulation.parameters import FAR_M, STEP_S
from jostle.worlds.roads.simulation.scheduled_stops import get_next_stop, must_halt
from jostle.worlds.roads.simulation.signals import get_signal_state
from jostle.worlds.roads.simulation.state import NetworkTables, ReplicaView
from jostle.worlds.roads.simulation.vehicle_body import get_guide_m
from jostle.worlds.roads.task.observation import NEAREST, encode_distance
from jostle.worlds.roads.task.right_of_way import AT_LINE_M, MAX_YIELD_S

_MAX_STRAY_M = 2.0  # of the car's centre beyond its lane's border
_JUNCTION_TOLERANCE_M = 1.0  # added to it on a link
_OVERRUN_M = 8.0  # of the car's centre beyond the end of a dead-end lane
_IDLE_TIMEOUT_S = 8.0  # standstill with a free path ahead, under strict rules
_REROUTE_TIMEOUT_S = 8.0  # standstill in the wrong lane before the car is rerouted
_YIELD_RESET_M_S = 3.0  # the priority gained by waiting expires above this speed
_PAST_SIGN_M = 0.8  # overrun of a stop sign or scheduled stop, under strict rules
_MAX_DEADLOCK_LENGTH = 200  # cars in a cycle of blockers
_PLANNED_ACCELERATION_M_S2 = 2.0  # away from a stop, which loses no time
_MOVING_M_S = 0.5
_OFF_CENTRE_M = 0.7
_SWERVING_M_S2 = 4.0


class TerminationRules(NamedTuple):
    """The settings that decide when a car's episode ends."""

    strict: bool  # training aids: disturb cars, and terminate on passing a stop line or on idling
    bootstraps: bool  # truncate on arrival, since a real trip would continue
    reroutes: bool  # give a new route to a car that missed its lane
    stuck_s: float  # standstill after which the head of a queue is removed
    deadlock_s: float  # standstill after which one car of a deadlock is removed


@jit_inline
def check_move(
    view: ReplicaView, tables: NetworkTables, rules: TerminationRules, replica: Any, car: Any
) -> None:
    """Update a car's trip statistics, and detect arrival, red-light runs and leaving the road.

    Call it after the car has moved and before any car is observed. It may set `car.outcome`.
    """
    lane = view.lanes[car.lane]
    route_entry = get_route_entry(view, car.lane, car.leg)
    on_link = lane.edge == NONE
    car.ran_red = car.left_drivable_area = False
    update_lane_shift(view, car)
    _update_comfort_metrics(car)
    _update_time_loss(car)

    if car.signal_link != NONE and car.signal_m - car.advanced_m < -LINE_TOLERANCE_M:
        _record_signal_crossing(view, replica, car)
    if rules.strict and (car.ran_red or car.sign_m - car.advanced_m < -_PAST_SIGN_M):
        car.outcome = Outcome.OUT_OF_ROAD.value
        return

    front_m = car.along_m + car.half_length - (lane.length_m if on_link else 0.0)
    stop_index = get_next_stop(view, car)
    stop_due = stop_index != NONE and must_halt(view.stops[stop_index], replica.now_s)
    if front_m >= route_entry.arrival_m - 0.1 and not (
        stop_due and front_m < route_entry.arrival_m + 0.4
    ):
        car.outcome = Outcome.ARRIVED.value
        car.missed_stop_count += stop_due and not car.dwell_s
        return
    # The rear of a newly inserted car may still be outside the network.
    entered = car.driven_m >= car.half_length + car.rear_m
    car.off_road = not is_on_road(view, tables.drivable_area, car) and entered
    car.left_drivable_area = car.off_road and not car.was_off_road
    car.was_off_road |= car.off_road
    stray_m = abs(car.offset_m) - lane.half_width - _JUNCTION_TOLERANCE_M * on_link
    stray_m -= get_guide_m(car) / 2  # a long vehicle's centre cuts corners
    lost = stray_m > _MAX_STRAY_M
    lost |= car.along_m > lane.length_m + _OVERRUN_M
    if lost:
        car.outcome = Outcome.OUT_OF_ROAD.value


@jit_inline
def _update_time_loss(car: Any) -> None:
    """Accumulate time loss. As in SUMO, a planned stop loses none, nor does slowing for it."""
    speed = car.desired_speed
    if car.planned_speed:
        speed = min(speed, car.planned_speed)
        car.planned_speed += STEP_S * min(car.max_acceleration, _PLANNED_ACCELERATION_M_S2)
        car.planned_speed *= car.planned_speed < car.desired_speed
    loss_s = 0.0 if car.dwell_s else STEP_S * max(1 - car.speed / speed, 0.0)
    car.time_loss_s += loss_s
    car.approach_loss_s = 0.0 if car.signal_link == NONE else car.approach_loss_s + loss_s


@jit_inline
def _record_signal_crossing(view: ReplicaView, replica: Any, car: Any) -> None:
    """Count the crossing of a signal's stop line, and a red-light run if the signal is red.

    A car that stands across two adjacent lines sees them alternately, but passes each only once.
    """
    link = view.lanes[car.signal_link]
    line_m = car.driven_m + car.signal_m - car.advanced_m
    car.passed_link = car.signal_link
    car.approach_loss_s = 0.0
    if line_m > car.passed_m + LINE_TOLERANCE_M:
        car.ran_red = get_signal_state(view, replica, link) == SignalState.RED.value
        car.passed_m = line_m
        car.signals_passed += 1
        car.red_runs += car.ran_red


@jit_inline
def _update_comfort_metrics(car: Any) -> None:
    """Accumulate jerk, swerving time and off-centre time. Lane changes are not off centre."""
    moving_s = STEP_S * (car.speed > _MOVING_M_S)
    car.moving_s += moving_s
    car.jerk_squared_sum += moving_s * car.jerk**2
    car.swerving_s += moving_s * (car.speed**2 * abs(car.curvature) > _SWERVING_M_S2)
    if car.lane_change_side:
        car.off_centre_s = car.off_centre_s - max(car.off_centre_spell_s, 0.0)
        car.off_centre_spell_s = -1.0
    elif abs(car.offset_m) <= _OFF_CENTRE_M:
        car.off_centre_spell_s = 0.0
    elif car.off_centre_spell_s >= 0:
        car.off_centre_spell_s += moving_s
        car.off_centre_s += moving_s


@jit_inline
def _is_deadlocked(view: ReplicaView, car: Any, min_standstill_s: float) -> bool:
    """Return whether `car` is in a cycle of stationary cars, each blocked by the next.

    Cars cannot reverse, so such a cycle never resolves.
    """
    other = car
    for _ in range(_MAX_DEADLOCK_LENGTH):
        if (
            other.blocker_seat == NONE
            or other.standstill_s < min_standstill_s
            or other.outcome != Outcome.NONE.value
        ):
            break
        other = view.cars[other.blocker_seat]
        if other.life == car.life:
            return True
    return False


@jit_inline
def _update_yield_time(car: Any, observation: Any) -> None:
    """Accumulate the time for which the car has yielded at its line."""
    line = min(
        observation.wait_line[NEAREST], observation.junction if observation.exit_space < 0 else 1
    )
    is_yielding = line < encode_distance(AT_LINE_M) or car.yielded_s > MAX_YIELD_S
    car.yielded_s += STEP_S * (is_yielding and car.speed < _MOVING_M_S)
    if car.speed > _YIELD_RESET_M_S or car.stop_m < AT_LINE_M:
        car.yielded_s = 0


@jit_inline
def check_collision_and_stall(
    view: ReplicaView, rules: TerminationRules, car: Any, observation: Any
) -> None:
    """Set `car.outcome` if the car has collided or is stuck, and flag it if it needs rerouting.

    Call it after `observe_car` has filled `observation`.
    """
    near = encode_distance(8.0)
    queueing = observation.leader_gap < near
    lane_end_m = (
        get_distance_to_lane_end(view, car, car.lane, car.along_m)
        if car.dead_end != NONE
        else FAR_M
    )
    waiting = min(observation.stop_line, observation.wait_line[NEAREST]) < near
    waiting |= observation.exit_space < 0.2 or lane_end_m < 25
    is_idle = car.speed < 0.5 and not (queueing or waiting or car.dwell_s)
    car.idle_s = car.idle_s + STEP_S if is_idle else 0.0
    _update_yield_time(car, observation)
    if rules.reroutes and car.dead_end != car.rerouted_dead_end and not car.dwell_s:
        timed_out = (
            car.standstill_s > _REROUTE_TIMEOUT_S
            and lane_end_m < 25 * max(abs(car.shift), 1)
            and not queueing
        )
        car.needs_reroute = timed_out or lane_end_m < 2 + car.speed

    # The head of a queue is removed first, which may free the rest.
    is_queue_head = car.standstill_s and (
        observation.stop_line < observation.leader_gap or not queueing
    )
    car.queue_head_s = car.queue_head_s + STEP_S if is_queue_head else 0.0
    stuck_s = rules.stuck_s * (1 if car.queue_head_s > _IDLE_TIMEOUT_S else 3)
    stuck = car.standstill_s > stuck_s and not car.dwell_s
    if (
        car.standstill_s > rules.deadlock_s
        and not car.dwell_s
        and (observation.obstacle < near or not queueing)
    ):
        stuck |= _is_deadlocked(view, car, rules.deadlock_s)
    if car.collided:
        car.outcome = Outcome.CRASHED.value
    elif car.outcome == Outcome.NONE.value and (
        stuck or car.is_surplus or (rules.strict and car.idle_s > _IDLE_TIMEOUT_S)
    ):
        car.outcome = Outcome.STALLED.value
