"""The layout, normalization and typical ranges of MetaDrive's observation vector.

The `normalize_*` functions are plain Python on floats, so that a world can also compile them.
"""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.driving.constants import MAX_SPEED_KM_H, STEP_S

LIDAR_RAY_COUNT = 72
MOTION_FEATURES = (
    "heading error",
    "speed",
    "steering",
    "last steering",
    "last throttle",
    "yaw rate",
)

# The constants by which MetaDrive normalizes observations.
ROUTE_WIDTH_M = 18.0
MAX_LANE_WIDTH_M = 4.5
CHECKPOINT_RANGE_M = 50.0
MAX_BEND_RADIUS_M = 60.0
_MAX_BEND_ANGLE_RAD = math.radians(135)
_STEERING_SCALE = 60.0

# feature name to (centre, spread) in normal driving
type Ranges = Mapping[str, tuple[float, float]]

_CHECKPOINT_FEATURES = ("ahead", "leftward", "radius", "turn", "bend")
_DEFAULT_RANGES: Ranges = {
    "edge": (0.2, 0.12),
    "side ray across": (0.4, 0.3),
    "side ray": (0.4, 0.3),
    "heading error": (0.5, 0.1),
    "speed": (0.3, 0.2),
    "steering": (0.5, 0.5 / _STEERING_SCALE),
    "last steering": (0.5, 0.4),
    "last throttle": (0.5, 0.4),
    "yaw rate": (0.2, 0.3),
    "lane offset": (0.5, 0.2),
    "line ray across": (0.4, 0.3),
    "line ray": (0.4, 0.3),
    "ahead": (0.75, 0.2),
    "leftward": (0.5, 0.12),
    "radius": (0.1, 0.25),
    "turn": (0.5, 0.4),
    "bend": (0.6, 0.2),
    "lidar": (0.0, 1.0),
    "in toll zone": (0.0, 0.5),
    "toll paid": (0.0, 0.5),
}


class ObservationLayout(NamedTuple):
    """The column range of each part of an observation. A part that a scene lacks is empty."""

    sides: slice  # distances to the route's left and right edges, or the side detector
    motion: slice
    lane: slice  # the lane offset, or the lane-line detector
    navigation: slice  # the checkpoints of the current road and the next
    lidar: slice
    toll: slice


class SensorConfig(NamedTuple):
    """The sensors of a scene's cars. A detector with 0 rays is absent."""

    lidar_range_m: float = 40.0
    side_ray_count: int = 0
    side_range_m: float = 50.0
    lane_line_ray_count: int = 0
    lane_line_range_m: float = 20.0
    has_toll: bool = False  # two toll features replace the navigation features

    @property
    def layout(self) -> ObservationLayout:
        """The column ranges of an observation made with these sensors."""
        boundaries = accumulate(map(len, self._get_feature_names()), initial=0)
        return ObservationLayout(*(slice(start, stop) for start, stop in pairwise(boundaries)))

    def get_ranges(self, overrides: Ranges) -> Floats:
        """Return the centre and spread of each observation value.

        Args:
            overrides: Replacements for the default ranges, by feature name.

        Returns:
            A float32 array of shape [observation size, 2].
        """
        ranges = {**_DEFAULT_RANGES, **overrides}
        return np.array(
            [ranges[name] for part in self._get_feature_names() for name in part], np.float32
        )

    def _get_feature_names(self) -> list[tuple[str, ...]]:
        """Return the feature names in each part of the `ObservationLayout`, in order."""
        return [
            _get_ray_names("side ray", self.side_ray_count) or ("edge", "edge"),
            MOTION_FEATURES,
            _get_ray_names("line ray", self.lane_line_ray_count) or ("lane offset",),
            () if self.has_toll else _CHECKPOINT_FEATURES * 2,
            ("lidar",) * LIDAR_RAY_COUNT,
            ("in toll zone", "toll paid") if self.has_toll else (),
        ]


def _get_ray_names(name: str, ray_count: int) -> tuple[str, ...]:
    """Return a feature name for each ray of a detector.

    The first ray points left and the middle one right. These two get the suffix "across", because
    their typical ranges can differ from the others'.
    """
    return tuple(
        f"{name} across" if ray in (0, ray_count / 2) else name for ray in range(ray_count)
    )


def normalize_speed(speed_m_s: float) -> float:
    """Convert a speed in m/s to MetaDrive's observation value."""
    return (3.6 * speed_m_s + 1) / (MAX_SPEED_KM_H + 1)


def normalize_controls(
    steering: float, throttle: float, heading_change_rad: float
) -> tuple[float, ...]:
    """Return the last four values of `MOTION_FEATURES`, before clipping to [0, 1].

    Args:
        steering: The last steering action, in [-1, 1].
        throttle: The last throttle action, in [-1, 1].
        heading_change_rad: The change of heading during the last step.
    """
    wheel_angle = (steering / _STEERING_SCALE + 1) / 2
    return wheel_angle, (steering + 1) / 2, (throttle + 1) / 2, abs(heading_change_rad) / STEP_S


def normalize_bend(
    radius_m: float, turn: float, angle_rad: float, road_width_m: float
) -> tuple[float, ...]:
    """Return a checkpoint's radius, turn direction and bend angle as observation values.

    Args:
        radius_m: The radius of the road's inner lane; 0 if it is straight.
        turn: 1 for a left bend, -1 for a right bend, 0 for a straight road.
        angle_rad: The angle through which the road turns.
        road_width_m: The total width of its lanes.
    """
    return (
        radius_m / (MAX_BEND_RADIUS_M + road_width_m),
        (1 - turn) / 2,
        (angle_rad / _MAX_BEND_ANGLE_RAD + 1) / 2,
    )
