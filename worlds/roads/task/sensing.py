"""Compute each car's observation from the simulation state."""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.grade_separation import GradeSeparationIndex
from jostle.worlds.roads.network.lane_geometry import (
    get_nearest_point,
    get_stop_line_m,
)
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.roads.simulation.collision import detect_collisions_and_obstacles
from jostle.worlds.roads.simulation.driver import perceive_leader
from jostle.worlds.roads.simulation.kinematics import (
    compute_pursuit_curvature,
)
from jostle.worlds.roads.simulation.lookahead import (
    get_aim_point,
    get_free_distance,
)
from jostle.worlds.roads.simulation.occupancy import (
    Leader,
    find_leader,
    get_bin_index,
)
from jostle.worlds.roads.simulation.parameters import (
    FAR_M,
    FIRM_BRAKING_M_S2,
    MIN_GAP_M,
    compute_aim_distance,
    compute_max_curvature,
    compute_required_deceleration,
)
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.simulation.swept_path import SweepScratch
from jostle.worlds.roads.simulation.vehicle_body import get_guide_m, get_length_m, get_pivot_m
from jostle.worlds.roads.task.adjacent_lanes import (
    BLOCKED_GAP_M,
    encode_following_braking,
    observe_adjacent_lanes,
)
from jostle.worlds.roads.task.conflicts import observe_conflicts
from jostle.worlds.roads.task.observation import (
    ACCELERATION_UNIT,
    CLOSING_UNIT,
    NEAREST,
    SPEED_UNIT,
    TIGHTEST,
    decode_distance,
    encode_distance,
)
from jostle.worlds.roads.task.right_of_way import AT_LINE_M

_ISOLATED_M = 15.0  # the free distance ahead of a car that `is_isolated`
_ACROSS_COS = 0.3  # of the angle to a foe's lane
_QUEUEING_M_S = 3.0  # a slower car counts as the tail of a queue
_ROLLING_S = 1.5  # that car is assumed to keep its speed for this long
_SHORT_BLOCK_M = 17.0  # a car that will yield counts only if its line is this near the exit
_QUEUE_RANGE_M = 60.0  # search range beyond a junction


@jit_inline
def observe_car(
    view: ReplicaView,
    levels: GradeSeparationIndex,
    seat: int,
    observation: Any,
    sweep: SweepScratch,
) -> None:
    """Fill the observation of the car in `seat`, and set its `blocker_seat`.

    Collisions are detected here too, because they need the same neighbour search as clearance.

    Args:
        observation: A zeroed `OBSERVATION` record.
    """
    car = view.cars[seat]
    car.blocker_seat = NONE
    _observe_ego(view, car, observation)
    lane_leader = find_leader(view, seat, car.lane, car.along_m)
    leader = observe_conflicts(view, seat, observation, lane_leader)
    leader = observe_adjacent_lanes(view, seat, observation, lane_leader, leader)
    _observe_leader(view, car, observation, leader)
    _observe_junction(view, seat, observation, lane_leader)
    obstacle_seat, obstacle_m = detect_collisions_and_obstacles(
        view, levels, seat, lane_leader.seat, observation, sweep
    )
    observation.obstacle, observation.obstacle_braking = _encode_stop(car, obstacle_m)
    _observe_stop_lines(car, observation, obstacle_m)
    if obstacle_m <= BLOCKED_GAP_M:
        car.blocker_seat = obstacle_seat
    elif leader.gap_m < 2 * BLOCKED_GAP_M or (
        observation.exit_space < 0 and car.stop_m > AT_LINE_M
    ):
        car.blocker_seat = leader.seat
    is_turning_across = observation.foe_cos[NEAREST] < _ACROSS_COS
    car.halt_m = decode_distance(observation.wait_line[NEAREST]) if is_turning_across else FAR_M
    nearest = min(observation.leader_gap, observation.stop_line, observation.zone[TIGHTEST])
    car.is_isolated = nearest > encode_distance(_ISOLATED_M) and not observation.clearance.any()


