"""Rejects NaN and infinity in a world's output before they reach agents, metrics or weights."""

import numpy as np

from jostle.runtime.errors import ChildError
from jostle.worlds.arrays import Floats
from jostle.worlds.common.jit import jit_no_refcount
from jostle.worlds.protocol import Rows


def check_finite(rows: Rows) -> None:
    """Check that the rewards, observations, positions and headings in `rows` are finite.

    Raises:
        ChildError: Naming the first non-finite value, with its seat, replica and tick.
    """
    for name in ("reward", "observation", "position", "heading"):
        values = getattr(rows, name)
        if values.dtype.kind == "f" and not _is_all_finite(values.ravel()):
            row, *column = index = np.argwhere(~np.isfinite(values))[0].tolist()
            raise ChildError(
                f"the world gave {name}{column or ''} = {values[*index]} to seat {rows.seat[row]} "
                f"of replica {rows.replica[row]}, at tick {rows.tick[row]}"
            )


@jit_no_refcount
def _is_all_finite(values: Floats) -> bool:
    """Return whether all `values` are finite. The loop has no early exit, so it vectorises."""
    finite = True
    for index in range(len(values)):
        finite &= abs(values[index]) < np.inf
    return finite
