"""A dense layer whose result for a row is bit-identical in any batch.

BLAS chooses its summation order by the batch size, so results would depend on the number of shards.
Here each output is its bias plus each product in order, using fused multiply-adds.
"""

import numpy as np

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.common.jit import build_dense_tile, has_cpu_feature, jit_internal, jit_kernel

# A tile of outputs takes twelve vector registers, which keeps both multipliers busy.
TILE_ROWS = 6
WIDE_TILE_COLUMNS = 32 if has_cpu_feature("avx512f") else 16
NARROW_TILE_COLUMNS = 4
SINGLE_ROW_TILE_COLUMNS = 4 * WIDE_TILE_COLUMNS


@jit_kernel
def apply_dense(inputs: Floats, weight: Floats, bias: Floats, relu: bool) -> Floats:
    """Return `inputs @ weight + bias`, followed by a ReLU if `relu`. NaN is propagated.

    The arrays must be C-contiguous float32, with the shapes [rows, inputs], [inputs, outputs] and
    [outputs].
    """
    row_count = len(inputs)
    width = weight.shape[1]
    output = np.empty((row_count, width), np.float32)
    floor = np.float32(0 if relu else -np.inf)
    if row_count == 1 and width % SINGLE_ROW_TILE_COLUMNS == 0:
        # Skip the zero inputs, about half after a ReLU: loading weights is the main cost.
        used = _find_nonzero(inputs[0])
        for column in range(0, width, SINGLE_ROW_TILE_COLUMNS):
            _single_row_tile(inputs, weight, bias, output, 0, column, floor, used)
        return output
    step = NARROW_TILE_COLUMNS if width >= NARROW_TILE_COLUMNS else 1
    if width >= WIDE_TILE_COLUMNS:
        step = WIDE_TILE_COLUMNS
    for start in range(0, width, step):
        column = min(start, width - step)  # the last tile may overlap the one before
        for row in range(0, row_count, TILE_ROWS):
            if step == WIDE_TILE_COLUMNS:
                _wide_tile(inputs, weight, bias, output, row, column, floor, None)
            elif step == NARROW_TILE_COLUMNS:
                _narrow_tile(inputs, weight, bias, output, row, column, floor, None)
            else:
                _single_column_tile(inputs, weight, bias, output, row, column, floor, None)
    return output


@jit_internal
def _find_nonzero(values: Floats) -> Ints:
    """Return the indices of the non-zero `values`, using a branch-free loop."""
    indices = np.empty(len(values), np.intp)
    count = 0
    for index in range(len(values)):
        indices[count] = index
        count += values[index] != 0
    return indices[:count]


_wide_tile = build_dense_tile(WIDE_TILE_COLUMNS, TILE_ROWS)
_narrow_tile = build_dense_tile(NARROW_TILE_COLUMNS, TILE_ROWS)
_single_column_tile = build_dense_tile(1, TILE_ROWS)
_single_row_tile = build_dense_tile(SINGLE_ROW_TILE_COLUMNS, 1)