@jit_inline
def _observe_leader(view: ReplicaView, car: Any, observation: Any, leader: Leader) -> None:
    """Fill the values of the car ahead. All but `leader_braking` lag by the reaction time."""
    if leader.seat == NONE:
        observation.leader_gap = 1
        car.leader_life = NONE
        return
    other = view.cars[leader.seat]
    observation.leader_braking = encode_following_braking(car, other, leader.gap_m)
    perceived = perceive_leader(car, leader, other)
    # A driver who keeps a shorter gap at standstill sees the gap as that much longer.
    gap_m = perceived.gap_m + MIN_GAP_M - car.min_gap_m
    observation.leader_gap = encode_distance(gap_m)
    observation.leader_closing = (car.speed - perceived.speed) / CLOSING_UNIT
    observation.leader_acceleration = car.perceived_acceleration / ACCELERATION_UNIT
    desired_gap_m = MIN_GAP_M + car.headway_s * car.speed
    observation.gap_ratio = min(desired_gap_m / max(gap_m, 0.1), 4.0)


@jit_inline
def _encode_stop(car: Any, distance_m: float) -> tuple[float, float]:
    """Return the encoded distance to a stopping point, and the encoded braking that it needs."""
    braking = compute_required_deceleration(car.speed, distance_m) if distance_m < FAR_M else 0.0
    return encode_distance(distance_m), braking / ACCELERATION_UNIT


@jit_inline
def _observe_ego(view: ReplicaView, car: Any, observation: Any) -> None:
    """Fill the values that describe the car's own motion, lane and route."""
    lane = view.lanes[car.lane]
    steering_per_curvature = 1 / compute_max_curvature(car.speed)
    observation.speed = car.speed / SPEED_UNIT
    observation.acceleration = car.acceleration / ACCELERATION_UNIT
    observation.steering = car.curvature * steering_per_curvature
    observation.offset = car.offset_m
    observation.heading = 3 * car.sin_heading_error
    observation.lateral_speed = car.speed * (
        car.sin_heading_error + get_pivot_m(car) * car.curvature
    )
    observation.spare_width = lane.half_width - car.half_width
    observation.length = car.half_length / 5
    observation.desired_speed = car.desired_speed / SPEED_UNIT
    observation.headway = car.headway_s
    observation.standstill = encode_distance(min(car.standstill_s, 30.0))
    observation.in_junction = lane.edge == NONE
    aim_m = compute_aim_distance(car.speed, 2 * car.half_length)
    for point in range(3):
        x, y = get_aim_point(view, car, get_guide_m(car) + (point + 1) * aim_m, car.detour_m)
        dx = x - car.x
        dy = y - car.y
        curvature = compute_pursuit_curvature(
            car, dx * car.cos + dy * car.sin, dy * car.cos - dx * car.sin
        )
        observation.aim[point] = curvature * steering_per_curvature
    observation.curve_steering = (
        get_nearest_point(view.points, lane, car.along_m).curvature * steering_per_curvature
    )
    observation.safe_speed = car.safe_speed / SPEED_UNIT
    observation.speed_margin = (car.safe_speed - car.speed) / CLOSING_UNIT
    lane_end_m = get_free_distance(view, car)
    observation.shift = car.shift
    observation.lane_end = encode_distance(lane_end_m / 4)
    observation.lane_end_braking = _encode_stop(car, lane_end_m)[1]


@jit_inline
def _observe_stop_lines(car: Any, observation: Any, obstacle_m: float) -> None:
    """Fill the stop-line and signal values.

    Obstacles and blocked junctions share `stop_line` with red signals, so that what a policy learns
    from the common case transfers to the rare ones.
    """
    stop_m = min(car.stop_m, obstacle_m)
    junction_m = decode_distance(observation.junction)
    if (
        observation.exit_space < 0
        and compute_required_deceleration(car.speed, junction_m + 0.3) < FIRM_BRAKING_M_S2
    ):
        stop_m = min(stop_m, junction_m)
    observation.stop_line, observation.stop_braking = _encode_stop(car, stop_m)
    observation.yellow_line = encode_distance(car.yellow_m)
    observation.green_line = encode_distance(car.green_m)


