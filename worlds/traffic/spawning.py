"""Episode starts, and the spawning and removal of cars."""

from typing import Any, NamedTuple

from numpy import float32 as f32

from jostle.worlds.arrays import Array, Ints
from jostle.worlds.common.jit import jit_inline, jit_internal, jit_kernel
from jostle.worlds.common.obb import is_overlapping, to_rectangle
from jostle.worlds.driving.constants import HORIZON_STEPS, SPAWN_SLOT_M, WRECK_STEPS
from jostle.worlds.protocol import Outcome
from jostle.worlds.streams import substream, uniform
from jostle.worlds.traffic.dynamics import reset_body
from jostle.worlds.traffic.map_batch import MapBatch
from jostle.worlds.traffic.state import TrafficState, VehicleStatus

# From MetaDrive 0.4.3.
_SLOT_WIDTH_M = 3.0
_JITTER_ALONG_M = 1.0
_JITTER_ACROSS_M = 0.25
_DEFAULT_SPAWN_POSITION_M = 5.0  # from the start of its lane

# Draw indices in the counter-based random streams. A life's spawn draws are negative, because its
# per-step noise uses the indices from 0 up. The others index an episode's stream.
_SPAWN_POINT_DRAW = -1
_ROUTE_DRAW = -2
_LONGITUDINAL_DRAW = -3
_LATERAL_DRAW = -4
_SCENE_DRAW, _MAP_DRAW, _AGENT_COUNT_DRAW, _LENGTH_DRAW = range(4)

_NONE = -1


class SpawnConfig(NamedTuple):
    """The parameters from which episodes and spawns are sampled."""

    agent_counts: Ints  # like `stall_steps`, one entry for each scene
    stall_steps: Ints
    first_map: Ints  # scene `s` has maps `first_map[s]` up to `first_map[s + 1]`
    min_agent_fraction: float
    episode_steps: int  # 0 in evaluation, where each replica keeps its assigned map
    has_staggered_starts: bool
    stock_parking_respawn: bool
    shared_toll_timer: bool


@jit_kernel
def advance_clocks(state: TrafficState) -> None:
    """Increment each replica's tick, and remove the wrecks that have expired."""
    for replica in state.replicas:
        replica.tick += 1
    for car in state.cars:
        if car.status == VehicleStatus.WRECKED:
            car.remaining_wreck_steps -= 1
            if car.remaining_wreck_steps == 0:
                car.status = VehicleStatus.ABSENT.value


@jit_kernel
def remove_finished_cars(state: TrafficState, car_indices: Ints, driving_indices: Ints) -> int:
    """Remove the cars in `car_indices` that arrived, and turn those that failed into wrecks.

    Returns:
        The number of cars still driving. Their indices are written to the start of
            `driving_indices`.
    """
    driving_count = 0
    for car_index in car_indices:
        car = state.cars[car_index]
        if car.outcome == Outcome.NONE:
            driving_indices[driving_count] = car_index
            driving_count += 1
        elif car.outcome == Outcome.ARRIVED:
            car.status = VehicleStatus.ABSENT.value
        else:
            car.status = VehicleStatus.WRECKED.value
            car.remaining_wreck_steps = WRECK_STEPS
    return driving_count


