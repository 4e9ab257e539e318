"""Checks a job's `labels` against each other, and fits what `label_weights` needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.label import Label
from clickforest.pipeline.label_set import NO_PARENT, LabelSet
from clickforest.pipeline.label_weights import label_weights
from clickforest.pipeline.measures import delays
from clickforest.pipeline.prepare.plan import (
    ROW,
    TIME,
    WEIGHT,
    Plan,
    Spill,
    label_column,
    time_column,
)
from clickforest.pipeline.runner import Runner
from clickforest.runtime.errors import UserError, quoted

_QUANTILES = 200


class _Summary(NamedTuple):
    """Of one label in one spill. Only rows whose parent happened count."""

    rows: int
    known: int
    positives: int
    contradictions: np.ndarray
    """Their number, and the first one's row in the file."""
    latest: float
    times: np.ndarray
    delays: np.ndarray
    """Quantiles: of the known rows' times, and of the conversions' delays."""


def columns_of(plan: Plan) -> list[str]:
    late = [time_column(label) for label in plan.labels if label.time]
    return [*map(label_column, plan.labels), WEIGHT, *late, *([TIME] if late else [])]


def targets_of(labels: LabelSet, columns: Mapping[str, pa.Array]) -> np.ndarray:
    return labels.targets([columns[label_column(label)] for label in labels.labels])


def weights_of(
    plan: Plan, spill: Spill, targets: np.ndarray, columns: Mapping[str, pa.Array]
) -> np.ndarray:
    ends = [plan.ends.get((label.column, spill.source)) for label in plan.labels]
    ages = [None if end is None else end - columns[TIME].to_numpy() for end in ends]
    return label_weights(LabelSet(plan.labels), targets, columns[WEIGHT].to_numpy(), ages)


def _quantiles(values: np.ndarray) -> np.ndarray:
    if len(values) <= _QUANTILES:
        return values
    return np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)


def _summarize(plan: Plan, spill: Spill) -> list[_Summary]:
    labels, columns = LabelSet(plan.labels), plan.read(spill, [*columns_of(plan), ROW])
    targets, found = targets_of(labels, columns), []
    wrong = labels.contradictions(targets)
    for number, (label, parent) in enumerate(zip(labels.labels, labels.parents, strict=True)):
        eligible = targets[:, parent] == 1 if parent != NO_PARENT else np.ones(spill.rows, bool)
        known, positive = eligible & ~np.isnan(targets[:, number]), targets[:, number] > 0
        first = columns[ROW][int(wrong[:, number].argmax())].as_py() + spill.file_row
        latest, times, waits = -np.inf, np.zeros(0), np.zeros(0)
        if label.time:
            times, converted = columns[TIME].to_numpy(), columns[time_column(label)].to_numpy()
            timed = positive & ~np.isnan(converted)
            latest = max(times.max(), converted[timed].max(initial=-np.inf))
            times, waits = times[known], (converted - times)[timed].clip(0)
        counts = int(eligible.sum()), int(known.sum()), int(positive.sum())
        contradictions = np.array([wrong[:, number].sum(), first])
        found.append(
            _Summary(*counts, contradictions, latest, _quantiles(times), _quantiles(waits))
        )
    return found


def fit(plan: Plan, runner: Runner, paths: Sequence[str]) -> None:
    """Leaves the fitted labels in the plan, with the time at which each split's files end."""
    if not plan.log.labels:
        return
    summaries = runner.map("Checking labels", _summarize, plan, plan.spills)
    for number, label in enumerate(plan.labels):
        own = [(spill, each[number]) for spill, each in zip(plan.spills, summaries, strict=True)]
        if wrong := [(spill, summary) for spill, summary in own if summary.contradictions[0]]:
            count, (spill, summary) = sum(s.contradictions[0] for _, s in wrong), wrong[0]
            raise UserError(
                f"{count:,} rows have {quoted(label.column)} without {quoted(label.after)}, the "
                f"first being row {summary.contradictions[1] + 1:,} of {paths[spill.file]}; mend "
                "them, or remove `after`"
            )
        for spill, summary in own if label.time else ():
            key = label.column, spill.source
            plan.ends[key] = max(plan.ends.get(key, -np.inf), summary.latest)
        training = [summary for spill, summary in own if spill.source == "train"]
        plan.labels[number] = _fitted(label, training, plan.ends.get((label.column, "train")))


def _fitted(label: Label, summaries: Sequence[_Summary], end: float | None) -> Label:
    rows, known, positives = np.sum([summary[:3] for summary in summaries], axis=0).tolist()
    fitted: dict[str, object] = {"known_share": known / rows if rows else 1.0}
    if end is not None and known:
        ages = end - np.concatenate([summary.times for summary in summaries])
        by_age = np.concatenate(
            [np.full(len(s.times), s.known / (len(s.times) or 1)) for s in summaries]
        )
        waits = np.concatenate([summary.delays for summary in summaries])
        by_wait = [np.full(len(s.delays), s.positives / (len(s.delays) or 1)) for s in summaries]
        curve = delays.curve(ages, by_age, waits, np.concatenate(by_wait))
        rate = min(positives / max(float(by_age @ delays.arrived(curve, ages)), 1e-9), 0.99)
        fitted |= {"delays": curve, "rate": rate}
    return label.model_copy(update=fitted)
