"""Measure how smoothly cars drive, from the poses in an evaluation's ledger."""

import math

import numpy as np

from jostle.worlds.arrays import Array, build_record_dtype
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.driving.constants import STEP_S
from jostle.worlds.protocol import Ledger, Status

# For one seat: the latest motion of its car, and sums over all of its cars.
SEAT_MOTION = build_record_dtype(
    x=float,
    y=float,
    speed=float,  # m/s along the heading
    acceleration=float,
    age_steps=np.int64,
    jerk_squared_sum=float,
    jerk_count=np.int64,
)
_DIFFERENCE_ORDER = 3  # jerk is the third difference of position


@jit_kernel
def accumulate_jerk(motions: Array, ledger: Ledger) -> None:
    """Add the longitudinal jerk of each step in `ledger` to `motions`, [replicas, seats].

    A car's last step is left out, because it may contain an impact.
    """
    for row, status in enumerate(ledger.status):
        if status > Status.ACTING.value:
            continue
        motion = motions[ledger.replica[row], ledger.seat[row]]
        motion.age_steps = 0 if status == Status.NEW.value else motion.age_steps + 1
        x, y = ledger.position[row]
        heading = ledger.heading[row]
        speed = ((x - motion.x) * math.cos(heading) + (y - motion.y) * math.sin(heading)) / STEP_S
        acceleration = (speed - motion.speed) / STEP_S
        if motion.age_steps >= _DIFFERENCE_ORDER:
            motion.jerk_squared_sum += ((acceleration - motion.acceleration) / STEP_S) ** 2
            motion.jerk_count += 1
        motion.x = x
        motion.y = y
        motion.speed = speed
        motion.acceleration = acceleration


def compute_rms_jerk(motions: Array) -> float:
    """Return the root mean square jerk, in m/s³, over all steps of the given seats."""
    return math.sqrt(motions["jerk_squared_sum"].sum() / max(motions["jerk_count"].sum(), 1))
