"""Sample the first replica of a trace into animation frames."""

import math
import tempfile
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from jostle.runtime.traces.files import Trace
from jostle.tools.rendering.samples import pack_keys
from jostle.tools.rendering.trace_index import TraceIndex
from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.inputs import InputError


class Frame(NamedTuple):
    """The visible state of a replica at one tick."""

    tick: int
    lives: Ints  # the visible lives, as indices in `ReplicaFrames.lives`
    poses: Floats  # [lives, 3]: x, y and heading
    signals: dict[int, int]  # `Signal` values, by signal index
    outcome_counts: Counter[str | None]  # of the lives that have ended so far
    closed: list[str]  # names in the geometry's `closable_areas`


class ReplicaFrames:
    """The frames of a trace's first replica, which may be iterated more than once.

    There is a frame for each tick that has a row, and a final frame with the lives that did not
    arrive. A failed life stays visible for the world's `linger_ticks`, or to the end if it is
    trapped.

    Args:
        trace: The trace to read.
        ticks: The ticks to include; all by default.
        max_frames: If there are more frames than this, keep every nth one and the last.

    Raises:
        InputError: The trace is damaged, or has no step within `ticks`.
    """

    def __init__(
        self, trace: Trace, ticks: range | None = None, max_frames: int | None = None
    ) -> None:
        ticks = range(2**31) if ticks is None else ticks
        with tempfile.TemporaryFile() as spool:
            index = TraceIndex(trace, spool, first_replica_only=True)
            # Ticks restart in each training episode, so a time is a packed episode and tick.
            self._episode_by_life = np.array([life.episode for life in index.lives])
            times = [time for time in self._find_times(index) if _get_tick(time) in ticks]
            if not times:
                raise InputError(f"{trace.path} has no tick from {ticks.start} to {ticks.stop - 1}")
            stride = math.ceil(len(times) / (max_frames or len(times)))
            self._times = np.unique([*times[::stride], times[-1]])
            self._rows = np.concatenate(list(map(self._select_rows, index.samples)))
        self.world = index.world
        self.labels = index.labels
        self.geometry = index.geometries[index.episodes[0].geometry_index]
        self.lives = index.lives
        self.start_time_s = index.start_time_s
        self._signal_changes = [
            (int(pack_keys(episode.index, tick)), dict(zip(changed, states, strict=True)))
            for episode in index.episodes
            for tick, changed, states in episode.signals
        ]
        self._closures = [
            (int(pack_keys(episode.index, tick)), names)
            for episode in index.episodes
            for tick, names in [(0, []), *episode.closures]
        ]
        first_ticks = np.array([life.first_tick for life in self.lives])
        self._start_times = pack_keys(self._episode_by_life, first_ticks)
        self._end_times = self._get_row_times(index.samples.latest)
        self._removal_times = self._compute_removal_times()

    def __iter__(self) -> Iterator[Frame]:
        frame_indices = np.searchsorted(self._times, self._get_row_times(self._rows))
        rows_by_frame = np.split(
            self._rows[np.argsort(frame_indices, kind="stable")],
            np.bincount(frame_indices, minlength=len(self._times)).cumsum()[:-1],
        )
        outcomes = np.array([life.end_outcome for life in self.lives], object)
        poses = np.zeros((len(self.lives), 3), np.float32)
        signals: dict[int, int] = {}
        pending_changes = self._signal_changes[::-1]
        for time, rows in zip(self._times.tolist(), rows_by_frame, strict=True):
            poses[rows["life"]] = np.column_stack([rows["position"], rows["heading"]])
            while pending_changes and pending_changes[-1][0] <= time:
                signals = signals | pending_changes.pop()[1]
            lives = np.flatnonzero((self._start_times <= time) & (time < self._removal_times))
            outcome_counts = Counter(outcomes[self._end_times <= time].tolist())
            _, closed = self._closures[bisect(self._closures, time, key=itemgetter(0)) - 1]
            yield Frame(_get_tick(time), lives, poses[lives], signals, outcome_counts, closed)

    def _get_row_times(self, rows: Array) -> Ints:
        return pack_keys(self._episode_by_life[rows["life"]], rows["tick"])

    def _find_times(self, index: TraceIndex) -> list[int]:
        """Return the sorted times of all frames, including the final one."""
        chunk_times = [np.unique(self._get_row_times(chunk)) for chunk in index.samples]
        times: list[int] = np.unique(np.concatenate(chunk_times)).tolist()
        return [*times, times[-1] + 1]

    def _select_rows(self, chunk: Array) -> Array:
        """Keep each life's last row before each frame, so that memory is bounded by the frames."""
        frame_indices = np.searchsorted(self._times, self._get_row_times(chunk))
        keys = pack_keys(chunk["life"], frame_indices)
        is_last = np.append(keys[:-1] != keys[1:], True)
        rows: Array = chunk[is_last & (frame_indices < len(self._times))]
        return rows

    def _compute_removal_times(self) -> Ints:
        """Return the first time at which each life is no longer visible."""
        visible_ticks = []
        for life in self.lives:
            if life.stays:
                visible_ticks.append(2**31)
            elif life.end_outcome and self.labels.is_incident(life.end_outcome):
                visible_ticks.append(max(self.labels.linger_ticks, 1))
            else:
                visible_ticks.append(1)
        removal_times: Ints = self._end_times + visible_ticks
        has_arrived = np.array([life.end_outcome == "arrived" for life in self.lives])
        last_time = self._end_times.max()
        removal_times[(removal_times == last_time + 1) & ~has_arrived] += 1  # for the final frame
        return removal_times


def _get_tick(time: int) -> int:
    return time & 0xFFFF_FFFF
