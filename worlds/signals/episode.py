"""The record of one episode's clock and totals."""

import numpy as np
from numpy import int32 as i32

from jostle.worlds.arrays import build_record_dtype

EPISODE = build_record_dtype(
    now_s=i32,  # since its start
    duration_s=i32,
    begin_s=float,  # the scenario's time at its start
    is_over=np.bool_,
    due_count=i32,
    completed_count=i32,
    max_wait_s=i32,
    delay_s=float,  # summed over trips
    # Only the lane model uses the rest.
    rng_key=np.int64,
    draw_count=np.int64,
    slot_count=i32,  # the vehicle slots that have been used
    free_slot=i32,
    # Training varies the demand: it compresses the departure times, and drops some trips.
    time_scale=float,
    keep_fraction=float,
    keep_spread=float,
)
