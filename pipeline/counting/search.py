"""Searches for combinations of ids whose other rows predict what a model has left over."""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.counting import keys
from clickforest.pipeline.counting.keys import MOST_SOURCES, Combination, Source
from clickforest.runtime.jit import as_int, compiled
from clickforest.runtime.threads import cores, in_threads

_MOST_TRIPLES = 500  # with no more than these, all are tried
_EXTENDED = 8  # otherwise, so many of the best pairs are tried with each other source
_MOST_COMBINED = 40
_PRIOR_ROWS = 20
_CLEAR_EVIDENCE = 2.5  # standard errors
_EXPLAINED_SHARE = 0.5
LEAST_COVERAGE = 0.5
"""Trees would rely too much on an id that later rows share less often than this."""


class Residuals(NamedTuple):
    """What a model has left unexplained, in training rows and then in validation rows."""

    ids: np.ndarray
    """From `keys.ids_of`."""
    residual: np.ndarray
    curvature: np.ndarray
    """The loss's negative gradient and its second derivative, both times the rows' weights."""
    training_rows: int


class Evidence(NamedTuple):
    strength: float
    """In standard errors: how well a key's other training rows predict a row's residual."""
    holds_in_valid: bool


@compiled
def _by_other_rows(
    row_keys: np.ndarray, residual: np.ndarray, curvature: np.ndarray, training: int, prior: float
) -> np.ndarray:
    """Each row's change of logit, as its key's other training rows suggest it. 0 if it has none."""
    size = 2 * training + 1
    slots, sums = np.zeros(size, np.uint32), np.zeros((size, 2))
    places = np.empty(len(row_keys), np.int64)
    for row, key in enumerate(row_keys):
        at = as_int(np.uint64(key) * np.uint64(size) >> np.uint64(32))
        while slots[at] != 0 and slots[at] != key:
            at = as_int(at + 1 if at + 1 < size else 0)
        places[row] = at
        if row < training:
            slots[at] = key
            sums[at, 0] += residual[row]
            sums[at, 1] += curvature[row]
    out = np.empty(len(row_keys))
    for row, at in enumerate(places):
        own = row < training
        others = sums[at, 1] - own * curvature[row]
        out[row] = (sums[at, 0] - own * residual[row]) / (others + prior)
    return out


def _suggested(rows: Residuals, candidate: Combination) -> np.ndarray:
    ids, residual, curvature, training = rows
    prior = _PRIOR_ROWS * float(curvature.mean()) + 1e-12
    return _by_other_rows(keys.keys_of(ids, candidate), residual, curvature, training, prior)


def _evidence_for(rows: Residuals, candidate: Combination) -> Evidence:
    train, valid = np.split(_suggested(rows, candidate) * rows.residual, [rows.training_rows])
    # Among training rows, each two of one key are multiplied twice.
    agreement = train.sum() / 2 + valid.sum()
    variance = np.einsum("i,i", train, train) / 2 + np.einsum("i,i", valid, valid)
    return Evidence(agreement / np.sqrt(variance + 1e-300), valid.sum() > 0)


def coverage(ids: np.ndarray, training_rows: int) -> float:
    """How often a validation row's id is in training, over how often a training row's is."""
    ones = np.ones(len(ids))
    known = _by_other_rows(keys.keys_of(ids[None], (0,)), ones, ones, training_rows, 1.0) > 0
    in_train = known[:training_rows].mean()
    return known[training_rows:].mean() / in_train if in_train else np.nan


def evidence(rows: Residuals, candidates: Iterable[Combination]) -> dict[Combination, Evidence]:
    """The strongest first."""
    tried = in_threads(lambda one: (one, _evidence_for(rows, one)), candidates, cores())
    return dict(sorted(tried, key=lambda pair: -pair[1].strength))


def usable_sources(rows: Residuals) -> list[int]:
    """Those that vary and carry over to validation rows, the most telling first."""
    varying = np.flatnonzero(np.ptp(rows.ids[:, : rows.training_rows], axis=1)).tolist()
    kept = [s for s in varying if coverage(rows.ids[s], rows.training_rows) >= LEAST_COVERAGE]
    return [source for (source,) in evidence(rows, [(source,) for source in kept])]


def combinations(
    rows: Residuals, sources: Sequence[Source], usable: Sequence[int], limit: int
) -> list[Combination]:
    """Pairs and triples that help, one after another.

    Each takes a part of what it explains out of the residuals, so that its near copies fall
    behind. Once any has helped, the room that is left goes to those with weaker evidence.
    """
    usable = sorted(usable[:_MOST_COMBINED])
    tried: dict[Combination, Evidence] = {}
    queue: list[tuple[float, Combination]] = []
    chosen: list[Combination] = []

    def offer(candidates: Iterable[Combination]) -> None:
        # Trees combine numbers better on their own.
        with_ids = {c for c in candidates if not all(sources[i].is_bucket for i in c)}
        for candidate, found in evidence(rows, sorted(with_ids - tried.keys())).items():
            tried[candidate] = found
            if found.strength > _CLEAR_EVIDENCE and found.holds_in_valid:
                heapq.heappush(queue, (-found.strength, candidate))

    offer(itertools.combinations(usable, 2))
    if math.comb(len(usable), 3) <= _MOST_TRIPLES:
        offer(itertools.combinations(usable, 3))
    while queue and len(chosen) < limit:
        _, candidate = heapq.heappop(queue)
        strength = _evidence_for(rows, candidate).strength
        if queue and strength < -queue[0][0]:
            heapq.heappush(queue, (-strength, candidate))
            continue
        chosen.append(candidate)
        explained = _EXPLAINED_SHARE * rows.curvature * _suggested(rows, candidate)
        rows = rows._replace(residual=rows.residual - explained)
        if len(candidate) < MOST_SOURCES and len(chosen) <= _EXTENDED:
            offer(tuple(sorted({*candidate, source})) for source in usable)
    weaker = [c for c, found in tried.items() if found.strength > 0 and found.holds_in_valid]
    weaker.sort(key=lambda candidate: -tried[candidate].strength)
    return list(dict.fromkeys(chosen + weaker))[:limit] if chosen else []
