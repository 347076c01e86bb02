"""The jerk that a driving evaluation reports."""

import numpy as np
import pytest

from jostle.worlds.driving.constants import STEP_S
from jostle.worlds.driving.jerk import SEAT_MOTION, accumulate_jerk, compute_rms_jerk
from jostle.worlds.protocol import Ledger, Status


def make_life(jerk_m_s3, heading, step_count=20):
    """Return the ledger of a car that has a constant jerk, and is then stopped by a crash."""
    distances_m = jerk_m_s3 * (STEP_S * np.arange(step_count)) ** 3 / 6
    distances_m[-1] = distances_m[-2]
    position = 30 + np.outer(distances_m, [np.cos(heading), np.sin(heading)])
    status = np.array([Status.NEW, *[Status.ACTING] * (step_count - 2), Status.ENDED], np.int8)
    zeros = np.zeros(step_count, np.int32)
    ledger = Ledger._make([zeros] * len(Ledger._fields))
    return ledger._replace(status=status, position=position, heading=np.full(step_count, heading))


def test_jerk_spans_fragments_but_not_lives_or_impacts():
    motions = np.zeros((1, 1), SEAT_MOTION)
    for life in make_life(3, heading=1.0), make_life(-4, heading=-2.0):
        is_first_fragment = np.arange(20) < 8
        accumulate_jerk(motions, life.select(is_first_fragment))
        accumulate_jerk(motions, life.select(~is_first_fragment))
    assert compute_rms_jerk(motions) == pytest.approx(np.sqrt((3**2 + 4**2) / 2))
