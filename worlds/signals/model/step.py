"""The kernels that start and step the replicas of the lane model."""

from typing import Any, NamedTuple

from numpy import float32 as f32

from jostle.worlds.arrays import Array, Ints
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.common.numba_struct import StructRef
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.signals.control.sensing import (
    add_time_loss,
    clear_readings,
    observe_signals,
    sense_vehicle,
)
from jostle.worlds.signals.control.tables import DECISION_S, ControlState, ControlTables
from jostle.worlds.signals.control.timing import apply_actions, get_shown_states, start_lights
from jostle.worlds.signals.model.car_following import (
    DECELERATION_M_S2,
    HALTING_SPEED_M_S,
    compute_stop_speed,
    get_desired_speed,
)
from jostle.worlds.signals.model.insertion import queue_due_trips, start_origin, update_origin
from jostle.worlds.signals.model.lane_changes import change_lane
from jostle.worlds.signals.model.lane_lists import add_to_lane, remove_from_lane
from jostle.worlds.signals.model.speed_planning import compute_free_speed, plan_speed
from jostle.worlds.signals.model.tables import UNLIMITED, Traffic, TrafficState, TrafficTables
from jostle.worlds.streams import uniform

_STOP_TOLERANCE_M = 1.0  # a vehicle that stands this close to its scheduled stop has reached it
_ARRIVAL_DISTANCE_M = 1000.0  # added to the odometer, so that no lane still counts the rear


class LaneModel(NamedTuple):
    """The tables and the state of all replicas of one network."""

    tables: TrafficTables
    state: TrafficState
    control_tables: ControlTables
    control_state: ControlState
    actions: Ints  # input, of shape [replicas, signals]
    ends_when_empty: bool  # an episode ends early once all of its trips have arrived


@jit_kernel
def start_episode(model_ref: StructRef[LaneModel], replica: int) -> None:
    """Empty the network of one replica and observe it. Its `EPISODE` record must be filled in."""
    model = model_ref.content
    episode = model.state.episodes[replica]
    episode.free_slot = NONE
    for index in range(len(model.tables.lanes)):
        state = model.state.lane_states[replica, index]
        state.first_vehicle = state.last_vehicle = state.exit_vehicle = NONE
        state.reservations = state.previous_reservations = 0
        state.signal_state = model.tables.lanes[index].default_state
    for index in range(model.state.origins.shape[1]):
        start_origin(model.tables, episode, model.state.origins[replica, index], index)
    start_lights(model.control_tables, model.control_state, replica, episode.begin_s)
    clear_readings(model.control_state, replica)
    observe_signals(model.control_tables, model.control_state, replica, 0, episode.begin_s)


@jit_kernel
def step_replicas(model_ref: StructRef[LaneModel]) -> None:
    """Apply the actions, advance each unfinished replica by `DECISION_S`, and observe it."""
    _step_replicas(model_ref.content)


@jit_inline
def _step_replicas(model: LaneModel) -> None:
    tables = model.tables
    control_tables = model.control_tables
    control_state = model.control_state
    for replica in range(len(model.state.episodes)):
        episode = model.state.episodes[replica]
        if episode.is_over:
            continue
        vehicles = model.state.vehicles[replica]
        origins = model.state.origins[replica]
        lane_states = model.state.lane_states[replica]
        traffic = Traffic(tables.lanes, tables.foes, tables.routes, vehicles, lane_states)
        apply_actions(control_tables, control_state, replica, model.actions[replica], episode.now_s)
        for _ in range(min(DECISION_S, episode.duration_s - episode.now_s)):
            _show_lights(control_tables, control_state.lights[replica], lane_states, episode.now_s)
            _plan_speeds(tables, traffic, episode)
            _move_vehicles(tables, traffic, episode)
            for index in range(len(origins)):
                update_origin(tables, traffic, episode, origins[index], index)
            episode.now_s += 1
        _sense_traffic(model, traffic, replica)
        clock_s = episode.begin_s + episode.now_s
        observe_signals(control_tables, control_state, replica, int(episode.now_s), clock_s)
        if episode.now_s >= episode.duration_s:
            for index in range(len(origins)):
                queue_due_trips(tables, episode, origins[index], index, episode.now_s - 1e-3)
        is_empty = episode.completed_count == len(tables.trips)
        episode.is_over = episode.now_s >= episode.duration_s or (
            is_empty and model.ends_when_empty
        )


@jit_inline
def _show_lights(tables: ControlTables, lights: Array, lane_states: Array, now_s: int) -> None:
    """Copy the state of each signal that may have changed to its links."""
    for seat in range(len(lights)):
        light = lights[seat]
        if now_s == light.green_start_s or now_s == light.green_start_s - tables.yellow_s:
            signal = tables.signals[seat]
            first_state = get_shown_states(signal, light, now_s)
            for link in range(signal.first_link, signal.end_link):
                lane_states[tables.links[link].lane].signal_state = tables.states[
                    first_state + link
                ]


