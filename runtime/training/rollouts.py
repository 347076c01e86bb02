"""Merges rows into the order of a batch: by replica, seat and time, whatever the sharding."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from jostle.runtime.buffers import BufferPool
from jostle.runtime.grouping import sort_by_group
from jostle.worlds.arrays import Array, Arrays, Ints
from jostle.worlds.common.jit import jit_no_refcount, release_gil
from jostle.worlds.protocol import Ledger

MAX_NARROW_ROW_BYTES = 32  # narrower rows are faster to concatenate and index than to scatter
BYTES_PER_COPY_THREAD = 1 << 23


def merge_reports(ledger: Ledger, reports: list[Arrays], pool: BufferPool) -> Arrays:
    """Merge one shard's reports into a single rollout, in the order of a batch.

    Args:
        ledger: The fragment's ledger.
        reports: Each seat's columns, with one row for each of its last rows in `ledger`. A frozen
            seat reports nothing, and a restarted agent only the rows since its restart.
        pool: Allocates the result.

    Returns:
        The reports' columns, with `ledger_row`, each row's index in `ledger`, and `broken`, whether
        its agent was restarted. The result is empty if no seat reported.
    """
    members, starts = sort_by_group(ledger.seat)
    seats = [seat for seat, report in enumerate(reports) if report]
    if not seats:
        return {}
    parts = [reports[seat] for seat in seats]
    lengths = np.array([len(part["inputs"]) for part in parts])
    ends = starts[1:][seats]
    ledger_row = members[np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())]
    broken = np.repeat(ends - lengths > starts[seats], lengths)
    order = sort_by_slot(ledger.replica[ledger_row], ledger.seat[ledger_row])
    return merge_parts(parts, order, pool) | {
        "ledger_row": ledger_row[order],
        "broken": broken[order],
    }


def sort_by_slot(replica: Ints, seat: Ints) -> Ints:
    """Return the indices that sort rows by `replica` and then by `seat`, with a stable sort."""
    order, _ = sort_by_group(combine_keys(replica, seat))
    return order


def combine_keys(major: Ints, minor: Ints) -> Ints:
    """Return one integer key for each pair of non-negative `major` and `minor` keys."""
    keys: Ints = np.multiply(major, int(minor.max(initial=0)) + 1, dtype=np.int64)
    keys += minor
    return keys


def merge_parts(parts: list[Arrays], order: Ints, pool: BufferPool) -> Arrays:
    """Return each column of `parts` concatenated and then indexed by the permutation `order`.

    The last part defines the columns. A wide one is copied only once, by several threads if it is
    large.

    Raises:
        ValueError: If a column's row shapes differ, or its row count is not that of `order`.
    """
    destination = np.empty_like(order)
    destination[order] = np.arange(len(order))
    merged = {}
    for name, last_column in parts[-1].items():
        columns = [part[name] for part in parts]
        row_shape = last_column.shape[1:]
        is_uniform = all(column.shape[1:] == row_shape for column in columns)
        if not is_uniform or sum(map(len, columns)) != len(order):
            shapes = [column.shape for column in columns]
            raise ValueError(f"the column {name!r} has shapes {shapes} for {len(order)} rows")
        merged[name] = pool.allocate_array((len(order), *row_shape), last_column.dtype)
        if merged[name].nbytes <= MAX_NARROW_ROW_BYTES * len(order):
            np.concatenate(columns, dtype=last_column.dtype).take(order, 0, merged[name], "clip")
        else:
            _scatter_columns(columns, destination, merged[name])
    return merged


def _scatter_columns(columns: list[Array], destination: Ints, merged: Array) -> None:
    """Write the rows of consecutive `columns` to the indices `destination` of `merged`."""
    target = _view_row_bytes(merged)
    sources = [_view_row_bytes(np.ascontiguousarray(column, merged.dtype)) for column in columns]
    destinations = np.split(destination, np.cumsum([len(source) for source in sources[:-1]]))
    copy_rows = partial(_copy_rows, target)
    thread_count = min(merged.nbytes // BYTES_PER_COPY_THREAD, len(sources) - 1)
    with ThreadPoolExecutor(max(thread_count, 1)) as executor:
        list((executor.map if thread_count > 1 else map)(copy_rows, sources, destinations))


def _view_row_bytes(column: Array) -> Array:
    return column.reshape(len(column), math.prod(column.shape[1:])).view(np.uint8)


@release_gil
@jit_no_refcount
def _copy_rows(target: Array, source: Array, destination: Ints) -> None:
    """Set `target[destination] = source` for arrays of bytes, faster than numpy does."""
    for row in range(len(source)):
        target_row = target[destination[row]]
        source_row = source[row]
        for index in range(len(source_row)):
            target_row[index] = source_row[index]
