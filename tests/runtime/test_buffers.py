import numpy as np
import pytest
import torch

from jostle.runtime.buffers import MIN_POOLED_BYTES, BufferPool

FLOAT32 = np.dtype(np.float32)


@pytest.mark.parametrize(
    "make_view", [lambda array: array[1:].T, memoryview, lambda array: torch.as_tensor(array)[1]]
)
def test_memory_is_reused_only_after_the_last_view_is_gone(make_view):
    pool = BufferPool()
    array = pool.allocate_array((MIN_POOLED_BYTES, 2), FLOAT32)
    address = array.ctypes.data
    view = make_view(array)
    del array
    second = pool.allocate_array((MIN_POOLED_BYTES, 2), FLOAT32)
    assert second.ctypes.data != address
    del view
    assert pool.allocate_array((MIN_POOLED_BYTES - 5, 2), FLOAT32).ctypes.data == address
