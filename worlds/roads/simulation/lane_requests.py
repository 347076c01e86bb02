"""Why a car must leave its lane besides its route, and who sees that it wants to.

A vehicle at a scheduled stop obstructs its lane, so the cars behind it plan to pass it. A car that
indicates is shown to the cars that could let it in, even past others that are nearer to them.
"""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.kinematics import project_onto_lane
from jostle.worlds.roads.simulation.occupancy import Leader, find_car_behind
from jostle.worlds.roads.simulation.parameters import FAR_M, compute_required_deceleration
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.simulation.vehicle_body import get_length_m

_MAX_FOLLOWER_COUNT = 8  # that an indicator is seen past
_MIN_YIELD_GAP_M = 1.2  # a car with a shorter gap is already beside the one that indicates
_MAX_YIELD_BRAKING_M_S2 = 2.5  # a car that needs more cannot let it in
_EASY_YIELD_BRAKING_M_S2 = 1.0  # behind a car that needs less, no other is asked to
_ANNOUNCED_STOP_M = 40.0  # others know of a vehicle's stop once it is this near to it
_OBSTRUCTION_RANGE_M = 200.0


@jit_inline
def post_lane_request(view: ReplicaView, seat: int) -> None:
    """Record the indicating car in `seat` as the `requester_*` of cars that can let it in."""
    car = view.cars[seat]
    lane = view.lanes[car.lane]
    lane_index = lane.left if car.indicator > 0 else lane.right
    if lane_index == NONE:
        return
    side = int(car.indicator < 0)  # on which the cars in that lane see it
    along_m, _ = project_onto_lane(view, car, view.lanes[lane_index])
    behind_m = 0.0
    for _ in range(_MAX_FOLLOWER_COUNT):
        follower_seat, distance_m = find_car_behind(view, seat, lane_index, along_m - behind_m)
        if follower_seat == NONE:
            return
        follower = view.cars[follower_seat]
        behind_m += distance_m + 1e-3
        gap_m = behind_m - car.rear_m - follower.half_length
        braking = compute_required_deceleration(follower.speed - car.speed, gap_m - 1)
        if gap_m > _MIN_YIELD_GAP_M and braking < _MAX_YIELD_BRAKING_M_S2:
            if gap_m < follower.requester_gap_m[side]:
                follower.requester_seat[side] = seat
                follower.requester_gap_m[side] = gap_m
            if braking < _EASY_YIELD_BRAKING_M_S2:
                return


@jit_inline
def clear_lane_requests(car: Any) -> None:
    """Forget the requests that `car` saw in the last step."""
    for side in range(2):
        car.requester_seat[side] = NONE
        car.requester_gap_m[side] = FAR_M


@jit_inline
def find_obstruction_m(view: ReplicaView, leader: Leader) -> float:
    """Return the distance to the tail of a stopping vehicle at or beyond `leader`, or FAR_M."""
    if leader.seat == NONE:
        return FAR_M
    other = view.cars[leader.seat]
    distance_m = leader.gap_m + get_length_m(other) + other.obstruction_m
    if other.sign_m == other.scheduled_stop_m < _ANNOUNCED_STOP_M:
        distance_m = leader.gap_m + (0.0 if other.dwell_s else max(other.scheduled_stop_m, 0.0))
    return float(distance_m) if distance_m < _OBSTRUCTION_RANGE_M else FAR_M
