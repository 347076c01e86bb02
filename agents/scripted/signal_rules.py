"""Rule-based signal controllers. Each maps observations, [rows, size], to actions, [rows].

They see the same detectors as a learned policy, and the world's timing rules bind them too. Action
0 keeps the current phase, which wins every tie.
"""

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.signals.control.observation_layout import OBSERVATION

_MAX_GREEN_MIN = 1.0
_MIN_CALL = 0.5  # the root of the weighted number of vehicles that call or extend a phase


def select_scheduled_phase(observations: Floats) -> Ints:
    """`fixed-time`: follow the file's plan, with its phase durations and its offset."""
    return _select_best(_get_records(observations)["candidates"]["is_scheduled"])


def select_actuated_phase(observations: Floats) -> Ints:
    """`actuated`: go through the phases in order, skipping those that no vehicle calls.

    A green ends at a gap in its traffic, or after a minute. Without a call, it stays.
    """
    records = _get_records(observations)
    candidates = records["candidates"]
    is_flowing = candidates["moving_within_35m"][:, 0] > _MIN_CALL
    is_extended = is_flowing & (records["junction"]["green_time"] < _MAX_GREEN_MIN)
    is_called = (candidates["gained"] > _MIN_CALL) & ~is_extended[:, None]
    return _select_best(is_called * (1 - candidates["cycle_position"]))


def select_max_pressure_phase(observations: Floats) -> Ints:
    """`max-pressure`: serve the phase whose demand most exceeds the queues on its exits."""
    return _select_best(_get_records(observations)["candidates"]["pressure"])


def select_max_demand_phase(observations: Floats) -> Ints:
    """`greedy`: serve the phase that lets the most halted and approaching vehicles go."""
    return _select_best(_get_records(observations)["candidates"]["demand"])


def _get_records(observations: Floats) -> Array:
    return np.ascontiguousarray(observations, np.float32).view(OBSERVATION)[:, 0]


def _select_best(scores: Floats) -> Ints:
    actions: Ints = scores.argmax(axis=1)
    return actions
