"""Signs that a log's labels are broken, which need no model to see."""

from collections.abc import Iterator, Sequence

import numpy as np

from clickforest.gate.verdict import Baseline
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError, quoted

_CLEARLY_EXPECTED = 40  # events, which chance does not turn into none
_SHORTEST_GAP = 0.02  # of the rows
_LARGEST_MOVE = 5  # times the odds or the scale, from one version to the next
_LATE = "labels may be late or lost"


def refuse_constant(records: Records) -> None:
    """Nothing can be learned from it, and a model that tried would give every row that label."""
    mean, deviation = records.manifest.mean, records.manifest.deviation
    if deviation > 1e-7 * abs(mean):
        return
    found = f"is {mean:g} in every training row"
    if records.task.has_classes:
        found = f"has {'only' if mean else 'no'} clicks in the training rows"
    raise UserError(
        f"the label {quoted(records.label.column)} {found}, so nothing was trained; {_LATE}"
    )


def gaps(probe: np.ndarray, paths: Sequence[str], task: Task) -> Iterator[str]:
    """Files and spans of time in which the label never varies, though it does elsewhere.

    `probe` has the rows to look at, in the order of their files.
    """
    sides = {"a target other than 0" if not task.has_classes else "a click": probe["label"] != 0}
    if task.has_classes:
        sides["a row without a click"] = probe["label"] == 0
    for name, events in sides.items():
        for file in _files_without(events, probe["file"]):
            yield f"{paths[file]} is without {name}, unlike the other files: {_LATE}"
        if span := _time_without(events, probe["time"]):
            yield f"the rows from time {span[0]:.15g} to {span[1]:.15g} are without {name}: {_LATE}"


def _files_without(events: np.ndarray, files: np.ndarray) -> np.ndarray:
    """A log that is sorted by its label has such files too, and is sound."""
    rows, found = np.bincount(files), np.bincount(files, events)
    changes = np.bincount(files[1:], (np.diff(files) == 0) & np.diff(events), len(rows))
    mixed = changes > 1
    if not mixed.any() or (found[rows > 1] == rows[rows > 1]).any():
        return np.zeros(0, int)
    typical = np.median(found[mixed] / rows[mixed])
    return np.flatnonzero((found == 0) & (rows * typical >= _CLEARLY_EXPECTED))


def _time_without(events: np.ndarray, times: np.ndarray) -> tuple[float, float] | None:
    moments, moment = np.unique(times, return_inverse=True)
    before = np.append(0, np.bincount(moment).cumsum())
    eventful = np.unique(moment[events])
    starts, ends = np.append(0, eventful + 1), np.append(eventful, len(moments))
    longest = np.argmax(before[ends] - before[starts])
    rows = before[ends[longest]] - before[starts[longest]]
    rate = events.sum() / max(len(events) - rows, 1)
    if rows * rate < _CLEARLY_EXPECTED or rows < _SHORTEST_GAP * len(events):
        return None
    return moments[starts[longest]], moments[ends[longest] - 1]


def moves(label: np.ndarray, baseline: Baseline, task: Task) -> Iterator[str]:
    """A mean that has moved further from the last version's than real traffic does."""
    if baseline.mean is None or baseline.deviation is None or not len(label):
        return
    before, now = baseline.mean, float(label.mean(dtype=float))
    error = max(baseline.deviation if now < before else 0, label.std()) / np.sqrt(len(label))
    if abs(now - before) < 4 * error:
        return
    if not task.has_classes:
        # A mean near zero may change its sign, so sizes are compared.
        sizes = np.hypot(now, label.std()), np.hypot(before, baseline.deviation)
    else:
        sizes = now * (1 - before), before * (1 - now)
    if max(sizes) > _LARGEST_MOVE * min(sizes):
        what = "mean target" if not task.has_classes else "click rate"
        yield f"the {what} went from {before:.3g} to {now:.3g}: {_LATE}, or defined anew"
