"""Hold a parked car beside the road, and return it to its lane when there is a gap."""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.grade_separation import GradeSeparationIndex
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.collision import has_insertion_space
from jostle.worlds.roads.simulation.occupancy import find_car_behind
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import ReplicaView

_MERGE_BRAKING_M_S2 = 2.5  # the most braking that pulling out may demand of the car behind
_MERGE_REACTION_S = 0.8


@jit_inline
def hold_parked_car(car: Any) -> None:
    """Keep a parked car still for one step. After its stop, the wait for a gap is time lost."""
    car.advanced_m = car.jerk = 0.0
    car.lane_change_side = car.indicator = 0
    car.ran_red = car.left_drivable_area = False
    if not car.dwell_s:
        car.time_loss_s += STEP_S


@jit_inline
def try_leave_parking(view: ReplicaView, levels: GradeSeparationIndex, seat: int) -> bool:
    """Return a car whose stop has ended to its lane, if that has room. Return whether it did.

    All cars on the road must be in the occupancy lists, to which the caller then adds this one.
    """
    car = view.cars[seat]
    if not car.is_parked or car.dwell_s or not has_insertion_space(view, levels, car):
        return False
    follower_seat, distance_m = find_car_behind(view, seat, car.lane, car.along_m)
    if follower_seat != NONE:
        speed = view.cars[follower_seat].speed
        gap_m = distance_m - car.rear_m - view.cars[follower_seat].half_length
        if gap_m < speed * _MERGE_REACTION_S + speed**2 / (2 * _MERGE_BRAKING_M_S2):
            return False
    car.is_parked = False
    car.parking_offset_m = car.standstill_s = 0.0
    return True
