import numpy as np
import pytest

from jostle.agents.neural.dense import apply_dense


@pytest.mark.parametrize("width", [1, 3, 4, 9, 31, 32, 45, 128])
@pytest.mark.parametrize("relu", [False, True])
def test_a_rows_output_is_right_and_is_the_same_in_any_batch(width, relu):
    rng = np.random.default_rng(width)
    inputs, weight, bias = (rng.normal(size=s).astype("f4") for s in [(50, 37), (37, width), width])
    inputs[rng.random(inputs.shape) < 0.5] = 0  # the single-row path skips zeros
    output = apply_dense(inputs, weight, bias, relu)
    exact = inputs.astype(float) @ weight + bias
    np.testing.assert_allclose(output, np.maximum(exact, 0) if relu else exact, atol=2e-5)
    parts = [apply_dense(part, weight, bias, relu) for part in np.split(inputs, [0, 1, 3, 10, 23])]
    assert np.array_equal(np.concatenate(parts), output)


@pytest.mark.parametrize("width", [4, 128])
def test_a_value_that_is_not_a_number_is_not_hidden(width):
    ones = np.ones((2, width), np.float32)
    assert np.isnan(apply_dense(np.float32([[np.nan, 1]]), ones, ones[0], True)).all()
