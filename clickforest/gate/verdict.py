"""What the gate finds. The ledger keeps it, and the next version is held against it."""

from typing import NamedTuple

import msgspec


class FieldProfile(msgspec.Struct, array_like=True):
    blank: float
    """The share of rows without a value."""
    commonest: float
    """The largest share that one value has, with unknown ids counting as one."""


class Baseline(msgspec.Struct):
    """A version's data and skill, on the night that it was made."""

    skill: float
    """Held-out AUC less 0.5. In regression, of the targets above the median against the rest."""
    skill_error: float
    mean: float | None = None
    deviation: float | None = None
    """Of the label."""
    repeats: float | None = None
    """The share of rows that equal an earlier row."""
    fields: dict[str, FieldProfile] = {}


class Comparison(msgspec.Struct):
    """A paired test against the version in service, on rows that neither had learned."""

    version: int
    rows: int
    loss: float
    loss_in_service: float
    standard_error: float
    """Of their difference."""


class Verdict(NamedTuple):
    reason: str | None
    """Why the version must not serve; None if it may."""
    baseline: Baseline
    comparison: Comparison | None
    """Both of the main label."""
    other_baselines: dict[str, Baseline]
