"""Signs that labels no longer go with their rows, or that a feature now gives them away.

The paired test cannot see these: on shuffled labels, a model that knows nothing wins.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clickforest.gate.rows import ScoredRows
from clickforest.pipeline.measures import metrics

_CLEARLY = 3  # standard errors
_KEPT = 0.6  # of the usual skill
_LEAK_ROWS = 10_000
_LEAK_FACTOR = 5  # by which the share of wrongly ordered pairs falls


class Skill(NamedTuple):
    """AUC less 0.5, which no calibration changes."""

    value: float
    error: float

    @classmethod
    def of(cls, label: np.ndarray, scores: np.ndarray) -> "Skill":
        """In regression, the higher targets stand for clicks. With one class, the error is 1."""
        if not len(label):
            return cls(0.0, 1.0)
        median = np.median(label)
        high = label > median if median < label.max() else label == median
        auc, clicks = metrics.auc(high, scores), int(high.sum())
        if auc is None:
            return cls(0.0, 1.0)
        # That of scores which know nothing, and an upper bound for others in practice.
        error = np.sqrt((len(label) + 1) / (12 * clicks * (len(label) - clicks)))
        return cls(auc - 0.5, float(error))

    def is_below(self, other: "Skill", share: float = 1.0) -> bool:
        """Whether it is clearly lower, and under that share of the other."""
        clear = other.value - self.value > _CLEARLY * np.hypot(self.error, other.error)
        return clear and self.value < share * other.value

    def __str__(self) -> str:
        return f"{self.value + 0.5:.3f}"


def changes(rows: ScoredRows, number: int, usual: Skill, same_features: bool) -> Iterator[str]:
    """`usual` is the skill that version `number` had on its own night."""
    label, held_out = rows.outcomes.label, rows.probe["split"] > 0
    new = Skill.of(label[held_out], rows.candidate[held_out])
    old = Skill.of(label, rows.incumbent)
    old_held_out = Skill.of(label[held_out], rows.incumbent[held_out])
    old_in_train = Skill.of(label[~held_out], rows.incumbent[~held_out])
    lost = old.is_below(usual, _KEPT) or old_held_out.is_below(usual, _KEPT)
    regained = new.value > max(_KEPT * usual.value, _CLEARLY * new.error)
    if old.value < min(-_CLEARLY * old.error, -usual.value / 2) and old.is_below(usual):
        yield f"version {number} has an AUC of {old} on these rows: labels may be reversed"
    elif lost and not regained:
        yield (
            f"neither version {number} nor the new one predicts the labels (AUC {old}, where it "
            f"was {usual}): they may be shuffled, or joined to the wrong rows"
        )
    elif old_in_train.is_below(old_held_out, _KEPT / 2):
        yield (
            f"version {number} has an AUC of {old_held_out} on the held-out rows and of "
            f"{old_in_train} on the training rows, whose labels may be shuffled"
        )
    # Beside a window's sound days, the model learns only a little of one night's leak.
    by_field = max(_of_single_fields(rows), default=new)
    for now, factor in ((new, _LEAK_FACTOR), (by_field, _LEAK_FACTOR / 2)):
        far_better = factor * (0.5 - now.value) < 0.5 - usual.value
        if same_features and far_better and usual.is_below(now) and old.is_below(now):
            yield f"the AUC rose from {usual} to {now}: a feature may now give the label away"


def _of_single_fields(rows: ScoredRows) -> Iterator[Skill]:
    """How well each id's mean label in one half of the rows ranks the other half."""
    order = np.random.default_rng(0).permutation(len(rows.probe))[:_LEAK_ROWS]
    label, half = rows.outcomes.label[order], len(order) // 2
    for ids in rows.encoded.ids[order].T:
        distinct, index = np.unique(ids, return_inverse=True)
        sums = np.bincount(index[:half], label[:half] - label.mean(), len(distinct))
        means = sums / np.bincount(index[:half], minlength=len(distinct)).clip(1)
        yield Skill.of(label[half:], means[index[half:]])
