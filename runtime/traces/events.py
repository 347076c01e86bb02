"""Converts one step of one replica to trace events. docs/traces.md lists their fields."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Outcome, Rows, Status

Event = dict[str, Any]


def compute_digest(rows: Rows, action_bytes: bytes) -> str:
    """Return a 64-bit hex digest of `rows` and of the `action_bytes` that produced them."""
    content = b"".join([action_bytes, *(column.tobytes() for column in rows)])
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def iter_step_events(rows: Rows, actions: Array, action_bytes: bytes) -> Iterator[Event]:
    """Yield a "spawn" for each new life, the "step", and an "end" for each life that ended.

    Args:
        rows: One replica's rows of one step. There must be at least one.
        actions: The actions for the deciding rows.
        action_bytes: The raw actions of the previous step, which produced `rows`.
    """
    # The final row of an ended life may have an earlier tick.
    ticks = rows.tick[rows.deciding] if rows.deciding.any() else rows.tick
    common_fields = {"replica": int(rows.replica[0]), "tick": int(ticks[-1])}
    for row in np.flatnonzero(rows.status == Status.NEW.value):
        yield {
            "event": "spawn",
            **common_fields,
            "life": int(rows.life[row]),
            "seat": int(rows.seat[row]),
        }
    poses = np.column_stack([rows.position, rows.heading]).astype(np.float64)
    ended_rows = np.flatnonzero(~rows.deciding)
    yield {
        "event": "step",
        **common_fields,
        "lives": rows.life.tolist(),
        "poses": poses.round(3).tolist(),
        "rewards": rows.reward.astype(np.float64).round(4).tolist(),
        "deciding": rows.life[rows.deciding].tolist(),
        "actions": actions.tolist(),
        "digest": compute_digest(rows, action_bytes),
    }
    for row in ended_rows:
        outcome = Outcome(rows.outcome[row]).name.lower()
        yield {"event": "end", **common_fields, "life": int(rows.life[row]), "outcome": outcome}
