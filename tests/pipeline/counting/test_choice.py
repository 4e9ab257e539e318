import numpy as np
import pytest

import clickforest
from clickforest.pipeline.counting import choice
from clickforest.pipeline.counting.log import TrainingLog
from tests import crosses


def chosen(job, folder, most_rows=100_000):
    records = clickforest.prepare(job, folder)
    log = TrainingLog(records, most_rows, 0)
    combinations, folding = choice.choose(log, records.validation(100_000), None)
    log.fold(folding)
    return ["".join(log.sources[i].name for i in c) for c in combinations], log.fold_by, log


def test_the_planted_pair_and_triple_come_first(tmp_path):
    names, fold_by, _ = chosen(crosses.job(crosses.log(10_000)), tmp_path)
    assert set(names[:6]) == set(crosses.IDS)
    assert set(names[6:8]) == {"ab", "cde"}
    assert fold_by == []


def test_an_id_that_is_new_in_validation_rows_is_not_counted_and_sets_the_folds(tmp_path):
    train, valid = crosses.log(6000), crosses.log(1500, 1)
    train["rare"], valid["rare"] = train.rare % 300, valid.rare % 300 + 300
    names, fold_by, log = chosen(crosses.job({"train": train, "valid": valid}), tmp_path)
    assert not any("rare" in name for name in names)
    assert fold_by == [log.records.schema.fields["rare"].slot]
    cells = np.column_stack([log.first.encoded.ids[:, fold_by], log.counted(log.first).fold])
    assert len(np.unique(cells, axis=0)) == 300


def test_a_sessions_rows_share_a_fold(tmp_path):
    frame = crosses.log(3000).assign(visit=np.arange(3000) // 10)
    *_, log = chosen(crosses.job(frame, session="visit"), tmp_path)
    cells = np.column_stack([log.first.group, log.counted(log.first).fold])
    assert len(np.unique(cells, axis=0)) == log.first.rows // 10
    assert len(np.unique(cells[:, 1])) == 16


@pytest.mark.parametrize("most_rows", [100_000, 1000])
def test_a_doubled_row_does_not_see_its_twin(tmp_path, most_rows):
    once = crosses.log(3000).assign(rare=np.arange(3000))
    job = crosses.job(once.loc[[*once.index, *once.index[:900]]])
    *_, log = chosen(job, tmp_path, most_rows)
    counts = log.count([(log.records.schema.fields["rare"].slot,)])
    assert counts.totals[0].sums[0].max() == 2
    assert not counts.out_of_fold(log.counted(log.first)).any()
