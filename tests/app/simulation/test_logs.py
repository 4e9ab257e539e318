import numpy as np
import pandas as pd
import pytest

import clickforest
from clickforest.simulation import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_clicks_follow_the_stated_probabilities(kind, tmp_path):
    frame = pd.read_csv(clickforest.simulate(tmp_path / "log.csv.gz", 20_000, kind=kind))
    bands = frame.groupby(pd.qcut(frame.probability, 4, duplicates="drop"))[
        ["click", "probability"]
    ].mean()
    np.testing.assert_allclose(bands.click, bands.probability, atol=0.025)
    assert np.ptp(bands.probability) > 0.2


def test_it_is_seeded_and_skewed(tmp_path):
    a, b, c = (
        pd.read_parquet(clickforest.simulate(tmp_path / "log.parquet", 5000, seed))
        for seed in (1, 1, 2)
    )
    assert a.equals(b)
    assert not a.equals(c)
    assert a.user.value_counts()[:50].sum() > 0.35 * len(a)
