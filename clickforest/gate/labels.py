"""Signs that a log's labels are late or lost."""

from collections.abc import Iterator, Sequence

import numpy as np

from clickforest.gate.paired import Outcomes
from clickforest.gate.verdict import Baseline
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError, quoted

_CLEARLY_EXPECTED = 40  # clicks, which chance does not turn into a few
_LARGEST_MOVE = 5  # times the odds or the scale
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


def empty_files(probe: np.ndarray, paths: Sequence[str]) -> Iterator[str]:
    """Files without a click. A log that is sorted by its label has them too, and is sound."""
    files, clicked = probe["file"], probe["label"] != 0
    rows, clicks = np.bincount(files), np.bincount(files, clicked)
    changes = np.bincount(files[1:], (np.diff(files) == 0) & np.diff(clicked), len(rows))
    mixed = changes > 1
    if not mixed.any() or (clicks == rows)[rows > 1].any():
        return
    typical = np.median(clicks[mixed] / rows[mixed])
    for file in np.flatnonzero((clicks == 0) & (rows * typical >= _CLEARLY_EXPECTED)).tolist():
        yield f"every label in {paths[file]} is 0, unlike in the other files: {_LATE}"


def dips(probe: np.ndarray, expected: np.ndarray, paths: Sequence[str]) -> Iterator[str]:
    """Spans of time, or else of the files, with far fewer clicks than the other rows suggest.

    `expected` is each row's chance of a click, up to a factor.
    """
    timed = bool(np.ptp(probe["time"]))
    if timed:  # the rows of one moment may be sorted by their label
        order = np.lexsort((np.random.default_rng(0).random(len(probe)), probe["time"]))
        probe, expected = probe[order], expected[order]
    clicked = probe["label"] != 0
    is_sorted = np.diff(clicked).sum() < len(clicked) * clicked.mean() * (1 - clicked.mean())
    span = _first_dip(clicked, expected, shortest=1 / 32 if timed else 1 / 8)
    if span is None or (is_sorted and not timed):
        return
    start, end, share = span
    first, last = probe[start], probe[end - 1]
    place = f"from row {first['row'] + 1:,} of {paths[first['file']]} on"
    if timed:
        place = f"from time {first['time']:.15g} to {last['time']:.15g}"
    yield f"the rows {place} have {share:.0%} of the expected clicks: {_LATE}"


def _first_dip(
    clicked: np.ndarray, expected: np.ndarray, shortest: float
) -> tuple[int, int, float] | None:
    """Its first row, its end, and its clicks over the expected ones. The longest come first."""
    rows = len(clicked)
    clicks_before = np.append(0, clicked.cumsum())
    expected_before = np.append(0, expected.cumsum(dtype=float))
    length = rows // 2
    while length >= max(shortest * rows - 1, _CLEARLY_EXPECTED):
        for end in range(rows, length - 1, -length // 4):
            found = clicks_before[end] - clicks_before[end - length]
            own = expected_before[end] - expected_before[end - length]
            due = own * (clicks_before[-1] - found) / max(expected_before[-1] - own, 1e-12)
            # The newest rows set the level of the scores, so they are held to more.
            factor = _LARGEST_MOVE if end == rows else 2 * _LARGEST_MOVE
            if due >= _CLEARLY_EXPECTED and factor * found < due:
                return end - length, end, found / due
        length //= 2
    return None


def moves(outcomes: Outcomes, before: Baseline, task: Task) -> Iterator[str]:
    """A mean that has moved further from the last version's than real traffic does."""
    label, weight, _ = outcomes
    if before.mean is None or before.deviation is None or not weight.any():
        return
    mean = metrics.mean(label, weight)
    deviation = metrics.mean((label - mean) ** 2, weight) ** 0.5
    effective_rows = weight.sum(dtype=float) ** 2 / np.square(weight, dtype=float).sum()
    spread = max(before.deviation if mean < before.mean else 0, deviation)
    if abs(mean - before.mean) < 4 * spread / np.sqrt(effective_rows):
        return
    if task.has_classes:
        what, sizes = "click rate", (mean * (1 - before.mean), before.mean * (1 - mean))
    else:  # a mean near zero may change its sign, so sizes are compared
        what = "mean target"
        sizes = np.hypot(mean, deviation), np.hypot(before.mean, before.deviation)
    if max(sizes) > _LARGEST_MOVE * min(sizes):
        yield f"the {what} went from {before.mean:.3g} to {mean:.3g}: {_LATE}, or defined anew"
