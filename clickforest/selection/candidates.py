"""Trains and times the models that `compare` ranks."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from clickforest.job import Auto, Job
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.stored.records import Examples, Records

if TYPE_CHECKING:
    from clickforest.models.training.trainer import Trainer

_TIMED_ROWS = 100
Row = TypeVar("Row")


class Candidate(NamedTuple):
    logits: np.ndarray
    """On the validation rows, before calibration."""
    parameters: int
    training_seconds: float
    latency_us: float | None


def one_row_us(
    call: Callable[[Row], object], valid: Examples, convert: Callable[[Encoded], Row]
) -> float:
    """`convert` is not timed. The median also passes over the first call, which compiles."""
    count = min(valid.rows, _TIMED_ROWS)
    rows = [convert(valid.encoded.take(slice(i, i + 1))) for i in range(count)]
    times = []
    for i in range(_TIMED_ROWS):
        began = time.perf_counter()
        call(rows[i % len(rows)])
        times.append(time.perf_counter() - began)
    return float(np.median(times) * 1e6)


def constant(records: Records, valid: Examples) -> Candidate:
    logits = records.task.inverse_link(np.full(valid.rows, records.mean))
    return Candidate(logits, 1, 0.0, None)


def train_networks(trainer: "Trainer", job: Job, valid: Examples) -> Candidate:
    """The job's model, trained as a run trains it."""
    from clickforest.models.predictor import Predictor
    from clickforest.models.training.saving import network_of
    from clickforest.stages.auto import choose

    began = time.monotonic()
    auto = isinstance(job.model, Auto)
    members = choose(trainer, job) if auto else [trainer.train(job.model, job.train)]
    seconds, latency = time.monotonic() - began, 0.0
    assert trainer.image_cache
    for member in members:
        network = network_of(member, trainer.records)
        latency += one_row_us(Predictor(network, trainer.image_cache), valid, lambda row: row)
    logits = np.mean([member.valid_logits for member in members], axis=0)
    parameters = sum(member.record.parameters for member in members)
    return Candidate(logits, parameters, seconds, latency)
