"""Upgrade the saved state of a `grid` world."""

from jostle.worlds.arrays import Arrays

_RENAMED_FIELDS = {
    "replica": "replica_id",
    "stream": "stream_key",
    "draws": "draw_count",
    "last_exit": "last_exit_tick",
    "inside": "walker_count",
    "awake_from": "active_start",
    "awake_to": "active_stop",
    "turn": "phase_rank",
    "crashed": "has_crashed",
}


def migrate_state(state: Arrays) -> Arrays:
    """Convert the state in a checkpoint of format 1 or 2, whose fields had other names."""
    return {_RENAMED_FIELDS.get(key, key): array for key, array in state.items()}
