import itertools
from contextlib import closing

import numpy as np
import pytest
import tensorflow as tf

from clickforest.models.training import stream
from clickforest.runtime.errors import UserError
from tests.models import logs


@pytest.mark.parametrize("xla", [False, True])
def test_ids_lead_back_to_their_table_rows_even_in_a_batch_that_outgrows_its_capacity(xla, records):
    loop = logs.loop(records, logs.model("din"), logs.options(xla=xla))
    usual = list(itertools.islice(loop.stream.batches(), 20))
    long = loop.valid.take(np.argsort(-np.diff(loop.valid.encoded.spans[:, -1])[:, 0])[:64])
    shapes = []
    for examples in [*usual, long]:
        (batch,) = loop.feeder(examples)
        rows = batch["rows"].numpy()
        real = rows[rows < records.schema.rows]
        assert len(set(real)) == len(real)
        assert np.array_equal(rows[batch["ids"][:64]], examples.encoded.ids)
        for (_, places), (_, items) in zip(batch["lists"], examples.encoded.lists(), strict=True):
            assert np.array_equal(rows[places[: len(items)]], items)
        shapes.append((len(rows), *(len(places) for _, places in batch["lists"])))
    assert (len(set(shapes[:-1])) == 1) == xla
    assert shapes[-1] not in shapes[:-1]


@pytest.mark.parametrize("shift", [-1000, 1000])
def test_an_id_outside_the_table_is_refused(shift, pair_records):
    loop = logs.loop(pair_records, logs.model("mf"), logs.options())
    examples = next(loop.stream.batches())
    examples.encoded.ids[3, 1] += shift
    with pytest.raises(UserError, match="prepare them again"):
        loop.feeder(examples)
    assert not loop.feeder.renumber.places.any()


@pytest.mark.parametrize("threads", [1, 8])
def test_prefetched_batches_do_not_depend_on_the_threads(threads, records, monkeypatch):
    monkeypatch.setattr(stream, "BUFFER_BLOCKS", 2)
    loop = logs.loop(records, logs.model("din"), logs.options(xla=True, forget=99, batch_size=700))
    loop.feeder.threads = threads
    expected = map(loop.feeder, itertools.islice(loop.stream.batches(), 3, 40))
    with closing(loop.feeder.prefetch(loop.stream, 3)) as found:
        for pair in zip(expected, found, strict=False):
            logs.assert_close(*map(tf.nest.flatten, pair), 0)


def test_a_batch_has_no_int32_tensor_since_those_stay_on_the_host(records):
    loop = logs.loop(records, logs.model("din"), logs.options())
    batches = loop.feeder(next(loop.stream.batches()))
    assert tf.int32 not in {tensor.dtype for tensor in tf.nest.flatten(batches)}