@jit_inline
def _plan_speeds(tables: TrafficTables, traffic: Traffic, episode: Any) -> None:
    """Set each vehicle's `next_speed` from the present positions, with Krauss's random slowing."""
    for slot in range(episode.slot_count):
        vehicle = traffic.vehicles[slot]
        if vehicle.lane == NONE:
            continue
        speed = min(compute_free_speed(traffic, vehicle), vehicle.speed_cap)
        vehicle.speed_cap = UNLIMITED
        if vehicle.next_stop != NONE:
            speed = min(speed, _serve_stop(tables, traffic, episode, vehicle))
        speed = plan_speed(traffic, slot, speed, episode.now_s)
        if speed > 0:
            episode.draw_count += 1
            draw = f32(uniform(episode.rng_key, episode.draw_count))
            slowed_speed = speed - draw * vehicle.imperfection * min(speed, vehicle.acceleration)
            speed = max(slowed_speed, min(speed, vehicle.speed - DECELERATION_M_S2))
        vehicle.next_speed = speed


@jit_inline
def _serve_stop(tables: TrafficTables, traffic: Traffic, episode: Any, vehicle: Any) -> Any:
    """Return the speed that a vehicle's next scheduled stop allows, and count its dwell time."""
    stop = tables.stops[vehicle.next_stop]
    if traffic.lanes[vehicle.lane].edge != stop.edge:
        return f32(UNLIMITED)
    distance_m = stop.position_m - vehicle.position_m
    if distance_m > _STOP_TOLERANCE_M:
        return compute_stop_speed(distance_m - f32(0.1))
    if vehicle.dwell_s < stop.duration_s or episode.begin_s + episode.now_s < stop.until_s:
        vehicle.dwell_s += 1
        return f32(0)
    vehicle.dwell_s = 0
    vehicle.next_stop += 1
    if vehicle.next_stop == tables.trips[vehicle.trip].end_stop:
        vehicle.next_stop = NONE
    return f32(UNLIMITED)


@jit_inline
def _get_loss_rate(traffic: Traffic, vehicle: Any) -> Any:
    """Return the seconds that `vehicle` loses in each second. A scheduled stop loses none."""
    desired_speed = get_desired_speed(vehicle, traffic.lanes[vehicle.lane])
    return max(f32(1) - vehicle.speed / desired_speed, f32(0)) * (vehicle.dwell_s == 0)


@jit_inline
def _move_vehicles(tables: TrafficTables, traffic: Traffic, episode: Any) -> None:
    """Advance every vehicle, and then move it to its next lane, or to an adjacent one."""
    for slot in range(episode.slot_count):
        vehicle = traffic.vehicles[slot]
        if vehicle.lane == NONE:
            continue
        vehicle.speed = vehicle.next_speed
        if vehicle.position_m <= traffic.lanes[vehicle.lane].yield_line_m:
            vehicle.commit_s = episode.now_s
        vehicle.position_m += vehicle.speed
        vehicle.odometer_m += vehicle.speed
        episode.delay_s += _get_loss_rate(traffic, vehicle)
        if vehicle.speed < HALTING_SPEED_M_S and not vehicle.dwell_s:
            vehicle.standing_s += 1
            vehicle.waiting_s += 1
            episode.max_wait_s = max(episode.max_wait_s, vehicle.waiting_s)
        else:
            vehicle.standing_s = 0
    for slot in range(episode.slot_count):
        vehicle = traffic.vehicles[slot]
        if vehicle.lane == NONE:
            continue
        _follow_route(traffic, episode, slot)
        if vehicle.lane != NONE and traffic.lanes[vehicle.lane].edge_lane_count > 1:
            change_lane(traffic, slot, tables.trips[vehicle.trip].vehicle_class_mask, episode.now_s)


@jit_inline
def _follow_route(traffic: Traffic, episode: Any, slot: int) -> None:
    """Move a vehicle past the ends of lanes that it has crossed, and remove it if it arrives."""
    vehicle = traffic.vehicles[slot]
    while True:
        lane = traffic.lanes[vehicle.lane]
        route = traffic.routes[vehicle.row]
        is_link = lane.edge == NONE
        if not is_link and vehicle.position_m >= route.arrival_m:
            remove_from_lane(traffic, slot)
            vehicle.lane = NONE
            vehicle.odometer_m += _ARRIVAL_DISTANCE_M
            vehicle.follower = episode.free_slot
            episode.free_slot = slot
            episode.completed_count += 1
            return
        if vehicle.position_m <= lane.length_m:
            return
        if not is_link and route.link == NONE:
            vehicle.position_m = lane.length_m
            return
        remove_from_lane(traffic, slot)
        vehicle.position_m -= lane.length_m
        vehicle.commit_s = episode.now_s
        state = traffic.lane_states[vehicle.lane]
        state.exit_vehicle = slot
        state.exit_odometer_m = vehicle.odometer_m - vehicle.position_m
        if not is_link:
            vehicle.row = route.next_row
        add_to_lane(traffic, slot, lane.successor if is_link else route.link)


@jit_inline
def _sense_traffic(model: LaneModel, traffic: Traffic, replica: int) -> None:
    """Fill the detectors' readings and the signals' time losses."""
    tables = model.control_tables
    state = model.control_state
    clear_readings(state, replica)
    for slot in range(model.state.episodes[replica].slot_count):
        vehicle = traffic.vehicles[slot]
        if vehicle.lane != NONE:
            sense_vehicle(tables, state, vehicle.lane, vehicle.position_m, vehicle.speed)
            add_time_loss(tables, state, replica, vehicle.lane, _get_loss_rate(traffic, vehicle))
    for index in range(model.state.origins.shape[1]):
        origin = model.state.origins[replica, index]
        if origin.backlog:
            first_row = model.tables.trips[origin.next_insertion].first_row
            add_time_loss(tables, state, replica, traffic.routes[first_row].lane, origin.backlog)
