"""The report's charts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clickforest.models.manifest import TrainingRecord
from clickforest.pipeline.measures.task import Task
from clickforest.report.charts import Axis, Series, chart
from clickforest.report.heldout import Scored

Charts = Iterator[dict[str, Any]]
_POINTS = 150


def _loss(figures: Mapping[str, Any], task: Task) -> float:
    return figures[task.loss_metric]


def learning(members: Sequence[TrainingRecord], task: Task, sampled: bool) -> Charts:
    """`sampled` says that training left negatives out, so that its loss is not comparable."""
    epoch, name = Axis("epoch"), "mean squared error" if not task.has_classes else "log loss"
    for member in members:
        model, history = member.name, member.history
        epochs, train, valid, auc = (
            np.array([getattr(check, key) for check in history], float)
            for key in ("epoch", "train_loss", "valid_loss", "valid_auc")
        )
        best = [int(valid.argmin())] if history else []
        series = [
            Series("validation", epochs, valid),
            Series("kept", epochs[best], valid[best], "dots"),
        ]
        caption = "The weights with the lowest validation loss were kept."
        if not sampled and member.train.loss == task.losses[0]:
            series.insert(
                0, Series("training", epochs, train * member.output.scale**2, colour="second")
            )
        else:
            caption += " The training loss is on another scale, and is not drawn."
        yield chart(f"Loss of {model}", caption, epoch, Axis(name), series)
        if len(members) == 1 and np.isfinite(auc).any():
            series = [
                Series("validation", epochs, auc),
                Series("kept", epochs[best], auc[best], "dots"),
            ]
            caption = "How well the network ranked validation rows as it learned."
            yield chart(f"AUC of {model}", caption, epoch, Axis("AUC"), series)


def _thinned(x: np.ndarray, y: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Evenly in `along`, with both ends of a long step."""
    after = np.searchsorted(along, np.linspace(along[0], along[-1], _POINTS))
    kept = np.unique(np.concatenate([after, after - 1, [len(x) - 1]]).clip(0, len(x) - 1))
    return x[kept], y[kept]


def ranking(scored: Scored) -> Charts:
    if not scored.task.has_classes or not scored.varies:
        return
    false, true = scored.roc()
    yield chart(
        "ROC",
        "The nearer to the top left corner, the better clicks are told from other rows.",
        Axis("other rows passed", (0, 1), True),
        Axis("clicks found", (0, 1), True),
        [
            Series("forest", *_thinned(false, true, false + true)),
            Series("chance", [0, 1], [0, 1], colour="guide"),
        ],
    )
    recall, precision = scored.precision_recall()
    average = (np.diff(recall, prepend=0) * precision).sum()
    recall, precision = _thinned(recall, precision, recall)
    clear = recall >= 0.01  # the first few rows swing between 0 and 1
    yield chart(
        "Precision and recall",
        f"Average precision is {average:.3g}, where chance gives {scored.observed:.3g}.",
        Axis("clicks found (recall)", (0, 1), True),
        Axis("click rate (precision)", (0, precision[clear].max()), True),
        [
            Series("forest", recall[clear], precision[clear]),
            Series("chance", [0, 1], [scored.observed] * 2, colour="guide"),
        ],
    )


def calibration(scored: Scored) -> Charts:
    if not len(scored.label):
        return
    bands, rate = scored.bands(10), scored.task.has_classes
    predicted, observed = [b.predicted for b in bands], [b.observed for b in bands]
    margins = np.array([band.bias().margin for band in bands])
    span = (
        0 if rate else min(*predicted, *(observed - margins)),
        max(*predicted, *(observed + margins)),
    )
    what = "click rate" if rate else "mean"
    yield chart(
        "Calibration",
        "Bands of score, with 95% intervals. On the line, a score means what it says.",
        Axis(f"predicted {what}", span, rate),
        Axis(f"observed {what}", span, rate),
        [
            Series("perfect", span, span, colour="guide"),
            Series("forest", predicted, observed, "dots", margin=margins),
        ],
    )
    if not scored.varies:
        return
    shares = np.array([band.weight.sum() for band in bands]) / scored.weight.sum()
    unit = scored.observed if rate else 1
    heights = np.array(observed) / unit
    yield chart(
        "Lift",
        f"The observed {what} of each band, from the highest scores to the lowest.",
        Axis("rows, by falling score", (0, 1), True),
        Axis(
            "times the overall rate" if rate else "observed mean",
            (min(0, *heights), max(0, *heights)),
        ),
        [
            Series("forest", shares.cumsum() - shares / 2, heights, "bars"),
            Series("all rows", [0, 1], [scored.observed / unit] * 2, colour="guide"),
        ],
    )


def trade_off(engines: Mapping[str, Any], task: Task) -> Charts:
    curve, network = engines["forest"]["curve"], engines.get("savedmodel")
    chosen = [point for point in curve if point["chosen"]]
    loss = Axis(f"validation {'RMSE' if not task.has_classes else 'log loss'}")

    def series(
        name: str, points: Sequence[Any], key: str, draw: str, colour: str = "main"
    ) -> Series:
        losses = [_loss(point["valid"], task) for point in points]
        return Series(name, [point[key] for point in points], losses, draw, colour)

    yield chart(
        "Accuracy for latency",
        "Forests of each size that was tried, and the network. Lower and further left is better.",
        Axis("µs for one row", log=True),
        loss,
        [
            series("forests", curve, "latency_us", "dots", "guide"),
            series("published", chosen, "latency_us", "dots"),
            series("network", [network] if network else [], "latency_us", "dots", "second"),
        ],
    )
    ends = (
        [{**network, "trees": point["trees"]} for point in (curve[0], curve[-1])] if network else []
    )
    yield chart(
        "Accuracy for size",
        "What more trees bring. The job's forest.latency_us picks the best within a budget.",
        Axis("trees"),
        loss,
        [
            series("forests", curve, "trees", "line"),
            series("published", chosen, "trees", "dots"),
            series("network", ends, "trees", "line", "second"),
        ],
    )