@jit_kernel
def spawn_cars(
    maps: MapBatch, state: TrafficState, config: SpawnConfig, spawned_indices: Ints
) -> int:
    """Start the episodes that are due, and respawn at most one car in each other replica.

    `state.boxes` must be from this step.

    Returns:
        The number of new cars. Their indices are written to the start of `spawned_indices`.
    """
    lanes = maps.lanes
    spawn_points = maps.spawn_points
    routes = maps.routes
    spawned_count = 0
    for replica_index in range(len(state.replicas)):
        replica = state.replicas[replica_index]
        first_seat = replica_index * state.seat_count
        seats = state.cars[first_seat : first_seat + state.seat_count]
        is_starting = replica.tick == replica.last_tick
        if is_starting:
            _begin_episode(replica, seats, config)
        vehicle_count, reserved_spaces = _count_vehicles(seats)
        if replica.tick >= HORIZON_STEPS or vehicle_count >= replica.agent_count:
            continue

        rules = maps.rules[replica.map_index]
        for _ in range(replica.agent_count if is_starting else 1):
            key = substream(replica.rng_key, replica.life_count)
            if is_starting:
                spawn_point, slot = _sample_empty_slot(spawn_points, rules, seats, key)
                jitter_m = _JITTER_ALONG_M * _sample_signed_uniform(key, _LONGITUDINAL_DRAW)
                along = (slot + 0.5) * SPAWN_SLOT_M + jitter_m
                across = _JITTER_ACROSS_M * _sample_signed_uniform(key, _LATERAL_DRAW)
            else:
                excluded_spaces = 0 if config.stock_parking_respawn else reserved_spaces
                spawn_point = _sample_clear_spawn_point(
                    maps, rules, seats, state.boxes, excluded_spaces, reserved_spaces, key
                )
                slot = 0
                along = SPAWN_SLOT_M / 2
                across = 0.0
            if spawn_point == _NONE:
                break
            route = _sample_available_route(routes, spawn_points[spawn_point], reserved_spaces, key)
            car_index = first_seat + _find_free_seat(seats, replica.life_count)
            car = state.cars[car_index]
            car.parking_space = routes[route].parking_space
            reserved_spaces |= car.parking_space
            is_parking_lot = spawn_points[rules.last_spawn_point].parking_space != 0
            if config.stock_parking_respawn and is_parking_lot and not is_starting:
                spawn_point = rules.default_spawn_point
                along = _DEFAULT_SPAWN_POSITION_M
                route = spawn_points[spawn_point].first_route
            car.lane = spawn_points[spawn_point].lane
            car.spawn_slot = slot
            _put_on_lane(state.bodies[car_index], lanes[car.lane], along, across)
            _begin_life(car, state.bodies[car_index], replica, routes[route], key)
            car.shares_toll_timer = config.shared_toll_timer and (
                vehicle_count == 0 or not is_starting
            )
            spawned_indices[spawned_count] = car_index
            spawned_count += 1
            vehicle_count += 1
    return spawned_count


@jit_internal
def _begin_episode(replica: Any, seats: Array, config: SpawnConfig) -> None:
    """Clear a replica. In training, also sample its scene, map, agent count and episode length."""
    replica.episode_count += 1
    replica.tick = 0
    replica.last_tick = _NONE
    for seat in range(len(seats)):
        seats[seat].status = VehicleStatus.ABSENT.value
    if config.episode_steps:
        key = substream(replica.rng_key, -replica.episode_count)
        scene = _sample_index(key, _SCENE_DRAW, len(config.agent_counts))
        first_map = config.first_map[scene]
        stop_map = config.first_map[scene + 1]
        replica.map_index = first_map + _sample_index(key, _MAP_DRAW, stop_map - first_map)
        max_agent_count = config.agent_counts[scene]
        replica.stall_steps = config.stall_steps[scene]
        min_agent_count = max(1, round(config.min_agent_fraction * max_agent_count))
        # Skewed towards the maximum. Some sparse episodes are needed, or the policy speeds on an
        # empty road.
        choice_count = max_agent_count - min_agent_count + 1
        reduction = int(choice_count * uniform(key, _AGENT_COUNT_DRAW) ** 4)
        replica.agent_count = max_agent_count - reduction
        replica.last_tick = config.episode_steps
        if config.has_staggered_starts and replica.episode_count == 1:
            replica.last_tick -= _sample_index(key, _LENGTH_DRAW, config.episode_steps)


@jit_internal
def _count_vehicles(seats: Array) -> tuple[int, int]:
    """Return the number of cars and wrecks, and the mask of reserved parking spaces."""
    vehicle_count = reserved_spaces = 0
    for seat in range(len(seats)):
        vehicle_count += seats[seat].status != VehicleStatus.ABSENT
        if seats[seat].status == VehicleStatus.DRIVING:
            reserved_spaces |= seats[seat].parking_space
    return vehicle_count, reserved_spaces


@jit_internal
def _sample_empty_slot(spawn_points: Array, rules: Any, seats: Array, key: int) -> tuple[int, int]:
    """Sample a spawn point and slot that no car occupies at the start of an episode."""
    attempt_key = substream(key, _SPAWN_POINT_DRAW)
    attempt = 0
    is_taken = True
    spawn_point_count = rules.last_spawn_point - rules.first_spawn_point + 1
    while is_taken:
        spawn_point = rules.first_spawn_point + _sample_index(
            attempt_key, attempt, spawn_point_count
        )
        lane = spawn_points[spawn_point].lane
        slot = _sample_index(attempt_key, attempt + 1, spawn_points[spawn_point].slot_count)
        attempt += 2
        is_taken = False
        for seat in range(len(seats)):
            car = seats[seat]
            is_taken |= (
                car.status != VehicleStatus.ABSENT and car.lane == lane and car.spawn_slot == slot
            )
    return spawn_point, slot


