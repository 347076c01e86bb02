"""Start episodes and insert cars: by timetable on a whole network, or randomly on a patch."""

import math
from typing import Any

from jostle.worlds.arrays import Ints
from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.demand.departure_tables import DepartureSchedule
from jostle.worlds.roads.demand.lane_choice import UNLIMITED_M
from jostle.worlds.roads.demand.trips import SpeedRule
from jostle.worlds.roads.demand.vehicle_types import DEFAULT_VEHICLE_TYPE
from jostle.worlds.roads.network.lane_geometry import interpolate_pose
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.collision import has_insertion_space
from jostle.worlds.roads.simulation.kinematics import update_stretch
from jostle.worlds.roads.simulation.lane_requests import clear_lane_requests
from jostle.worlds.roads.simulation.lookahead import get_distance_to_lane_end, update_lane_shift
from jostle.worlds.roads.simulation.occupancy import insert_into_occupancy
from jostle.worlds.roads.simulation.parameters import FAR_M, MIN_GAP_M, STEP_S
from jostle.worlds.roads.simulation.placement import (
    choose_lane,
    choose_position,
    choose_speed,
    count_position_attempts,
    try_set_speed,
)
from jostle.worlds.roads.simulation.signals import start_lights
from jostle.worlds.roads.simulation.state import NetworkTables, ReplicaView
from jostle.worlds.roads.simulation.vehicle_body import set_dimensions
from jostle.worlds.streams import substream, uniform

_EPSILON_S = 1e-6
_MAX_SPEED_FACTOR = 2.0  # that a given departure speed may imply
_PATCH_LANE_CHANGE_S = 4.0  # the time that a new car on a patch needs for each lane change
_PATCH_SECONDS = (60.0, 240.0)  # range of the period in which a patch has departures
_PATCH_REPEAT_PROBABILITY = 0.75  # of repeating a patch on which a car failed
_PATCH_DRAIN_S = 180.0  # extra time in evaluation for the last cars to finish
_LONG_VEHICLE_FRACTION = 0.06  # of the vehicles on a patch
_MOTORCYCLE_FRACTION = 0.02
_MAX_LENGTH_M = 18.75
_PATCH_MIN_GAPS_M = (1.1, 2.6)  # no driver keeps less than the first
_MIN_GAP_OFFSET_M = MIN_GAP_M - DEFAULT_VEHICLE_TYPE.min_gap_m  # from SUMO's `minGap` to ours


@jit_inline
def _sample_uniform(replica: Any) -> float:
    """Draw the next value in [0, 1) from the replica's random stream."""
    replica.draw_count += 1
    return uniform(replica.rng_key, replica.draw_count)


@jit_inline
def _interpolate_range(bounds: tuple[float, float], fraction: float) -> float:
    return bounds[0] + fraction * (bounds[1] - bounds[0])


@jit_inline
def begin_episode(
    view: ReplicaView, tables: NetworkTables, schedule: DepartureSchedule, replica: Any
) -> None:
    """Reset the replica's clock and signals. With patches, also draw a patch and its demand."""
    replica.tick = 0
    replica.started = True
    replica.begin_s = schedule.begin_s
    replica.last_tick = schedule.step_count
    replica.first_program = 0
    replica.program_count = len(view.lights)
    if len(schedule.patches):
        # Rendering follows replica 0, so it stays within the first network file.
        patch_count = len(schedule.patches) if replica.id else schedule.patches[0].file_patch_count
        if not (replica.failed and _sample_uniform(replica) < _PATCH_REPEAT_PROBABILITY):
            replica.patch = int(_sample_uniform(replica) * patch_count)
        replica.failed = False
        patch = schedule.patches[replica.patch]
        replica.first_program = patch.first_program
        replica.program_count = patch.program_count
        replica.begin_s = 3600 * _sample_uniform(replica)
        replica.last_departure_tick = (
            _interpolate_range(_PATCH_SECONDS, _sample_uniform(replica)) / STEP_S
        )
        replica.last_tick = replica.last_departure_tick
        replica.last_tick += 0 if schedule.restarts else _PATCH_DRAIN_S / STEP_S
        replica.departure_probability = (
            _interpolate_range(schedule.vehicles_per_hour, _sample_uniform(replica)) * STEP_S / 3600
        )
        if schedule.restarts:
            replica.departure_probability *= patch.capacity
    replica.now_s = replica.begin_s
    start_lights(view, tables.signals, replica)


