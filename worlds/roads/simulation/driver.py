"""What makes a driver human: a desired time gap that drifts, and a lag in perceiving the leader.

Both change only what the driver observes. Together they make dense traffic unstable, so that
stop-and-go waves form and a queue discharges more slowly than free traffic flows.
"""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.simulation.occupancy import Leader, make_leader
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.streams import uniform

_HEADWAY_INTERVAL_S = 12.0  # between two targets
_HEADWAY_SPREAD_S = 0.4  # the furthest that a target is from the driver's mean
_HEADWAY_RATE = 0.1  # the fastest change, in seconds per second
_FIRST_HEADWAY_DRAW = 16  # the earlier indices of a car's random stream are used at its insertion
_ALERT_RANGE_M = 45.0  # nearer to a green signal, a driver watches it, and reacts sooner


@jit_inline
def update_desired_headway(car: Any, bounds: tuple[float, float], tick: int) -> None:
    """Move `car.headway_s` towards a target, which is drawn again at regular intervals.

    The target lies near the driver's own mean, and within `bounds`. This follows the
    two-dimensional IDM of Jiang et al. (2014).
    """
    interval = int((tick - car.depart_tick) * STEP_S / _HEADWAY_INTERVAL_S)
    sample = uniform(car.rng_key, _FIRST_HEADWAY_DRAW + interval)
    target_s = car.mean_headway_s + _HEADWAY_SPREAD_S * (2 * sample - 1)
    change_s = min(max(target_s, bounds[0]), bounds[1]) - car.headway_s
    max_change_s = _HEADWAY_RATE * STEP_S
    car.headway_s += min(max(change_s, -max_change_s), max_change_s)


@jit_inline
def perceive_leader(car: Any, leader: Leader, other: Any) -> Leader:
    """Update and return the driver's view of `leader`, which lags by `car.reaction_s`.

    `other` is the leader's record. A new leader, and a gap that shrinks, are seen at once.
    """
    reaction_s = car.reaction_s * min(max(car.green_m / _ALERT_RANGE_M, 0.0), 1.0)
    weight = STEP_S / (STEP_S + reaction_s) if other.life == car.leader_life else 1.0
    car.leader_life = other.life
    car.perceived_acceleration += weight * (other.acceleration - car.perceived_acceleration)
    car.perceived_speed += weight * (leader.speed - car.perceived_speed)
    car.perceived_gap_m += weight * (leader.gap_m - car.perceived_gap_m)
    car.perceived_gap_m = min(car.perceived_gap_m, leader.gap_m)
    return make_leader(leader.seat, car.perceived_gap_m, car.perceived_speed)
