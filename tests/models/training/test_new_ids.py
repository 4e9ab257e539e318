import numpy as np
import pytest

from clickforest.models.training import new_ids


def test_a_hidden_candidate_hides_the_newest_events_of_its_history(records):
    schema, rows = records.schema, records.sample("train").encoded
    slot = schema.fields["item"].slot
    unknown, before = schema.unknown_rows[slot], rows.items.copy()
    aged = new_ids.aged(rows, {"item": 0.6}, schema)
    is_new = aged.ids[:, slot] == unknown
    assert is_new.mean() == pytest.approx(0.6, abs=0.05)
    np.testing.assert_array_equal(rows.items, before)

    (lengths, old), (_, new) = rows.lists()[-1], aged.lists()[-1]
    assert 0.2 < np.mean(old != new) < 0.4
    ends = lengths.cumsum()
    for row, (start, end) in enumerate(zip(ends - lengths, ends, strict=True)):
        changed = start + np.flatnonzero(old[start:end] != new[start:end])
        assert not len(changed) or (is_new[row] and (new[changed[0] : end] == unknown).all())
