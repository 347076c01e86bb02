"""Counter-based random number streams, whose whole state is an integer key and a draw index.

A value depends only on its key and index, so replicas and lives get the same values however they
are batched or sharded. The mixing function is that of SplitMix64.
"""

import math

import numpy as np

from jostle.worlds.common.jit import jit_kernel


@jit_kernel
def substream(key: int, number: int) -> int:
    """Derive the key of child stream `number` from `key`, as a non-negative 63-bit integer.

    Calls nest, as in `substream(substream(seed, replica), life)`.
    """
    bits = np.uint64(key) + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@jit_kernel
def uniform(key: int, draw: int) -> float:
    """Return sample number `draw` of the stream `key`, uniform in [0, 1)."""
    return (substream(key, draw) >> 10) * 2.0**-53


@jit_kernel
def normal(key: int, draw: int) -> float:
    """Return sample number `draw` of the stream `key`, from N(0, 1) by the Box-Muller transform."""
    bits = substream(key, draw)
    radius = math.sqrt(-2.0 * math.log(((bits >> 31) + 1) * 2.0**-32))
    return radius * math.cos((bits & 0x7FFFFFFF) * (2.0 * math.pi * 2.0**-31))
