import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegressionCV

from clickforest.pipeline.measures import sparse_linear
from clickforest.pipeline.measures.task import CLICK, REGRESSION


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("used", "shift", "margin"), [(5, 0, 0.98), (150, 0, 1.01), (5, -4, 1)])
def test_it_is_no_worse_than_a_tuned_logistic_regression(used, shift, margin):
    random = np.random.default_rng(0)
    x = random.normal(size=(22_000, 150)).astype(np.float32)
    truth = x[:, :used] @ random.normal(0, 1.5 / used**0.5, used) + shift
    y = (random.random(len(x)) < CLICK.link(truth)).astype(np.float32)
    ours = CLICK.link(
        sparse_linear.logits(x, sparse_linear.fit(x[:2000], y[:2000], y[:2000] * 0 + 1, CLICK))
    )
    tuned = LogisticRegressionCV(Cs=6, cv=3, scoring="neg_log_loss").fit(x[:2000], y[:2000])
    losses = [CLICK.row_losses(y, s)[2000:].mean() for s in (ours, tuned.predict_proba(x)[:, 1])]
    assert losses[0] < margin * losses[1]


def test_on_many_weighted_rows_it_is_least_squares():
    random = np.random.default_rng(0)
    x, weight = random.normal(3, 1, (20_000, 3)).astype(np.float32), random.random(20_000)
    y = 1000 + x @ [200, -50, 80] + 40 * weight * x[:, 0] + random.normal(0, 30, 20_000)
    expected = LinearRegression().fit(x, y, weight)
    found = sparse_linear.fit(x, y, weight, REGRESSION)
    np.testing.assert_allclose(found, [*expected.coef_, expected.intercept_], rtol=2e-3)
