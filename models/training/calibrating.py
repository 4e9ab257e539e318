"""The calibration that a trained model is served with."""

from collections.abc import Callable

import numpy as np

from clickforest.models.training import defaults
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.measures import calibration, metrics
from clickforest.pipeline.measures.calibration import Calibration
from clickforest.pipeline.stored.records import Records


def on_validation_rows(records: Records, logits: np.ndarray) -> Calibration:
    """The slope is the validation rows'. The mean score also counts the training rows' labels."""
    valid, regression = records.validation(defaults.VALID_ROWS), records.regression
    fitted = Calibration.fit(logits, valid.label, valid.weight, regression)
    # A small valid file beside many training rows is no reason to doubt the network.
    rows = max(valid.rows, records.rows["train"] / 8)
    fitted = fitted.shrunk(logits, valid.label, rows, regression)
    mean = calibration.pooled_mean(
        valid.label,
        valid.weight,
        records.mean,
        records.rows["train"] / records.facts["negative_rate"],
        may_differ=not records.facts.get("random_split"),
        regression=regression,
    )
    return fitted.with_mean(mean, logits, valid.weight, regression)


def after_refit(
    records: Records, logits_of: Callable[[Encoded], np.ndarray], slope: float
) -> Calibration:
    """No held-out row is left, so the slope is that of the model that was measured.

    The mean score is that of all rows, unless the newest rows clearly have another.
    """
    regression, train = records.regression, records.sample("train", defaults.VALID_ROWS)
    weight = train.weight / np.where(train.label > 0, 1, records.facts["negative_rate"])
    fitted = Calibration(slope).with_mean(
        records.mean, logits_of(train.encoded), weight, regression
    )
    newest = records.validation(defaults.VALID_ROWS)
    logits = logits_of(newest.encoded)
    expected = metrics.mean(calibration.scores(fitted(logits), regression), newest.weight)
    mean = calibration.pooled_mean(
        newest.label, newest.weight, expected, np.inf, may_differ=True, regression=regression
    )
    return fitted.with_mean(mean, logits, newest.weight, regression)
