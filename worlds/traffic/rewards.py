"""MetaDrive 0.4.3's reward function."""

from typing import Any

from jostle.worlds.common.jit import jit_internal
from jostle.worlds.traffic.dynamics import MAX_SPEED_M_S
from jostle.worlds.traffic.navigation import compute_longitudinal_position

# A terminal reward replaces the step's driving reward.
ARRIVAL_REWARD = 10.0
FAILURE_REWARD = -10.0

_TOLL_OVERSPEED_PENALTY = 0.5


@jit_internal
def compute_driving_reward(
    car: Any, body: Any, reference_lane: Any, speed_reward: float, speed_m_s: float
) -> float:
    """Return the metres advanced along `reference_lane` in the last step, plus a speed term.

    The speed term is `speed_reward` at the maximum speed.
    """
    progress_m = compute_longitudinal_position(reference_lane, body.reported_x, body.reported_y)
    progress_m -= compute_longitudinal_position(reference_lane, car.previous_x, car.previous_y)
    return progress_m + speed_reward * speed_m_s / MAX_SPEED_M_S


@jit_internal
def compute_overspeed_reward(speed_m_s: float) -> float:
    """Return the negative reward that replaces the driving reward when speeding in a toll zone."""
    return -_TOLL_OVERSPEED_PENALTY * speed_m_s / MAX_SPEED_M_S
