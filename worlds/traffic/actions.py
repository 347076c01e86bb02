"""Application of the agents' actions, and of training's heading noise, to the cars."""

import math

from numpy import float32 as f32

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.streams import uniform
from jostle.worlds.traffic.dynamics import rotate_vector, set_controls
from jostle.worlds.traffic.state import TrafficState


@jit_kernel
def apply_actions(rules: Array, state: TrafficState, car_indices: Ints, actions: Floats) -> None:
    """Record the previous pose of each car in `car_indices`, and set its controls.

    Args:
        rules: The `RULES` record of each map.
        state: The world's state.
        car_indices: The rows of `state.cars` that act.
        actions: Steering and throttle, as [cars, 2]. Values are clipped to [-1, 1], and NaN is 0.
    """
    for row, car_index in enumerate(car_indices):
        car = state.cars[car_index]
        body = state.bodies[car_index]
        car.steering = _clip_action(actions[row, 0])
        car.throttle = _clip_action(actions[row, 1])
        car.previous_x = body.reported_x
        car.previous_y = body.reported_y
        car.previous_cos = body.reported_cos
        car.previous_sin = body.reported_sin
        car.age_steps += 1
        set_controls(body, car.steering, car.throttle, rules[car.map_index].reversing)


@jit_internal
def _clip_action(action: float) -> float:
    """Clip an action value to [-1, 1], and map NaN to 0."""
    return 0.0 if math.isnan(action) else min(max(action, -1.0), 1.0)


@jit_kernel
def add_heading_noise(
    state: TrafficState, car_indices: Ints, heading_std_rad: float, yaw_rate_std_rad_s: float
) -> None:
    """Add uniform noise with the given standard deviations to each car's heading and yaw rate."""
    for car_index in car_indices:
        car = state.cars[car_index]
        body = state.bodies[car_index]
        heading_change = (
            heading_std_rad * math.sqrt(12) * (uniform(car.rng_key, 2 * car.age_steps) - 0.5)
        )
        body.cos, body.sin = rotate_vector(body.cos, body.sin, f32(heading_change))
        body.yaw_rate += (
            yaw_rate_std_rad_s * math.sqrt(12) * (uniform(car.rng_key, 2 * car.age_steps + 1) - 0.5)
        )
