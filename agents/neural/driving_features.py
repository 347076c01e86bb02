"""Policy inputs for driving: lidar proximity and closing speed, signed speed, and wait times."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from jostle.agents.neural.features import Features
from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError

PROXIMITY_SCALE_M = 3.0  # a ray of this length has a proximity of about 1
MIN_RAY_M = 0.9  # half a car's width; shorter rays come only from a crash
CHANGE_SCALE_M = 2.0  # larger changes saturate: most come from a ray slipping off an edge
CHANGE_FALLOFF_M = 10.0  # changes beyond this distance are attenuated
SCALED_LIMIT = 7.0  # clips the lane-line rays, which jump when they hit nothing
WAIT_SCALE_STEPS = 20  # wait times are divided by this
MAX_WAIT_STEPS = 100  # wait times are clipped to this


class DrivingTraits(BaseModel, allow_inf_nan=False):
    """The population traits that locate lidar, speed, throttle and toll values in observations."""

    lidar_start: int = Field(0, ge=0)  # index of the first ray; each is distance / range
    lidar_rays: int = Field(0, ge=0)
    lidar_range_m: float = Field(1.0, gt=0)
    speed_index: int = Field(0, ge=0)
    standing_below: float | None = None  # observed speed below which the car is standing
    # Index of the latest throttle, if speed is unsigned and negative throttle reverses.
    reversing_throttle_index: int | None = Field(None, ge=0)
    may_brake: bool = False  # in some of its scenes, negative throttle is a brake instead
    # Index of the toll-zone flag. The next value is replaced by the steps spent in the zone.
    toll_index: int | None = Field(None, ge=0)


class _FeatureConfig(NamedTuple):
    """The constant parameters of `_fill_features`."""

    lidar_start: int
    lidar_range_m: float
    speed_index: int
    speed_centre: np.float32
    speed_gain: np.float32
    standing_below: float
    throttle_index: int  # −1 unless the car can reverse
    may_brake: bool
    decision_steps: int  # world steps between decisions


class DrivingFeatures(Features):
    """Replaces lidar distances by proximities, and adds each ray's change and the standing time.

    It also signs the speed where cars can reverse, and counts the steps spent in a toll zone.
    """

    def __init__(
        self, traits: Mapping[str, Any], centre: Floats, gain: Floats, training: bool
    ) -> None:
        driving = validate_options(DrivingTraits, traits)
        action_repeat = traits["action_repeat"]
        last_ray = driving.lidar_start + driving.lidar_rays - 1
        throttle = driving.reversing_throttle_index
        self._toll_index = toll = driving.toll_index
        wait_index = 0 if toll is None else toll + 1
        if max(last_ray, driving.speed_index, throttle or 0, wait_index) >= len(centre):
            raise InputError(
                f"a lidar, speed, throttle or toll index exceeds the observation size {len(centre)}"
            )
        self.extra_input_count = driving.lidar_rays + 1
        self.limit = SCALED_LIMIT if driving.lidar_rays else math.inf
        # Each ray is compared with its value `action_repeat` world steps earlier.
        self._scan_shape = (1 if training else action_repeat), driving.lidar_rays
        self._config = _FeatureConfig(
            driving.lidar_start,
            driving.lidar_range_m,
            driving.speed_index,
            centre[driving.speed_index],
            gain[driving.speed_index],
            -math.inf if driving.standing_below is None else driving.standing_below,
            -1 if throttle is None else throttle,
            driving.may_brake,
            action_repeat if training else 1,
        )

    def allocate_memory(self, slots: int) -> Arrays:
        memory = {
            "rays_m": np.zeros((slots, *self._scan_shape), np.float32),  # ring buffer of scans
            "stood": np.zeros(slots, np.int64),  # world steps since the car last moved
            "speed": np.zeros(slots, np.float32),  # negative while it rolls backwards
        }
        # Allocate the toll counter only if needed: other policies' checkpoints do not store it.
        return memory if self._toll_index is None else memory | {"waited": np.zeros(slots, int)}

    def fill_inputs(
        self, inputs: Floats, observation: Floats, memory: Arrays, slot: Ints, age: Ints
    ) -> None:
        state = memory["rays_m"], memory["stood"], memory["speed"]
        _fill_features(self._config, inputs, observation, *state, slot, age)
        if (index := self._toll_index) is not None:
            steps = self._config.decision_steps * (observation[:, index] > 0.5)
            inputs[:, index + 1] = _count_toll_steps(steps, memory["waited"], slot, age)


@jit_kernel
def _fill_features(
    config: _FeatureConfig,
    inputs: Floats,
    observation: Floats,
    rays_m: Floats,
    standing_steps: Ints,
    last_speed: Floats,
    slots: Ints,
    ages: Ints,
) -> None:
    """Write each row's lidar, speed and standing-time inputs, and update its slot's memory."""
    size = observation.shape[1]
    _, scan_count, ray_count = rays_m.shape
    start = config.lidar_start
    range_m = np.float32(config.lidar_range_m)
    proximity_scale_m = np.float32(PROXIMITY_SCALE_M)
    min_ray_m = np.float32(MIN_RAY_M)
    scale = np.float32(CHANGE_SCALE_M)
    falloff_m = np.float32(CHANGE_FALLOFF_M)
    for row, slot in enumerate(slots):
        if ages[row] == 0:
            standing_steps[slot] = last_speed[slot] = 0
            for ray in range(ray_count):
                rays_m[slot, :, ray] = max(observation[row, start + ray] * range_m, min_ray_m)
        ring_index = ages[row] % scan_count
        # Unsigned indices cannot wrap around, which lets this loop be vectorised.
        for ray in range(np.uint64(ray_count)):
            distance_m = max(observation[row, np.uint64(start) + ray] * range_m, min_ray_m)
            previous_m = rays_m[slot, ring_index, ray]
            rays_m[slot, ring_index, ray] = distance_m
            closing = scale * (previous_m - distance_m) / (scale + abs(previous_m - distance_m))
            inputs[row, np.uint64(start) + ray] = (
                proximity_scale_m / distance_m - proximity_scale_m / range_m
            )
            inputs[row, np.uint64(size) + ray] = (
                closing * falloff_m / max(min(distance_m, previous_m), falloff_m)
            )
        speed = observation[row, config.speed_index]
        if config.throttle_index >= 0:
            throttle = observation[row, config.throttle_index] - 0.5
            is_reversing = _is_reversing(config, throttle, speed, last_speed[slot])
            last_speed[slot] = -speed if is_reversing else speed
            if is_reversing:
                centred = -speed - config.speed_centre
                inputs[row, config.speed_index] = centred * config.speed_gain
        standing_steps[slot] = (speed < config.standing_below) * (
            standing_steps[slot] + config.decision_steps
        )
        inputs[row, size + ray_count] = min(standing_steps[slot], MAX_WAIT_STEPS) / WAIT_SCALE_STEPS


@jit_kernel
def _count_toll_steps(steps: Ints, toll_steps: Ints, slots: Ints, ages: Ints) -> Floats:
    """Update each slot's consecutive steps in the toll zone, and return each row's scaled count."""
    counts = np.empty(len(slots), np.float32)
    for row, slot in enumerate(slots):
        toll_steps[slot] = steps[row] + toll_steps[slot] * (ages[row] > 0 and steps[row] > 0)
        counts[row] = min(toll_steps[slot], MAX_WAIT_STEPS) / WAIT_SCALE_STEPS
    return counts


@jit_internal
def _is_reversing(config: _FeatureConfig, throttle: float, speed: float, last_speed: float) -> bool:
    """Infer whether the car moves backwards, from its throttle and the change in unsigned speed."""
    speed_change = speed - abs(last_speed)
    if not config.may_brake:
        return throttle * speed_change < 0
    # At high speed, tyre friction slows a car despite throttle, so only a speed gain is
    # informative.
    if speed_change <= 0:
        return last_speed < 0
    return throttle < 0 and last_speed < config.standing_below * config.decision_steps
