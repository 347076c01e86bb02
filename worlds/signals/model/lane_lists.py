"""Keep each lane's vehicles in a doubly linked list, ordered by position."""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.signals.model.tables import Traffic


@jit_inline
def find_neighbors(traffic: Traffic, lane: int, position_m: Any) -> tuple[int, int]:
    """Return the vehicles on `lane` directly ahead of and behind `position_m`, or `NONE`."""
    follower = NONE
    leader = traffic.lane_states[lane].last_vehicle
    while leader != NONE and traffic.vehicles[leader].position_m < position_m:
        follower = leader
        leader = traffic.vehicles[leader].leader
    return leader, follower


@jit_inline
def add_to_lane(traffic: Traffic, slot: int, lane: int) -> None:
    """Insert the vehicle in `slot` into the list of `lane`, at its `position_m`."""
    vehicle = traffic.vehicles[slot]
    leader, follower = find_neighbors(traffic, lane, vehicle.position_m)
    vehicle.lane = lane
    _connect_vehicles(traffic, lane, leader, slot)
    _connect_vehicles(traffic, lane, slot, follower)


@jit_inline
def remove_from_lane(traffic: Traffic, slot: int) -> None:
    """Remove the vehicle in `slot` from the list of its lane."""
    vehicle = traffic.vehicles[slot]
    _connect_vehicles(traffic, vehicle.lane, vehicle.leader, vehicle.follower)


@jit_inline
def _connect_vehicles(traffic: Traffic, lane: int, leader: int, follower: int) -> None:
    if leader == NONE:
        traffic.lane_states[lane].first_vehicle = follower
    else:
        traffic.vehicles[leader].follower = follower
    if follower == NONE:
        traffic.lane_states[lane].last_vehicle = leader
    else:
        traffic.vehicles[follower].leader = leader
