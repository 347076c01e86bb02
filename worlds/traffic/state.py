"""The mutable state of a `traffic` world, as tables of records."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32  # for indices: numba adds a wraparound check to signed ones

from jostle.worlds.arrays import Array, Arrays, Ints, build_record_dtype
from jostle.worlds.driving.raycast import BOX
from jostle.worlds.traffic.dynamics import BODY


class VehicleStatus(IntEnum):
    """What occupies a seat."""

    ABSENT = 0
    DRIVING = 1
    WRECKED = 2


# Checkpoints store these fields by name, so renaming one needs a migration.
CAR = build_record_dtype(
    rng_key=np.int64,  # the key of this life's random stream
    life=np.int64,
    replica_index=u32,  # a row of `TrafficState.replicas`
    map_index=u32,
    box_index=u32,  # a row of `TrafficState.boxes`
    lane=u32,
    leg=u32,  # the route's current road, as a row of `MapBatch.legs`
    first_leg=u32,
    last_leg=u32,
    parking_space=i32,  # the mask of the reserved parking space, or 0
    steering=f32,
    throttle=f32,
    previous_x=f32,  # the reported pose before the step
    previous_y=f32,
    previous_cos=f32,
    previous_sin=f32,
    reward=f32,
    spawn_slot=np.int16,
    age_steps=np.int16,
    remaining_wreck_steps=np.int16,
    stall_count=np.int16,  # see `update_stall_count`
    toll_steps=np.int16,  # steps spent in the toll zone
    status=np.int8,  # a `VehicleStatus`
    outcome=np.int8,  # an `Outcome`
    on_lane=np.bool_,
    on_border=np.bool_,
    hit_car=np.bool_,
    hit_booth=np.bool_,
    left_toll_early=np.bool_,  # terminates the car in the next step
    shares_toll_timer=np.bool_,
)
REPLICA = build_record_dtype(
    rng_key=np.int64,
    life_count=np.int64,  # lives started so far
    id=i32,
    episode_count=i32,  # episodes started so far
    map_index=u32,
    tick=i32,
    last_tick=i32,  # the tick at which the next episode starts; -1 for never
    agent_count=i32,  # the maximum number of cars and wrecks in this episode
    stall_steps=i32,  # 0 disables stall termination
    first_box=u32,  # `boxes[first_box:first_booth]` are its cars and wrecks
    first_booth=u32,  # `boxes[first_booth:stop_box]` are its toll booths
    stop_box=u32,
    shared_toll_steps=i32,
)


class TrafficState(NamedTuple):
    """The mutable state of all replicas.

    Seat `s` of replica `r` is row `r * seat_count + s` of `cars` and of `bodies`.
    """

    seat_count: int
    replicas: Array  # `REPLICA` records
    cars: Array  # `CAR` records
    bodies: Array  # `BODY` records
    boxes: Array  # `BOX` records for lidar and collisions; derived by `update_boxes`, and not saved
    # [cars, 2]: for each seat's latest collision, its own life and the other car's; -1 if none.
    # It is read only to annotate the step in which it was written, so it is not saved.
    collision_lives: Ints

    @property
    def saved_tables(self) -> Arrays:
        """The tables that a checkpoint stores, by name."""
        return {"replicas": self.replicas, "cars": self.cars, "bodies": self.bodies}


def create_state(replica_count: int, seat_count: int, max_booth_count: int) -> TrafficState:
    """Allocate a state with every seat empty, and boxes for `max_booth_count` booths per map."""
    replicas = np.zeros(replica_count, REPLICA)
    cars = np.zeros(replica_count * seat_count, CAR)
    cars["replica_index"] = np.arange(replica_count).repeat(seat_count)
    bodies = np.zeros(len(cars), BODY)
    boxes = np.zeros(replica_count * (seat_count + max_booth_count), BOX)
    collision_lives = np.full((len(cars), 2), -1, np.int64)
    return TrafficState(seat_count, replicas, cars, bodies, boxes, collision_lives)
