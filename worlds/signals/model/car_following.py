"""Krauss's car-following model, in the discrete form that SUMO uses for steps of 1 s."""

import math
from typing import Any

import numpy as np
from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline

DECELERATION_M_S2 = f32(4.5)  # SUMO's default for a passenger car
HALTING_SPEED_M_S = f32(0.1)  # below this, SUMO counts a vehicle as waiting


@jit_inline
def compute_braking_distance(speed: Any) -> Any:
    """Return the metres that a vehicle covers if it starts to brake in the next step."""
    step_count = np.floor(speed / DECELERATION_M_S2)
    return step_count * (speed - DECELERATION_M_S2 * (step_count + f32(1)) * f32(0.5))


@jit_inline
def compute_safe_speed(gap_m: Any, headway_s: Any) -> Any:
    """Return the highest speed from which a vehicle stops within `gap_m`, after `headway_s`."""
    gap_m = max(f32(gap_m), f32(0))
    headway_s = f32(headway_s)
    offset = headway_s - f32(0.5)
    step_count = np.floor(math.sqrt(offset * offset + f32(2) * gap_m / DECELERATION_M_S2) - offset)
    covered_m = DECELERATION_M_S2 * step_count * (f32(0.5) * step_count + offset)
    return DECELERATION_M_S2 * step_count + (gap_m - covered_m) / (step_count + headway_s)


@jit_inline
def compute_stop_speed(gap_m: Any) -> Any:
    """Return the highest speed for the next step from which a vehicle stops within `gap_m`."""
    return compute_safe_speed(gap_m, 1)


@jit_inline
def compute_follow_speed(vehicle: Any, distance_m: Any, leader_speed: Any) -> Any:
    """Return the safe speed of `vehicle` behind a leader whose rear is `distance_m` ahead."""
    gap_m = distance_m - vehicle.min_gap_m + compute_braking_distance(leader_speed)
    return compute_safe_speed(gap_m, vehicle.headway_s)


@jit_inline
def compute_approach_speed(distance_m: Any, target_speed: Any) -> Any:
    """Return the highest speed from which a vehicle slows to `target_speed` in `distance_m`."""
    return max(
        target_speed, compute_stop_speed(distance_m + compute_braking_distance(target_speed))
    )


@jit_inline
def get_desired_speed(vehicle: Any, lane: Any) -> Any:
    """Return the speed at which `vehicle` would drive on `lane` if it were alone."""
    return min(lane.speed_limit * vehicle.speed_factor, vehicle.max_speed)


@jit_inline
def get_rear_m(vehicle: Any) -> Any:
    """Return the position of the rear of `vehicle`, which is negative on an earlier lane."""
    return vehicle.position_m - vehicle.length_m
