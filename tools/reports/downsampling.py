"""Select the rows of a trace that fit in a page, giving priority to those near incidents."""

import math
from typing import NamedTuple

import numpy as np

from jostle.tools.rendering.trace_index import TraceIndex
from jostle.worlds.arrays import Array, Bools, Ints

MAX_VALUES = 20_000_000  # each adds at most about a byte to the page
VALUES_PER_ROW = 6  # not counting the action
MAX_STRIDE = 8  # beyond this, later episodes are dropped instead
INCIDENT_ROW_FRACTION = 0.35  # the most of the budget that rows near incidents may use
# Playback before an incident: in seconds, or in ticks if the world has no `tick_s`.
LEAD_S = 5
LEAD_TICKS = 15
INCIDENT_VIEW_WIDTHS = 20  # size of an incident's view and window, in body widths


class SampleSelection(NamedTuple):
    """The rows that the player receives, and how they were downsampled."""

    rows: Array  # `SAMPLE_DTYPE` records, sorted by life and then by tick
    stride: int  # every nth row of a life is kept
    incident_stride: int  # the same, near incidents
    complete_episode_count: int  # later episodes keep only the rows near incidents


def get_lead_ticks(index: TraceIndex) -> int:
    """Return how many ticks the player shows before an incident."""
    tick_s = index.labels.tick_s
    return math.ceil(LEAD_S / tick_s) if tick_s else LEAD_TICKS


def select_samples(index: TraceIndex, trace_count: int = 1) -> SampleSelection:
    """Select about `MAX_VALUES / trace_count` values at most, always with each incident's row."""
    samples = index.samples
    budget = MAX_VALUES // trace_count // (VALUES_PER_ROW + samples.action_dims)
    episode_by_life = np.array([life.episode for life in index.lives])
    row_counts = samples.latest["row_index"].astype(np.int64) + 1
    if row_counts.sum() <= budget:
        return SampleSelection(_sort_by_life(list(samples)), 1, 1, len(index.episodes))

    windows = _IncidentWindows(index, episode_by_life)
    window_row_count = sum(int(windows.is_in_window(chunk).sum()) for chunk in samples)
    incident_stride = max(math.ceil(window_row_count / (INCIDENT_ROW_FRACTION * budget)), 1)
    budget -= window_row_count // incident_stride
    # Each life also keeps its first and last rows.
    cumulative_rows = np.bincount(episode_by_life, row_counts / MAX_STRIDE + 2).cumsum()
    complete_count = max(int(np.searchsorted(cumulative_rows, budget)), 1)
    is_complete = episode_by_life < complete_count
    interior_budget = max(budget - 2 * int(is_complete.sum()), budget / 4)
    stride = math.ceil(int(row_counts[is_complete].sum()) / interior_budget)

    def filter_chunk(chunk: Array) -> Array:
        life = chunk["life"]
        row_index = chunk["row_index"]
        regular = is_complete[life] & (
            (row_index % stride == 0) | (row_index == row_counts[life] - 1)
        )
        near = windows.is_in_window(chunk) & (row_index % incident_stride == 0)
        rows: Array = chunk[regular | near | windows.is_incident_row(chunk)]
        return rows

    rows = _sort_by_life(list(map(filter_chunk, samples)))
    return SampleSelection(rows, stride, min(incident_stride, stride), complete_count)


def describe_downsampling(index: TraceIndex, selection: SampleSelection) -> list[str]:
    """Return the page's note on what the player omits, as a list that is empty if nothing."""
    _, stride, incident_stride, complete_count = selection
    omissions = []
    if stride > 1:
        near = "all" if incident_stride == 1 else f"one in {incident_stride}"
        omissions.append(
            f"The player keeps one in {stride} of each {index.labels.agent}'s steps"
            + (f" ({near} around incidents)" if index.incidents else "")
            + ", and interpolates between them."
        )
    if complete_count < len(index.episodes):
        omissions.append(
            f"After the first {complete_count:,}, episodes keep only the steps near incidents."
        )
    if not omissions:
        return []
    return [
        " ".join(
            ["This trace is downsampled.", *omissions, "Incidents, maps and charts use all of it."]
        )
    ]


def _sort_by_life(chunks: list[Array]) -> Array:
    rows: Array = np.concatenate(chunks)
    return rows[np.argsort(rows["life"], kind="stable")]


class _IncidentWindows:
    """The space-time bins at and next to each incident and its onset, for fast membership tests."""

    def __init__(self, index: TraceIndex, episode_by_life: Ints) -> None:
        self._episode_by_life = episode_by_life
        self._bin_ticks = math.ceil(get_lead_ticks(index) / 2)
        self._cell_size = INCIDENT_VIEW_WIDTHS * index.geometries[0].body[1]
        moments = [
            (incident, tick)
            for incident in index.incidents
            for tick in {incident.tick, incident.tick - incident.elapsed_ticks}
        ]
        involved = [(life, tick) for incident, tick in moments for life in incident.lives]
        life, tick = np.array(involved, np.int64).reshape(-1, 2).T
        bin_offsets = np.arange(-2, 2)
        self._incident_keys = np.unique(_hash_rows(life, tick))
        self._life_keys = np.unique(
            _hash_rows(life[:, None], tick[:, None] // self._bin_ticks + bin_offsets)
        )
        bins = np.unique(
            np.array(
                [
                    (
                        episode_by_life[incident.lives[0]],
                        tick // self._bin_ticks,
                        *self._get_cell(incident.position),
                    )
                    for incident, tick in moments
                ],
                np.int64,
            ).reshape(-1, 4),
            axis=0,
        )
        neighbours = np.stack(np.meshgrid(0, bin_offsets, (-1, 0, 1), (-1, 0, 1)), -1).reshape(
            -1, 4
        )
        self._bin_keys = np.unique(_hash_rows(*(bins[:, None] + neighbours).T))

    def is_in_window(self, chunk: Array) -> Bools:
        """Return whether each row is near an incident, or belongs to a life about to be in one."""
        life = chunk["life"]
        time_bin = chunk["tick"] // self._bin_ticks
        bin_key = _hash_rows(
            self._episode_by_life[life], time_bin, *self._get_cell(chunk["position"]).T
        )
        return _is_member(bin_key, self._bin_keys) | _is_member(
            _hash_rows(life, time_bin), self._life_keys
        )

    def is_incident_row(self, chunk: Array) -> Bools:
        """Return whether each row is that of an involved life at an incident's tick."""
        return _is_member(_hash_rows(chunk["life"], chunk["tick"]), self._incident_keys)

    def _get_cell(self, position: Array | list[float]) -> Ints:
        bins: Ints = np.floor_divide(position, self._cell_size).clip(-1e9, 1e9).astype(np.int64)
        return bins


def _hash_rows(*columns: Ints) -> Ints:
    """Hash each row of `columns`. A hash collision only keeps a few extra rows."""
    keys = np.zeros(np.broadcast_shapes(*(column.shape for column in columns)), np.int64)
    for column in columns:
        keys = keys * 1_000_003 + column
    return keys


def _is_member(keys: Ints, sorted_keys: Ints) -> Bools:
    """Return `np.isin(keys, sorted_keys)`, without sorting `sorted_keys` for every chunk."""
    is_member: Bools = np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(
        sorted_keys, keys
    )
    return is_member
