import itertools

import numpy as np
import pytest

from clickforest.models.training import stream
from clickforest.models.training.stream import Stream


def prices(batches, count):
    return np.array([batch.encoded.values[:, 0] for batch in itertools.islice(batches, count)])


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(stream, "BUFFER_BLOCKS", 3)


def test_each_epoch_has_every_row_once_in_a_new_order(records):
    first, second = prices(Stream(records, 100, 0).batches(), 80).reshape(2, -1)
    every = sorted(records.sample("train").encoded.values[:, 0])
    assert sorted(first) == sorted(second) == every
    assert np.mean(first == second) < 0.01


@pytest.mark.parametrize("step", [1, 17, 41, 42, 90])
def test_a_stream_can_start_at_any_step(step, records):
    made = Stream(records, 96, 0, forget=300)
    unbroken = itertools.islice(made.batches(), step, step + 3)
    for a, b in zip(unbroken, made.batches(step), strict=False):
        assert np.array_equal(a.encoded.ids, b.encoded.ids)


def test_workers_slice_the_same_batches_of_a_small_log(records):
    parts = [prices(Stream(records, 96, 0, worker=(i, 3)).batches(), 50) for i in range(3)]
    assert np.array_equal(np.hstack(parts), prices(Stream(records, 96, 0).batches(), 50))


def test_workers_divide_the_blocks_of_a_large_log(records, monkeypatch):
    monkeypatch.setattr(stream, "LEAST_BLOCKS", 2)
    streams = [Stream(records, 96, 0, worker=(i, 3)) for i in range(3)]
    assert sorted(np.concatenate([s.blocks for s in streams])) == list(range(8))
    assert {prices(s.batches(), 200).shape for s in streams} == {(200, 32)}


def test_ids_are_forgotten_by_their_count(pair_records):
    made = Stream(pair_records, 4000, 0, forget=250)  # each id occurs about 500 times
    assert np.mean(next(made.batches()).encoded.ids == made.unknown) == pytest.approx(1 / 3, 0.06)
