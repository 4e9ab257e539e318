import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickforest.pipeline.stored import strata


def sorted_log(clicks, views):
    """The blocks of a file of clicks and one of views, and each one's mean label."""
    rows = np.array(
        [*np.diff([*range(0, clicks, 512), clicks]), *np.diff([*range(0, views, 512), views])]
    )
    means = (rows.cumsum() <= clicks).astype(float)
    rate = clicks / (clicks + views)
    found = strata.strata_of(means, rows, (rate * (1 - rate)) ** 0.5)
    return strata.Blocks(np.arange(len(rows)) // 300, rows, found), means, rate


@given(st.integers(4000, 500_000), st.integers(500_000, 4_000_000), st.integers(100_000, 400_000))
def test_a_sample_has_the_logs_click_rate(clicks, views, limit):
    blocks, means, rate = sorted_log(clicks, views)
    sizes = strata.sample_sizes(blocks, limit)
    assert (sizes <= blocks.rows).all()
    assert sizes.sum() == pytest.approx(limit, abs=2)
    assert sizes @ means / limit == pytest.approx(rate, rel=0.01)


@given(st.integers(8000, 500_000), st.integers(100_000, 4_000_000))
def test_each_buffer_has_the_logs_click_rate_and_each_row_is_dealt_once(clicks, views):
    blocks, means, rate = sorted_log(clicks, views)
    order = np.random.default_rng(0).permutation(len(means))
    buffers = strata.deal(blocks, order, -(-len(means) // 64))
    for block, start, end in (buffer.T for buffer in buffers):
        assert np.average(means[block], weights=end - start) == pytest.approx(rate, rel=0.3)
    block, start, end = np.concatenate(buffers).T
    assert np.array_equal(np.bincount(block, end - start), blocks.rows)
    assert np.array_equal(np.bincount(block, end**2 - start**2), blocks.rows**2)
