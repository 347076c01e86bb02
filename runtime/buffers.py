"""Reuses the memory of large arrays, since first writing to new memory costs more than a copy."""

import math
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array

MIN_POOLED_BYTES = 1 << 18


class BufferPool:
    """Allocates arrays, and reuses an array's memory once nothing refers to it or to its views."""

    def __init__(self) -> None:
        self._free_blocks: dict[int, list[Array]] = defaultdict(list)  # by size in bytes

    def allocate_array(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Return an uninitialized array, as `np.empty` does."""
        count = math.prod(shape)
        byte_count = count * dtype.itemsize
        if byte_count < MIN_POOLED_BYTES:
            return np.empty(shape, dtype)
        block_bytes = 1 << (byte_count - 1).bit_length()  # pages that are never written are free
        free_blocks = self._free_blocks[block_bytes]
        block = free_blocks.pop() if free_blocks else np.empty(block_bytes, np.uint8)
        # The base of this array is not an array, so its views refer to it and not to `block`.
        array = np.frombuffer(block.data, dtype, count)
        weakref.finalize(array, free_blocks.append, block)
        return array.reshape(shape)