@jit_inline
def insert_due_cars(
    view: ReplicaView,
    tables: NetworkTables,
    schedule: DepartureSchedule,
    replica: Any,
    seats: Ints,
    departure_counts: Ints,
    sizes: Any,
    blank_car: Any,
) -> None:
    """Insert each due departure that has a free seat and a safe gap, and is first in its queue.

    Args:
        departure_counts: For each queue, how many departures were inserted or, after waiting for
            over `schedule.max_delay_s`, discarded.
        sizes: The `LIST_SIZES` of the occupancy lists, to which new cars are added.
        blank_car: A zeroed `ROAD_CAR`.
    """
    on_patch = len(schedule.patches) > 0
    max_car_count = min(len(seats), replica.car_count + schedule.max_insertion_count)
    for origin in range(len(schedule.origin_starts) - 1):
        last_trip = NONE
        while True:
            if on_patch:
                queue = 0
                index = _sample_patch_departure(schedule, replica)
            else:
                queue, index = _find_next_due(
                    schedule, replica, departure_counts, origin, last_trip
                )
            if index == NONE:
                break
            departure = schedule.departures[index]
            last_trip = departure.trip
            is_inserted = False
            if replica.car_count < max_car_count:
                seat = _allocate_seat(replica, seats)
                view.cars[seat] = blank_car
                _initialize_car(view, schedule, replica, view.cars[seat], departure)
                is_inserted = _try_position_car(
                    view, tables, replica, seat, departure, on_patch, sizes.segment_count
                )
                if is_inserted:
                    insert_into_occupancy(view, sizes, seat)
                    replica.car_count += 1
                    replica.life_count += 1
            elif math.isinf(schedule.max_delay_s):
                return
            is_overdue = replica.now_s - departure.depart_s > schedule.max_delay_s + _EPSILON_S
            departure_counts[queue] += is_inserted or is_overdue
            if on_patch:
                return


@jit_inline
def _sample_patch_departure(schedule: DepartureSchedule, replica: Any) -> int:
    """Return one of the patch's departures with `departure_probability`, and otherwise NONE."""
    patch = schedule.patches[replica.patch]
    is_due = replica.tick == 0 or _sample_uniform(replica) < replica.departure_probability
    if is_due and replica.tick < replica.last_departure_tick:
        return int(patch.first_departure) + int(_sample_uniform(replica) * patch.departure_count)
    return NONE


@jit_inline
def _find_next_due(
    schedule: DepartureSchedule, replica: Any, departure_counts: Ints, origin: int, last_trip: int
) -> tuple[int, int]:
    """Find the earliest trip after `last_trip` that is due and heads one of an origin's queues.

    Returns:
        The queue and the index of the departure, or `(NONE, NONE)`.
    """
    next_queue = NONE
    next_index = NONE
    for queue in range(schedule.origin_starts[origin], schedule.origin_starts[origin + 1]):
        index = schedule.queue_starts[queue] + departure_counts[queue]
        if index < schedule.queue_starts[queue + 1]:
            departure = schedule.departures[index]
            is_due = departure.depart_s <= replica.now_s + _EPSILON_S and departure.trip > last_trip
            if is_due and (
                next_index == NONE or departure.trip < schedule.departures[next_index].trip
            ):
                next_queue = queue
                next_index = index
    return next_queue, next_index


@jit_inline
def _allocate_seat(replica: Any, seats: Ints) -> int:
    """Pick a free seat at random, move it to `seats[replica.car_count]`, and return it.

    The choice is uniform so that a group with a given fraction of the seats drives the same
    fraction of the cars.
    """
    index = replica.car_count + int(_sample_uniform(replica) * (len(seats) - replica.car_count))
    seats[index], seats[replica.car_count] = seats[replica.car_count], seats[index]
    return seats[replica.car_count]  # type: ignore[no-any-return]


@jit_inline
def _initialize_car(
    view: ReplicaView, schedule: DepartureSchedule, replica: Any, car: Any, departure: Any
) -> None:
    """Set the vehicle and driver of a zeroed `car` from a `DEPARTURE` record."""
    # Key the stream by trip, so that driver parameters do not depend on the insertion delay.
    on_patch = len(schedule.patches) > 0
    rng_key = substream(replica.rng_key, -1 - (replica.draw_count if on_patch else departure.trip))
    car.rng_key = rng_key
    set_dimensions(car, departure.length_m, departure.width_m)
    car.max_acceleration = departure.acceleration
    car.vehicle_class_mask = departure.vehicle_class_mask
    car.trip = departure.trip
    car.leg = departure.leg
    car.speed_factor = departure.speed_factor
    if not departure.is_speed_factor_final:
        car.speed_factor *= _interpolate_range(schedule.speed_factor, uniform(rng_key, 0))
    if departure.speed_rule == SpeedRule.GIVEN.value:  # as in SUMO, this may raise the factor
        speed_limit = min(
            view.lanes[view.routes[car.leg].lane].speed_limit, departure.desired_max_speed
        )
        car.speed_factor = max(
            car.speed_factor, min(departure.speed / speed_limit, _MAX_SPEED_FACTOR)
        )
    car.max_speed = min(departure.max_speed, departure.desired_max_speed * car.speed_factor)
    car.min_gap_m = max(departure.min_gap_m + _MIN_GAP_OFFSET_M, _PATCH_MIN_GAPS_M[0])
    if on_patch:
        car.min_gap_m = _interpolate_range(_PATCH_MIN_GAPS_M, uniform(rng_key, 5))
        _sample_dimensions(car, uniform(rng_key, 2), uniform(rng_key, 3))
    car.headway_s = car.mean_headway_s = _interpolate_range(schedule.headway_s, uniform(rng_key, 1))
    car.reaction_s = _interpolate_range(schedule.reaction_s, uniform(rng_key, 4))
    car.life = replica.life_count
    car.depart_tick = replica.tick
    car.previous_lane = car.second_previous_lane = car.passed_link = car.cleared_link = NONE
    car.passed_m = -UNLIMITED_M
    car.rerouted_dead_end = car.blocker_seat = car.leader_life = NONE
    car.obstruction_m = car.halt_m = FAR_M
    clear_lane_requests(car)