@jit_inline
def _sample_clear_spawn_point(
    maps: MapBatch,
    rules: Any,
    seats: Array,
    boxes: Array,
    excluded_spaces: int,
    reserved_spaces: int,
    key: int,
) -> int:
    """Sample a spawn point whose first slot is clear and that has an available route.

    Parking spaces in the mask `excluded_spaces` are skipped. Returns `_NONE` if there is none.
    """
    selected_index = _NONE
    candidate_count = 0
    for spawn_point_index in range(rules.first_spawn_point, rules.last_spawn_point + 1):
        spawn_point = maps.spawn_points[spawn_point_index]
        if (
            not spawn_point.parking_space & excluded_spaces
            and _is_first_slot_clear(maps.lanes[spawn_point.lane], seats, boxes)
            and _sample_available_route(maps.routes, spawn_point, reserved_spaces, key) != _NONE
        ):
            # Reservoir sampling: the n-th candidate replaces the selection with probability 1 / n.
            candidate_count += 1
            selection_key = substream(key, _SPAWN_POINT_DRAW)
            if _sample_index(selection_key, candidate_count, candidate_count) == 0:
                selected_index = spawn_point_index
    return selected_index


@jit_internal
def _is_first_slot_clear(lane: Any, seats: Array, boxes: Array) -> bool:
    """Return whether no car or wreck overlaps the first spawn slot of `lane`."""
    half_length = f32(SPAWN_SLOT_M / 2)
    centre = lane.x + half_length * lane.cos, lane.y + half_length * lane.sin
    slot = (*centre, lane.cos, lane.sin, half_length, f32(_SLOT_WIDTH_M / 2))
    for seat in range(len(seats)):
        car = seats[seat]
        if car.status != VehicleStatus.ABSENT and is_overlapping(
            slot, to_rectangle(boxes[car.box_index], f32(0))
        ):
            return False
    return True


@jit_internal
def _sample_available_route(routes: Array, spawn_point: Any, reserved_spaces: int, key: int) -> int:
    """Sample a route of `spawn_point` that ends in no reserved space, or return `_NONE`."""
    selected_index = _NONE
    candidate_count = 0
    for route_index in range(spawn_point.first_route, spawn_point.last_route + 1):
        if not routes[route_index].parking_space & reserved_spaces:
            candidate_count += 1
            if _sample_index(substream(key, _ROUTE_DRAW), candidate_count, candidate_count) == 0:
                selected_index = route_index
    return selected_index


@jit_internal
def _find_free_seat(seats: Array, life: int) -> int:
    """Return a free seat, searching from `life` modulo the seat count to spread lives evenly."""
    seat = life % len(seats)
    while seats[seat].status != VehicleStatus.ABSENT:
        seat = (seat + 1) % len(seats)
    return seat


@jit_internal
def _put_on_lane(body: Any, lane: Any, along: float, right: float) -> None:
    """Reset a body on a straight lane, `along` metres from its start and `right` of its centre."""
    x = lane.x + along * lane.cos + right * lane.sin
    y = lane.y + along * lane.sin - right * lane.cos
    reset_body(body, x, y, lane.cos, lane.sin)


@jit_internal
def _begin_life(car: Any, body: Any, replica: Any, route: Any, key: int) -> None:
    """Initialize a `CAR` record for a new life on `route`."""
    car.rng_key = key
    car.life = replica.life_count
    car.map_index = replica.map_index
    car.leg = route.first_leg
    car.first_leg = route.first_leg
    car.last_leg = route.last_leg
    car.previous_cos = body.cos
    car.previous_sin = body.sin
    car.steering = car.throttle = car.reward = 0
    car.age_steps = car.stall_count = car.toll_steps = 0
    car.status = VehicleStatus.DRIVING.value
    car.outcome = Outcome.NONE.value
    car.left_toll_early = False
    replica.life_count += 1
    replica.shared_toll_steps = 0


@jit_internal
def _sample_index(key: int, draw_index: int, choice_count: int) -> int:
    """Sample an integer in [0, `choice_count`) from the stream `key`."""
    return int(uniform(key, draw_index) * choice_count)


@jit_internal
def _sample_signed_uniform(key: int, draw_index: int) -> float:
    """Sample a float in [-1, 1) from the stream `key`."""
    return 2 * uniform(key, draw_index) - 1
