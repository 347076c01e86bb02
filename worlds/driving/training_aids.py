"""The parts of the training aids that both driving worlds share. MetaDrive has none of them."""

from enum import IntEnum

STALL_SPEED_M_S = 1.0
BLOCKING_STALL_WEIGHT = 3


class GuidanceMode(IntEnum):
    """The target direction that reward shaping uses. See `traffic/reward_shaping.py`."""

    UNGUIDED = 0
    ROAD_HEADING = 1
    WAYPOINTS = 2
    VIRTUAL_ROUNDABOUT = 3
    FIRST_COME_FIRST_SERVED = 4


def update_stall_count(stall_count: int, speed_m_s: float, on_first_road: bool) -> int:
    """Return a car's stall counter after one more step.

    The counter resets when the car reaches `STALL_SPEED_M_S`. It grows faster past the route's
    first road, where a standing car is blocking others and not queueing.
    """
    weight = 1 if on_first_road else BLOCKING_STALL_WEIGHT
    return stall_count + weight if speed_m_s < STALL_SPEED_M_S else 0
