"""A training aid that puts cars into bad states, so that they learn to recover from them."""

import math
from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.streams import uniform

_MEAN_INTERVAL_S = 100.0  # between two disturbances of a car that may have one
_MAX_SPEED_M_S = 9.0
_MAX_OFFSET_M = 2.4
_MAX_ANGLE_RAD = 0.4
_STALL_PROBABILITY = 0.4
_DRAW_COUNT = 4


@jit_inline
def disturb_car(car: Any, tick: int) -> None:
    """Now and then, push a slow car with room around it sideways, turn it, and perhaps stop it."""
    draw = -_DRAW_COUNT * (tick + 1)  # the driver's own draws are at positive indices
    is_due = uniform(car.rng_key, draw) < STEP_S / _MEAN_INTERVAL_S
    if not (is_due and car.is_isolated and car.speed < _MAX_SPEED_M_S) or car.is_articulated:
        return
    left_m = _MAX_OFFSET_M * (2 * uniform(car.rng_key, draw + 1) - 1) - car.offset_m
    angle = math.atan2(car.sin, car.cos)
    angle += _MAX_ANGLE_RAD * (2 * uniform(car.rng_key, draw + 2) - 1) / max(car.rear_m / 2.5, 1)
    car.x -= left_m * car.sin
    car.y += left_m * car.cos
    car.offset_m += left_m
    car.cos = math.cos(angle)
    car.sin = math.sin(angle)
    if uniform(car.rng_key, draw + 3) < _STALL_PROBABILITY:
        car.speed = car.acceleration = 0.0
