"""The schedule on which exits and stairs close."""

from collections.abc import Sequence

import numpy as np

from jostle.worlds.arrays import Ints
from jostle.worlds.building.mesh.layout import BuildingLayout
from jostle.worlds.building.simulation.static_data import Closures
from jostle.worlds.inputs import InputError, build_unknown_name_error

MAX_CLOSURES = 63  # the bits of a mask


class ClosureSchedule:
    """When each of `BuildingLayout.closables` closes.

    Attributes:
        closes_at_s: Each one's closing time, or infinity.
        bits: Each one's bit in the masks, or 0 if it never closes.
        data: The phases, for the kernels.

    Raises:
        InputError: If a name in `closed` is unknown or ambiguous, or too many close.
    """

    def __init__(self, layout: BuildingLayout, closed: Sequence[str]) -> None:
        names = [closable.name for closable in layout.closables]
        self.closes_at_s = np.array([closable.closes_at_s for closable in layout.closables])
        for name in closed:
            if name not in names:
                raise build_unknown_name_error("exit or stair", name, names)
            if names.count(name) > 1:
                raise InputError(f"world.closed: an exit and a stair are both called {name!r}")
            self.closes_at_s[names.index(name)] = 0
        closing = np.flatnonzero(np.isfinite(self.closes_at_s))
        if len(closing) > MAX_CLOSURES:
            raise InputError(f"{len(closing)} exits and stairs close; the limit is {MAX_CLOSURES}")
        self.bits: Ints = np.zeros(len(names), np.int64)
        self.bits[closing] = 1 << np.arange(len(closing))
        starts_at = np.unique([0, *self.closes_at_s, np.inf])
        self.data = Closures(starts_at, (self.closes_at_s <= starts_at[:-1, None]) @ self.bits)
