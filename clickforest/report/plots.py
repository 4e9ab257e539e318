"""The report's charts: learning curves, ranking, calibration, and accuracy against latency."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from clickforest.charts import Axis, Chart, Series
from clickforest.models.manifest import TrainingRecord
from clickforest.pipeline.measures.metrics import TITLES
from clickforest.pipeline.measures.task import Task
from clickforest.report.heldout import HeldOutRows
from clickforest.report.wording import WORDING
from clickforest.summary import EngineSummary

_POINTS = 150


def learning(members: Sequence[TrainingRecord], task: Task, sampled: bool) -> Iterator[Chart]:
    """`sampled` says that training left negatives out, so that its loss is not comparable."""
    epoch, loss = Axis("epoch"), Axis(WORDING[task.name].mean_loss)
    for member in members:
        checks = [(c.epoch, c.train_loss, c.valid_loss, c.valid_auc) for c in member.history]
        epochs, train, valid, auc = np.array(checks, float).reshape(-1, 4).T
        best = [int(valid.argmin())] if checks else []
        series = _validation(epochs, valid, best)
        caption = "The weights with the lowest validation loss were kept."
        if not sampled and member.train.loss == task.losses[0]:
            train *= member.output.scale**2
            series.insert(0, Series("training", epochs, train, colour="second"))
        else:
            caption += " The training loss is on another scale, and is not drawn."
        yield Chart(f"Loss of {member.name}", caption, epoch, loss, *series)
        if len(members) == 1 and np.isfinite(auc).any():
            series = _validation(epochs, auc, best)
            caption = "How well the network ranked validation rows as it learned."
            yield Chart(f"AUC of {member.name}", caption, epoch, Axis("AUC"), *series)


def _validation(epochs: np.ndarray, values: np.ndarray, best: list[int]) -> list[Series]:
    return [
        Series("validation", epochs, values),
        Series("kept", epochs[best], values[best], "dots"),
    ]


def _thinned(x: np.ndarray, y: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fewer points of a curve, evenly spaced in `along`, with both ends of a long step."""
    after = np.searchsorted(along, np.linspace(along[0], along[-1], _POINTS))
    kept = np.unique(np.concatenate([after, after - 1, [len(x) - 1]]).clip(0, len(x) - 1))
    return x[kept], y[kept]


def ranking(scored: HeldOutRows) -> Iterator[Chart]:
    if not scored.task.has_classes or not scored.varies:
        return
    false, true = scored.roc()
    yield Chart(
        "ROC",
        "The nearer to the top left corner, the better clicks are told from other rows.",
        Axis("other rows passed", (0, 1), percent=True),
        Axis("clicks found", (0, 1), percent=True),
        Series("forest", *_thinned(false, true, false + true)),
        Series("chance", [0, 1], [0, 1], colour="guide"),
    )
    recall, precision = scored.precision_recall()
    average = (np.diff(recall, prepend=0) * precision).sum()
    recall, precision = _thinned(recall, precision, recall)
    steady = recall >= 0.01  # the first few rows swing between 0 and 1
    yield Chart(
        "Precision and recall",
        f"Average precision is {average:.3g}, where chance gives {scored.observed:.3g}.",
        Axis("clicks found (recall)", (0, 1), percent=True),
        Axis("click rate (precision)", (0, precision[steady].max()), percent=True),
        Series("forest", recall[steady], precision[steady]),
        Series("chance", [0, 1], [scored.observed] * 2, colour="guide"),
    )


def calibration(scored: HeldOutRows) -> Iterator[Chart]:
    if not len(scored.label):
        return
    words, rates = WORDING[scored.task.name], scored.task.has_classes
    bands = scored.bands(10)
    predicted = np.array([band.predicted for band in bands])
    observed = np.array([band.observed for band in bands])
    margins = np.array([band.bias().margin for band in bands])
    shown = np.concatenate([predicted, observed - margins, observed + margins])
    span = (0 if rates else shown.min(), shown.max())
    yield Chart(
        "Calibration",
        "Bands of score, with 95% intervals. On the line, a score means what it says.",
        Axis(f"predicted {words.mean}", span, percent=rates),
        Axis(f"observed {words.mean}", span, percent=rates),
        Series("perfect", span, span, colour="guide"),
        Series("forest", predicted, observed, "dots", margin=margins),
    )
    if not scored.varies:
        return
    shares = np.array([band.weight.sum() for band in bands]) / scored.weight.sum()
    unit = scored.observed if rates else 1
    heights = observed / unit
    yield Chart(
        "Lift",
        f"The observed {words.mean} of each band, from the highest scores to the lowest.",
        Axis("rows, by falling score", (0, 1), percent=True),
        Axis(words.lift, (min(0, *heights), max(0, *heights))),
        Series("forest", shares.cumsum() - shares / 2, heights, "bars"),
        Series("all rows", [0, 1], [scored.observed / unit] * 2, colour="guide"),
    )


def trade_off(engines: Mapping[str, EngineSummary], task: Task) -> Iterator[Chart]:
    curve, key = engines["forest"]["curve"], task.loss_metric
    points = [(size["trees"], size["latency_us"], size["valid"][key]) for size in curve]
    trees, latency, loss = np.array(points, float).T
    chosen = [size["chosen"] for size in curve]
    network = engines.get("savedmodel")
    network_loss = network["valid"][key] if network else None
    network_latency = network["latency_us"] if network else None
    loss_axis = Axis(f"validation {TITLES[key]}")
    yield Chart(
        "Accuracy for latency",
        "Forests of each size that was tried, and the network. Lower and further left is better.",
        Axis("µs for one row", log=True),
        loss_axis,
        Series("forests", latency, loss, "dots", "guide"),
        Series("published", latency[chosen], loss[chosen], "dots"),
        Series("network", [network_latency], [network_loss], "dots", "second"),
    )
    yield Chart(
        "Accuracy for size",
        "What more trees bring. The job's forest.latency_us picks the best within a budget.",
        Axis("trees"),
        loss_axis,
        Series("forests", trees, loss),
        Series("published", trees[chosen], loss[chosen], "dots"),
        Series("network", trees[[0, -1]], [network_loss] * 2, colour="second"),
    )
