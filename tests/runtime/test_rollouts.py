import numpy as np
import pytest

from jostle.runtime.buffers import BufferPool
from jostle.runtime.training import rollouts


@pytest.mark.parametrize("bytes_per_thread", [100, 1 << 30])
@pytest.mark.parametrize("row_shape", [(), (2,), (41,), (5, 3), (0,)])
def test_merging_equals_concatenating_and_indexing(monkeypatch, row_shape, bytes_per_thread):
    monkeypatch.setattr(rollouts, "BYTES_PER_COPY_THREAD", bytes_per_thread)
    rng = np.random.default_rng(0)
    columns = [rng.normal(size=(2 * count, *row_shape))[::2] for count in (7, 0, 30, 1)]
    order = rng.permutation(38)
    merged = rollouts.merge_parts([{"x": column} for column in columns], order, BufferPool())
    np.testing.assert_array_equal(merged["x"], np.concatenate(columns)[order])


@pytest.mark.parametrize("shape", [(3, 20), (2, 21)])
def test_a_column_of_the_wrong_shape_is_named(shape):
    parts = [{"memory": np.zeros(shape)}, {"memory": np.zeros((2, 20))}]
    with pytest.raises(ValueError, match="'memory' has shapes"):
        rollouts.merge_parts(parts, np.arange(4), BufferPool())
