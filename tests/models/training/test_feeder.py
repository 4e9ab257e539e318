import itertools

import numpy as np
import pytest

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