@jit_inline
def _try_position_car(
    view: ReplicaView,
    tables: NetworkTables,
    replica: Any,
    seat: int,
    departure: Any,
    on_patch: bool,
    first_segment: int,
) -> bool:
    """Give the car in `seat` a lane, position and speed; return whether any of them are safe.

    On a patch, it tries each lane with enough distance left, so that cars learn lane changes.
    Otherwise it tries one lane, and as many positions as its departure allows.

    Args:
        first_segment: First unused entry of `view.segments`, for the car's path.
    """
    car = view.cars[seat]
    first_lane = view.routes[car.leg].lane
    lane_count = view.lanes[first_lane].edge_lane_count
    sample = _sample_uniform(replica)
    first_offset = (
        int(sample * lane_count) if on_patch else choose_lane(view, car, departure, sample)
    )
    if first_offset == NONE:
        return False
    position_count = count_position_attempts(departure, view.lanes[first_lane + first_offset])
    rng_key = substream(replica.rng_key, replica.draw_count)
    for attempt in range(lane_count if on_patch else position_count):
        route_entry = view.routes[car.leg + (first_offset + attempt * on_patch) % lane_count]
        lane = view.lanes[route_entry.lane]
        car.lane = route_entry.lane
        front_m = choose_position(view, car, departure, attempt, uniform(rng_key, 1 + attempt))
        car.along_m = front_m - car.half_length
        if on_patch and not _is_patch_lane_usable(view, car, route_entry):
            continue
        car.x, car.y, cos, sin = interpolate_pose(view.points, lane, car.along_m)
        car.cos = car.rear_cos = cos / math.hypot(cos, sin)
        car.sin = car.rear_sin = sin / math.hypot(cos, sin)
        update_stretch(view, car)
        if not has_insertion_space(view, tables.levels, car):
            continue
        car.speed = choose_speed(view, car, departure, uniform(rng_key, 0))
        is_speed_fixed = departure.speed_rule < SpeedRule.MAX.value
        if try_set_speed(view, tables, replica, seat, is_speed_fixed, first_segment):
            car.depart_lane = car.lane
            car.depart_position_m = front_m
            car.depart_speed = car.speed
            update_lane_shift(view, car)
            return True
    return False


@jit_inline
def _is_patch_lane_usable(view: ReplicaView, car: Any, route_entry: Any) -> bool:
    """Return whether the car's lane is open to it, and leaves time for its route's lane changes."""
    lane = view.lanes[car.lane]
    needed_m = abs(route_entry.shift) * _PATCH_LANE_CHANGE_S * lane.speed_limit
    return bool(lane.allowed_class_mask & car.vehicle_class_mask) and (
        route_entry.shift == 0
        or get_distance_to_lane_end(view, car, car.lane, car.along_m) > needed_m
    )


@jit_inline
def _sample_dimensions(car: Any, size_sample: float, type_sample: float) -> None:
    """Make `car` a passenger car, long vehicle or motorcycle, from two uniform samples."""
    set_dimensions(car, 4.0 + 1.2 * size_sample, 1.7 + 0.2 * size_sample)
    if type_sample < _LONG_VEHICLE_FRACTION:
        set_dimensions(car, 6 + (_MAX_LENGTH_M - 6) * size_sample**1.5, 2.2 + 0.4 * size_sample)
        car.max_acceleration = max(2.6 - 3 * size_sample, 1.1)
        car.max_speed = 28 - 8 * size_sample
    elif type_sample > 1 - _MOTORCYCLE_FRACTION:
        set_dimensions(car, 2.2, 0.9)
        car.max_speed = 12 + 40 * size_sample
