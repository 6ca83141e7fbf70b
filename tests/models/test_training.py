import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepstate.models.training import draw_steps


@given(st.lists(st.integers(0, 9), min_size=1).filter(any), st.integers(1, 40), st.integers(0, 99))
def test_each_row_is_drawn_as_often_as_its_weight_says(weights, count, seed):
    weights = np.array(weights, np.float32)
    batches, rates = zip(*draw_steps(weights, weights, count, 8, 0.1, seed), strict=True)
    drawn = np.bincount(np.concatenate(batches), minlength=len(weights))
    assert np.abs(drawn - 8 * count * weights / weights.sum()).max() < 1.001
    assert not drawn[weights == 0].any()
    assert 0 < min(rates) <= max(rates) <= 0.1
