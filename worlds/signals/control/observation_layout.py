"""The layout of a signal's observation, and its action space."""

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Floats, build_record_dtype

CANDIDATE_COUNT = 4  # an action selects one of these phases, of which the first is the current one
OBSERVATION_BOUND = 10.0  # every value is clipped to ± this

# An *arrival profile* is a vector of numbers of vehicles, with these indices.
PROFILE_HALTED = 0
PROFILE_MOVING = 1  # six bins, centred on 0, 2, 4, 6, 10 and 14 s before the stop line
PROFILE_UPSTREAM = 7  # at the green lights of the signals upstream, the nearer the more
PROFILE_FLOW = 8  # that crossed the stop line in 10 s, on average over the last few minutes
PROFILE_SIZE = 9

# A candidate phase. A count is the square root of a number of vehicles on the lanes that it serves.
CANDIDATE = build_record_dtype(
    # The arrival profiles of the links that it would turn green, and red. For the current phase,
    # they are those of the links that are green, and red. A number n is given as n / √(1 + n).
    started=(f32, PROFILE_SIZE),
    stopped=(f32, PROFILE_SIZE),
    halted=f32,
    longest_queue=f32,  # halted on one lane
    moving_within_35m=f32,
    speed=f32,  # the mean of those, in units of 10 m/s
    demand=f32,  # halted, or moving within 60 m, and not on a stalled lane that would stay so
    gained=f32,  # the part of `demand` that the current phase does not serve
    lost=f32,  # the current phase's `demand` that this one does not serve
    permissive=f32,  # the part of `demand` that must yield
    protected=f32,  # the part of `demand` that must yield now, and would not
    halted_inside=f32,  # in the junction, on the links to which it gives priority
    exit_blocked=f32,  # the part of `demand` whose exit lane has a queue within 30 m
    stalled=f32,  # halted on lanes whose first vehicle stands at a green light
    relieved=f32,  # halted on stalled lanes to which this phase gives more right of way
    pressure=f32,  # `demand` minus the queues on the exit lanes
    lane_count=f32,  # its square root
    saturation=f32,  # the highest fraction of a detector's length that a queue fills
    red_wait=f32,  # the longest wait at a red light that it would end, in minutes
    cycle_position=f32,  # the number of phases from the current one, over the signal's number
    is_scheduled=f32,  # 1 if the file's fixed-time plan shows it now
)
JUNCTION = build_record_dtype(
    green_time=f32,  # since the current green began, in minutes up to 2; negative in the yellow
    halted=f32,  # counts, on all approaches
    moving=f32,
    halted_inside=f32,
    exit_halted=f32,  # on all exit lanes
    # 0 for an action that would only keep the current phase, as action 0 does: in the yellow and
    # the minimum green, and where the signal has fewer phases.
    action_mask=(f32, CANDIDATE_COUNT),
)
OBSERVATION = build_record_dtype(candidates=(CANDIDATE, CANDIDATE_COUNT), junction=JUNCTION)
OBSERVATION_SIZE = OBSERVATION.itemsize // np.dtype(f32).itemsize
ACTION_MASK_START = OBSERVATION_SIZE - CANDIDATE_COUNT
# Only the rules use these two. A policy gets them scaled to almost nothing, so that it does not
# depend on the file's plan.
_PLAN_FIELDS = ("cycle_position", "is_scheduled")
_PLAN_FIELD_SPREAD = 1000.0
_COUNT_FIELDS = ("halted", "demand", "pressure")


def get_input_scales() -> tuple[Floats, Floats]:
    """Return the centre and the spread of each value, by which a policy normalizes it."""
    centre = np.zeros(1, OBSERVATION)
    spread = np.ones(OBSERVATION_SIZE, f32).view(OBSERVATION)
    for name in _COUNT_FIELDS:
        centre["candidates"][name] = 1
    centre["candidates"]["lane_count"] = 1.5
    centre["junction"]["halted"] = centre["junction"]["moving"] = 2
    for name in ("started", "stopped", "saturation", "red_wait"):
        spread["candidates"][name] = 0.5
    spread["junction"]["green_time"] = 0.5
    for name in _PLAN_FIELDS:
        spread["candidates"][name] = _PLAN_FIELD_SPREAD
    return centre.view(f32), spread.view(f32)
