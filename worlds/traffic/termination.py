"""MetaDrive's termination rules, which decide each car's outcome and which reward it gets."""

from typing import Any

from jostle.worlds.arrays import Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.driving.constants import HORIZON_STEPS, TOLL_SPEED_M_S, TOLL_WAIT_STEPS
from jostle.worlds.driving.training_aids import update_stall_count
from jostle.worlds.protocol import Outcome
from jostle.worlds.traffic.dynamics import get_speed
from jostle.worlds.traffic.map_batch import MapBatch
from jostle.worlds.traffic.navigation import compute_lateral_offset, compute_longitudinal_position
from jostle.worlds.traffic.rewards import (
    ARRIVAL_REWARD,
    FAILURE_REWARD,
    compute_driving_reward,
    compute_overspeed_reward,
)
from jostle.worlds.traffic.state import TrafficState

_ARRIVAL_RANGE_M = 5.0  # from MetaDrive 0.4.3

_update_stall_count = jit_internal(update_stall_count)


@jit_kernel
def evaluate_cars(maps: MapBatch, state: TrafficState, car_indices: Ints, has_toll: bool) -> None:
    """Set `outcome` and `reward` of the cars in `car_indices`, and advance their timers.

    Call it after `locate_cars` and `detect_collisions`. `has_toll` enables the toll zone's rules.
    """
    lanes = maps.lanes
    roads = maps.roads
    legs = maps.legs
    for car_index in car_indices:
        car = state.cars[car_index]
        body = state.bodies[car_index]
        rules = maps.rules[car.map_index]
        replica = state.replicas[car.replica_index]
        road = roads[legs[car.leg].road]
        lane = lanes[car.lane]
        speed = get_speed(body)

        on_route = road.first_lane <= car.lane <= road.last_lane
        reference_lane = lanes[car.lane if on_route else road.first_lane]
        reward = compute_driving_reward(car, body, reference_lane, rules.speed_reward, speed)
        if not on_route and road.negative and rules.negative_roads_reverse_reward:
            reward = -reward

        left_toll_early = car.left_toll_early
        if has_toll:
            car.toll_steps += road.toll
            car.left_toll_early = not road.toll and 0 < car.toll_steps < TOLL_WAIT_STEPS
            if road.toll and roads[lane.road].toll and speed > TOLL_SPEED_M_S:
                reward = compute_overspeed_reward(speed)
        car.stall_count = _update_stall_count(car.stall_count, speed, car.leg == car.first_leg)

        final_lane = lanes[roads[legs[car.last_leg].road].last_lane]
        if _has_arrived(body, final_lane, lane.width, road.last_lane - road.first_lane + 1):
            outcome = Outcome.ARRIVED
            reward = ARRIVAL_REWARD
        elif car.on_border or (rules.must_stay_on_lanes and not car.on_lane):
            outcome = Outcome.OUT_OF_ROAD
            reward = FAILURE_REWARD
        elif car.hit_car:
            outcome = Outcome.OUT_OF_ROAD if left_toll_early else Outcome.CRASHED
            reward = FAILURE_REWARD
        elif left_toll_early:  # MetaDrive gives no penalty for this, nor for hitting a booth
            outcome = Outcome.OUT_OF_ROAD
        elif car.hit_booth:
            outcome = Outcome.CRASHED
        elif car.age_steps >= HORIZON_STEPS:
            outcome = Outcome.TIMED_OUT
        elif 0 < replica.stall_steps <= car.stall_count:
            outcome = Outcome.STALLED
        elif replica.tick == replica.last_tick:
            outcome = Outcome.INTERRUPTED
        else:
            outcome = Outcome.NONE
        car.outcome = outcome.value
        car.reward = reward


@jit_internal
def _has_arrived(body: Any, final_lane: Any, lane_width: float, lane_count: int) -> bool:
    """Return whether a car is near the end of its final lane, and laterally within the road.

    As in MetaDrive, `lane_width` and `lane_count` are the current road's, not the final road's.
    """
    longitudinal_position = compute_longitudinal_position(
        final_lane, body.reported_x, body.reported_y
    )
    if abs(longitudinal_position - final_lane.length) >= _ARRIVAL_RANGE_M:
        return False
    lateral_offset = compute_lateral_offset(final_lane, body.reported_x, body.reported_y)
    return (0.5 - lane_count) * lane_width <= lateral_offset <= lane_width / 2
