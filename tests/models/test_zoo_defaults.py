"""The models' own training defaults, on a log whose ids have strong effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from clickforest.models.options import TrainOptions
from clickforest.models.registry import parse_model
from clickforest.models.training.trainer import Trainer
from tests.models import logs

IDS = list("abcdef")


@pytest.fixture(scope="module")
def strong_ids(tmp_path_factory):
    """Records, and the validation loss of scikit-learn's logistic regression on their log."""
    random = np.random.default_rng(0)
    ids = random.integers(300, size=(16_000, len(IDS)))
    weights = random.normal(0, 2, (300, len(IDS)))
    logit = np.take_along_axis(weights, ids, 0).sum(axis=1)
    log = pd.DataFrame(ids, columns=IDS).assign(click=random.binomial(1, expit(logit)))
    train, valid = log[:12_000], log[12_000:]
    oracle = make_pipeline(OneHotEncoder(), LogisticRegression(C=3, max_iter=1000))
    scores = oracle.fit(train[IDS], train.click).predict_proba(valid[IDS])
    features = dict.fromkeys(IDS, "categorical")
    records = logs.prepare(tmp_path_factory.mktemp("strong"), train, valid, features)
    return records, log_loss(valid.click, scores)


@pytest.mark.parametrize("name", ["lr", "mlr"])
def test_the_defaults_come_near_logistic_regression(name, strong_ids):
    records, expected = strong_ids
    member = Trainer(records).train(parse_model(name), TrainOptions(batch_size=256))
    loss = min(check.valid_loss for check in member.record.history)
    assert loss < 1.03 * expected
