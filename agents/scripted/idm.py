"""The Intelligent Driver Model's gap term (Treiber, Hennecke and Helbing, 2000)."""

import math

from jostle.worlds.common.jit import jit_inline


@jit_inline
def compute_desired_gap(
    speed: float,
    closing_speed: float,
    min_gap_m: float,
    headway_s: float,
    acceleration_m_s2: float,
    braking_m_s2: float,
) -> float:
    """Return the desired gap to the leader, s* = s₀ + max(0, v T + v Δv / (2 √(A B))), in metres.

    Args:
        speed: v, in m/s.
        closing_speed: Δv, the driver's speed minus the leader's, in m/s.
        min_gap_m: s₀, the gap at standstill.
        headway_s: T, the desired time headway.
        acceleration_m_s2: A, the maximum acceleration.
        braking_m_s2: B, the comfortable deceleration.
    """
    braking_m = speed * closing_speed / (2 * math.sqrt(acceleration_m_s2 * braking_m_s2))
    return min_gap_m + max(speed * headway_s + braking_m, 0.0)
