"""Store a trace's rows as records in a file, so that memory does not grow with its length."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import numpy as np

from jostle.worlds.arrays import Array, Bools, Floats, Ints

CHUNK_ROWS = 200_000
MAX_ACTION_DIMS = 4
SAMPLE_DTYPE = np.dtype(
    [
        ("life", "i4"),  # index in `TraceIndex.lives`
        ("row_index", "i4"),  # among the rows of its life
        ("tick", "i4"),
        ("position", "f4", 2),
        ("heading", "f4"),
        ("reward", "f4"),
        ("action", "f2", MAX_ACTION_DIMS),  # NaN where there is none
        # Relative to the life's previous row:
        ("elapsed_ticks", "i4"),
        ("previous_position", "f4", 2),
        ("distance", "f4"),
        ("reported_speed", "f4"),  # in units per second; NaN if the world reports none
    ]
)


class SampleSpool:
    """A buffered writer and reader of `SAMPLE_DTYPE` records, backed by the empty file `spool`."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self.latest: Array = np.zeros(0, SAMPLE_DTYPE)  # each life's last flushed row
        self.views: Floats = np.zeros((0, 4), np.float32)  # boxes; moves between them have length 0
        self.action_dims = 0
        self.has_discrete_actions = False
        self.min_position = np.full(2, np.inf)
        self.max_position = np.full(2, -np.inf)
        self._reset_buffers()

    def add_step(self, step: dict[str, Any], life_indices: dict[int, int]) -> None:
        """Append the rows of a "step" event. `life_indices` maps life ids to trace-wide indices."""
        lives = step["lives"]
        first_row = len(self._lives)
        if len(step["deciding"]) == len(lives):
            self._action_rows += range(first_row, first_row + len(lives))
        else:
            deciding = set(step["deciding"])
            self._action_rows += [
                row for row, life in enumerate(lives, first_row) if life in deciding
            ]
        self._lives += map(life_indices.__getitem__, lives)
        self._ticks += [step["tick"]] * len(lives)
        # Flat lists: the garbage collector would repeatedly traverse a list for each row.
        self._poses += chain.from_iterable(step["poses"])
        self._rewards += step["rewards"]
        self._speeds += step.get("speeds", ())
        if actions := step["actions"]:
            self.has_discrete_actions = not isinstance(actions[0], list)
            self._actions += actions if self.has_discrete_actions else chain.from_iterable(actions)
        if len(self._lives) >= CHUNK_ROWS:
            self.flush_chunk()

    def flush_chunk(self) -> None:
        """Write the buffered rows to the file, sorted by life, and update the position bounds."""
        if not self._lives:
            return
        chunk = self._build_chunk()
        chunk = chunk[np.argsort(chunk["life"], kind="stable")]
        self._link_previous_rows(chunk)
        self.min_position = np.minimum(self.min_position, chunk["position"].min(axis=0))
        self.max_position = np.maximum(self.max_position, chunk["position"].max(axis=0))
        self._spool.write(chunk.tobytes())
        self._reset_buffers()

    def __iter__(self) -> Iterator[Array]:
        """Yield the flushed records in chunks. Each life's rows come in tick order."""
        self._spool.seek(0)
        while content := self._spool.read(CHUNK_ROWS * SAMPLE_DTYPE.itemsize):
            yield np.frombuffer(content, SAMPLE_DTYPE)

    def _reset_buffers(self) -> None:
        self._lives: list[int] = []
        self._ticks: list[int] = []
        self._poses: list[float] = []
        self._rewards: list[float] = []
        self._speeds: list[float] = []
        self._action_rows: list[int] = []
        self._actions: list[float] = []

    def _build_chunk(self) -> Array:
        chunk = np.zeros(len(self._lives), SAMPLE_DTYPE)
        poses = np.nan_to_num(np.array(self._poses, np.float32).reshape(-1, 3), posinf=0, neginf=0)
        chunk["life"] = self._lives
        chunk["tick"] = self._ticks
        chunk["position"] = poses[:, :2]
        chunk["heading"] = poses[:, 2]
        chunk["reward"] = self._rewards
        chunk["reported_speed"] = self._speeds if len(self._speeds) == len(chunk) else np.nan
        chunk["action"] = np.nan
        if self._actions:
            actions = np.array(self._actions, np.float32).reshape(len(self._action_rows), -1)
            actions = actions[:, :MAX_ACTION_DIMS]
            self.action_dims = actions.shape[1]
            chunk["action"][self._action_rows, : self.action_dims] = actions.clip(-60_000, 60_000)
        return chunk

    def _link_previous_rows(self, chunk: Array) -> None:
        """Fill in the fields that depend on a life's previous row. `chunk` is sorted by life."""
        life = chunk["life"]
        padding = np.zeros(max(life[-1] + 1 - len(self.latest), 0), SAMPLE_DTYPE)
        padding["row_index"] = padding["tick"] = -1
        self.latest = np.concatenate([self.latest, padding])
        is_group_start = np.diff(life, prepend=-1) > 0
        row = np.arange(len(chunk))
        rank = row - np.maximum.accumulate(row * is_group_start)
        chunk["row_index"] = self.latest["row_index"][life] + 1 + rank
        # Make each life's ticks strictly increasing: a final row may repeat the previous tick.
        earliest = np.maximum(chunk["tick"] - rank, self.latest["tick"][life] + 1)
        chunk["tick"] = rank + _accumulate_group_max(earliest, life)

        previous = np.roll(chunk, 1)
        previous[is_group_start] = self.latest[life[is_group_start]]
        is_first_row = chunk["row_index"] == 0
        previous[is_first_row] = chunk[is_first_row]
        chunk["elapsed_ticks"] = chunk["tick"] - previous["tick"]
        chunk["previous_position"] = previous["position"]
        is_same_view = ~self._is_view_change(previous["position"], chunk["position"])
        chunk["distance"] = np.hypot(*(chunk["position"] - previous["position"]).T) * is_same_view
        is_group_end = np.roll(is_group_start, -1)
        self.latest[life[is_group_end]] = chunk[is_group_end]

    def _is_view_change(self, starts: Floats, ends: Floats) -> Bools:
        """Return whether each move starts in one view (such as a storey) and ends in another."""
        x, y = np.array([starts.T, ends.T]).swapaxes(0, 1)
        in_any_view = np.zeros(x.shape, np.bool_)
        in_same_view = np.zeros(len(starts), np.bool_)
        for left, bottom, right, top in self.views:
            inside = (left <= x) & (x <= right) & (bottom <= y) & (y <= top)
            in_any_view |= inside
            in_same_view |= inside[0] & inside[1]
        changes: Bools = in_any_view[0] & in_any_view[1] & ~in_same_view
        return changes


def pack_keys(high: Ints | int, low: Ints | int) -> Ints:
    """Combine two arrays of values in [0, 2**31) into keys that sort by `high`, then `low`."""
    keys: Ints = np.asarray(high, np.int64) << 32 | low
    return keys


def _accumulate_group_max(values: Ints, groups: Ints) -> Ints:
    """Return the running maximum of `values`, in [0, 2**32), within each of the sorted `groups`."""
    offsets = pack_keys(groups, 0)
    maxima: Ints = np.maximum.accumulate(values + offsets) - offsets
    return maxima
