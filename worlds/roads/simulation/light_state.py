"""The run-time state of traffic lights and their detectors."""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.signal_tables import SignalTables

TIME_TOLERANCE_S = 1e-6

# One traffic light in one replica.
LIGHT = build_record_dtype(
    program=i32,
    phase=i32,
    phase_start_s=float,
    decision_s=float,  # when the phase next ends or is extended
    switch_s=float,  # when its time-of-day plan next changes the program
    yellow_end_s=float,  # under a NEMA program or manual control
    is_manual=np.bool_,  # its program runs on, but does not set the signals
    # The two rings of a NEMA program.
    ring_phase=(i32, 2),
    ring_target=(i32, 2),  # the phase that it is changing to, or NONE during a green
    ring_start_s=(float, 2),  # of the green, or of the yellow during a change
    ring_end_s=(float, 2),  # the latest end of the green, or the end of the change
)
DETECTION = build_record_dtype(
    occupied_s=float,  # when a vehicle was last on the detector
    requested_s=float,  # when the last delayed vehicle on it would reach the stop line
    served_s=float,  # when its lane last had green
)


class LightView(NamedTuple):
    """One traffic light's state in one replica."""

    light: Any  # a `LIGHT` record
    states: Ints  # the `SignalState` of each link
    detections: Array  # a `DETECTION` record for each detector


@jit_inline
def is_served(signals: SignalTables, phase: Any, detector_index: int) -> bool:
    """Return whether `phase` serves the lane of one of its program's detectors."""
    return signals.detector_usage[phase.first_usage + detector_index]  # type: ignore[no-any-return]
