"""The time step and the vehicle limits that the simulation, the task and the drivers share."""

from jostle.worlds.common.jit import jit_inline

STEP_S = 0.2
ACCELERATION_M_S2 = 2.6  # at throttle 1
BRAKING_M_S2 = 7.0  # at throttle −1
FIRM_BRAKING_M_S2 = 3.5  # a driver who needs more than this to stop is assumed to continue
MAX_CURVATURE = 0.3  # 1/m; limits steering at low speed
MAX_LATERAL_M_S2 = 6.0  # limits steering at high speed
MIN_GAP_M = 2.0  # desired bumper-to-bumper gap at standstill
FAR_M = 1e4  # the distance to an object that does not exist


@jit_inline
def compute_max_curvature(speed: float) -> float:
    """Return the curvature, in 1/m, that a steering action of 1 commands at `speed` (m/s)."""
    return min(MAX_CURVATURE, MAX_LATERAL_M_S2 / (speed * speed + 1e-6))


@jit_inline
def compute_aim_distance(speed: float, length_m: float) -> float:
    """Return the pure-pursuit lookahead distance, in metres, at `speed` (m/s)."""
    return 2.5 + 0.15 * max(length_m - 5.0, 0.0) + 0.45 * speed


@jit_inline
def compute_required_deceleration(closing_speed: float, gap_m: float) -> float:
    """Return the deceleration (m/s²) that cancels `closing_speed` within `gap_m`.

    The result is capped at 1.5 × `BRAKING_M_S2`.
    """
    return min(max(closing_speed, 0.0) ** 2 / (2 * max(gap_m, 0.05)), 1.5 * BRAKING_M_S2)
