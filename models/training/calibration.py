"""Fits the calibration that a trained model is served with."""

import numpy as np

from clickforest.models.training import defaults
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import LEAST_SLOPE, Calibration, Task
from clickforest.pipeline.stored.records import Examples, Records

_LUCKY_ERRORS = 3.0  # a slope of so many standard errors is halved
_NIGHTLY_CHANGE = 0.12  # of the slope, as a standard deviation
_CLEAR_SHIFT = 2.5  # standard errors


def calibration_of(
    logits_of: Score, records: Records, earlier_slope: float | None = None
) -> Calibration:
    """The slope is the validation rows'. The mean score also counts the training rows' labels."""
    valid, task = records.validation(defaults.VALID_ROWS), records.task
    logits = logits_of(valid.encoded)
    slope = _shrunk_slope(records, valid, logits, earlier_slope)
    training_rows = records.rows["train"] * records.share_of_rows / records.manifest.negative_rate
    may_differ = not records.manifest.random_split
    mean = _pooled_mean(task, valid, records.mean, training_rows, may_differ)
    return task.with_mean(slope, mean, logits, valid.weight)


def calibration_of_refit(logits_of: Score, records: Records, slope: float) -> Calibration:
    """No held-out row is left, so the slope is that of the model that was measured.

    The mean score is that of all rows, unless the newest rows clearly have another.
    """
    task, train = records.task, records.sample("train", defaults.VALID_ROWS)
    weight = records.weight_with_dropped(train)
    overall = task.with_mean(slope, records.mean, logits_of(train.encoded), weight)
    newest = records.validation(defaults.VALID_ROWS)
    logits = logits_of(newest.encoded)
    expected = metrics.mean(task.link(overall(logits)), newest.weight)
    mean = _pooled_mean(task, newest, expected, np.inf, may_differ=True)
    return task.with_mean(slope, mean, logits, newest.weight)


def _shrunk_slope(
    records: Records, valid: Examples, logits: np.ndarray, earlier_slope: float | None
) -> float:
    """The fitted slope, flattened where so few rows could show it by luck.

    The weights were chosen on these very rows. With a handful of clicks, an overfitted network
    often looks the best. After a warm start the slope is drawn to the earlier one instead, which
    has the rows of many nights behind it.
    """
    if not np.ptp(valid.label):
        return earlier_slope or 1.0
    task = records.task
    fitted = task.calibration(logits, valid.label, valid.weight).slope
    curvature = task.curvature(valid.label.mean(dtype=float))
    precision = valid.rows * curvature**2 * logits.var(dtype=float) / valid.label.var(dtype=float)
    if earlier_slope is None:
        # A small valid file beside many training rows is no reason to doubt the network.
        precision *= max(records.rows["train"] * records.share_of_rows / 8 / valid.rows, 1)
        prior, prior_precision = 0.0, (_LUCKY_ERRORS / fitted) ** 2
    else:
        prior, prior_precision = earlier_slope, _NIGHTLY_CHANGE**-2
    slope = (precision * fitted + prior_precision * prior) / (precision + prior_precision)
    return max(float(slope), LEAST_SLOPE)


def _pooled_mean(
    task: Task, examples: Examples, expected: float, expected_from_rows: float, may_differ: bool
) -> float:
    """The mean label to predict, from the examples' labels and the mean that other rows had.

    All rows count alike. If the examples `may_differ`, as later rows may, they count for more as
    their mean lies further from the expected one than chance explains.
    """
    label, weight = examples.label, examples.weight
    if not weight.any() or np.ptp(label[weight > 0]) == 0:
        return expected
    observed = metrics.mean(label, weight)
    trust = len(label) / (len(label) + expected_from_rows)
    if may_differ and observed != expected:
        shares = weight / weight.sum(dtype=float)
        variance = (shares**2 * (label - observed) ** 2).sum()
        if task.has_classes:  # a few clicks understate their own spread
            variance = max(variance, (shares**2).sum() * expected * (1 - expected))
        errors = abs(observed - expected) / np.sqrt(variance)
        trust = max(trust, 1 - (_CLEAR_SHIFT / errors) ** 4)
    return float(expected + trust * (observed - expected))
