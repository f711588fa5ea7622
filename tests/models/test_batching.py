import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tnad_coffea.models.batching import apply_in_batches


@given(count=st.integers(0, 40), size=st.integers(1, 12))
def test_every_call_has_one_shape_and_padding_is_removed(count, size):
    x = np.arange(2 * count, dtype=np.float32).reshape(count, 2)
    shapes = []

    def function(parameters, batch):
        shapes.append(batch.shape)
        return batch[:, ::-1] + parameters

    np.testing.assert_array_equal(apply_in_batches(function, np.float32(1), x, size), x[:, ::-1] + 1, strict=True)
    assert shapes == [(size, 2)] * max(1, -(-count // size))