@jit_inline
def _observe_junction(view: ReplicaView, seat: int, observation: Any, leader: Leader) -> None:
    """Fill `junction`, `gives_way` and `exit_space` for the next link that has a conflict."""
    car = view.cars[seat]
    observation.junction = observation.exit_space = 1
    for index in range(car.first_segment, car.end_segment):
        segment = view.segments[index]
        link = view.lanes[segment.lane]
        line_m = segment.start_m - car.half_length + get_stop_line_m(link, car.vehicle_class_mask)
        if link.has_conflict and line_m > -1:
            observation.junction = encode_distance(line_m)
            observation.gives_way = (
                link.gives_way and segment.signal_state != SignalState.GREEN.value
            )
            exit_m = segment.start_m + link.length_m
            near = line_m < 15 + car.speed**2 / 4
            if (
                link.keep_clear
                and not link.may_block
                and near
                and leader.gap_m < exit_m + _QUEUE_RANGE_M
            ):
                observation.exit_space = encode_distance(
                    _compute_exit_space(view, seat, index, exit_m)
                )
            return


@jit_inline
def _compute_exit_space(view: ReplicaView, seat: int, link_segment: int, exit_m: float) -> float:
    """Return the metres left between a junction's exit and the tail of the queue beyond it.

    That queue may not have formed yet: a car that is about to yield to crossing traffic just beyond
    the exit counts as standing at its line. The lengths of this car and of the cars ahead of it are
    subtracted, so a negative result means that it would block the junction. Returns FAR_M if there
    is no queue.
    """
    car = view.cars[seat]
    occupied_m = get_length_m(car)
    space_m = FAR_M
    for index in range(car.first_segment, car.end_segment):
        segment = view.segments[index]
        lane = view.lanes[segment.lane]
        last_m = exit_m + _QUEUE_RANGE_M - segment.start_m
        if last_m < 0:
            break
        for bin_index in range(
            get_bin_index(lane, -segment.start_m), get_bin_index(lane, last_m) + 1
        ):
            has_tail = False
            next_mark = view.mark_heads[bin_index]
            while next_mark != NONE:
                mark = view.marks[next_mark]
                other = view.cars[mark.seat]
                next_mark = mark.next
                rear_m = segment.start_m + mark.along_m - other.rear_m
                if rear_m < 0 or mark.along_m > lane.length_m:
                    continue
                rolling_m = other.halt_m + 0.0
                is_queueing = other.speed < _QUEUEING_M_S and other.acceleration < 0.5
                if index > link_segment and is_queueing:
                    has_tail = True
                    rolling_m = min(rolling_m, _ROLLING_S * other.speed)
                elif (
                    not exit_m < rear_m + get_length_m(other) + rolling_m < exit_m + _SHORT_BLOCK_M
                ):
                    continue
                between_m = _sum_queue_lengths(view, segment, bin_index, rear_m - 0.1)
                space_m = min(space_m, rear_m + rolling_m - exit_m - occupied_m - between_m)
            if has_tail:
                return space_m
            occupied_m += _sum_queue_lengths(view, segment, bin_index, FAR_M)
    return space_m


@jit_inline
def _sum_queue_lengths(view: ReplicaView, segment: Any, bin_index: int, limit_m: float) -> float:
    """Return the metres of queue for the cars in a bin whose tails are up to `limit_m` ahead."""
    total_m = 0.0
    next_mark = view.mark_heads[bin_index]
    while next_mark != NONE:
        mark = view.marks[next_mark]
        other = view.cars[mark.seat]
        next_mark = mark.next
        rear_m = segment.start_m + mark.along_m - other.rear_m
        if 0 <= rear_m < limit_m and mark.along_m <= view.lanes[segment.lane].length_m:
            total_m += get_length_m(other) + other.min_gap_m
    return total_m
