"""The forms of the forest, on a stand-in for the network."""

import lightgbm
import numpy as np
import pytest

import clickforest
from clickforest.models.forest import boosting, lightgbm_trees, trusted_embeddings
from clickforest.models.forest.fitting import ForestFitting
from clickforest.models.forest.options import ForestOptions
from clickforest.pipeline.counting.keys import ids_of, sources_of
from clickforest.pipeline.counting.log import TrainingLog
from clickforest.pipeline.stored.records import Records
from clickforest.serving.encoder import Encoder
from clickforest.serving.forest.stack import Stack
from tests import crosses

FRESH = crosses.log(10_000, seed=1)


def fitted(records, table=None, **options):
    """The best forest, for a network that adds up the first column of `table` and the mean."""
    table = np.zeros((records.schema.rows, 2), np.float32) if table is None else table
    shift = records.task.inverse_link(np.array(records.mean))

    def network(rows):
        return table[rows.ids, 0].sum(axis=1) + shift

    options = ForestOptions(**{"trees": 60, "rate": 0.15, "squares": 0} | options)
    fitting = ForestFitting(
        records, Stack.over(records.schema, table, 1), network, options, True, 0
    )
    return min(fitting.candidates(), key=lambda forest: forest.loss), fitting


def fresh_logits(records, forest):
    x = forest.stack.embed(Encoder(records.schema).from_dicts(FRESH.to_dict("records")))
    text = lightgbm_trees.serialize(forest.source, forest.trees.columns, forest.task)
    scores = forest.trees.predict(x)
    np.testing.assert_allclose(lightgbm.Booster(model_str=text).predict(x), scores, rtol=1e-6)
    return records.task.inverse_link(scores)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {}),
        ({"negative_rate": 0.4}, {"form": "counts"}),
        ({"task": "regression", "label": "amount"}, {"max_rows": 4000}),
    ],
)
def test_counts_find_what_the_network_lacks(tmp_path, changes, options):
    records = clickforest.prepare(crosses.job(crosses.log(20_000), **changes), tmp_path)
    forest, _ = fitted(records, **options)
    truth = FRESH.logit if records.task.has_classes else 100 + 10 * FRESH.logit
    error = fresh_logits(records, forest) - truth
    assert error.std() < 0.45 * truth.std()
    assert abs(error.mean()) < 0.07 * truth.std()
    assert forest.design.weights[1] > 0.8


def test_every_row_of_a_sorted_log_reaches_the_trees_in_small_fair_parts(tmp_path, monkeypatch):
    train = crosses.log(12_000).sort_values("click")
    job = crosses.job({"train": train, "valid": FRESH[:1000], "test_fraction": 0})
    seen, boost = [], boosting._boost
    monkeypatch.setattr(boosting, "_boost", lambda r, *a: seen.append(r.target) or boost(r, *a))
    _, fitting = fitted(clickforest.prepare(job, tmp_path), form="counts", max_rows=2000)
    assert sum(map(len, seen)) == fitting.counts.rows == 12_000
    assert max(map(len, seen)) < 2600
    assert [part.mean() for part in seen] == pytest.approx([train.click.mean()] * 6, abs=0.08)


def test_only_the_papers_form_trusts_embeddings_that_have_memorised_the_labels(tmp_path):
    frame = crosses.log(8000).assign(rare=np.arange(8000) // 2)
    records = clickforest.prepare(crosses.job(frame), tmp_path)
    train, table = records.sample("train"), np.zeros((records.schema.rows, 2), np.float32)
    slot = records.schema.fields["rare"].slot
    np.add.at(table[:, 1], train.encoded.ids[:, slot], train.label - 0.5)

    def columns_used(forest):
        return set(np.concatenate([tree["split_feature"] for tree in forest.source]))

    blend, _ = fitted(records, table)
    assert 2 * slot + 1 not in columns_used(blend)
    offered = trusted_embeddings.candidates(blend.stack, records) // 2
    assert {records.schema.singles[i].name for i in offered} == set("abcde")
    _, fitting = fitted(records, table, form="paper", fuzzify=True)
    paper = fitting.candidates()[-1]
    assert 2 * slot + 1 in columns_used(paper)
    assert not paper.stack.counts.columns
    assert blend.loss < 0.95 * paper.loss
    assert np.isfinite(fresh_logits(records, paper)).all()


def test_nothing_is_lost_beside_a_network_that_knows_the_truth(tmp_path):
    frame, effects = crosses.log(8000), np.random.default_rng(0).normal(0, 1, 30)
    chance = 1 / (1 + np.exp(-effects[frame.a]))
    frame["click"] = (np.random.default_rng(5).random(8000) < chance).astype(int)
    records = clickforest.prepare(crosses.job(frame), tmp_path)
    table = np.zeros((records.schema.rows, 2), np.float32)
    rows = Encoder(records.schema).from_dicts([{"a": a} for a in range(30)]).ids[:, 0]
    table[rows, 0] = effects - records.task.inverse_link(np.array(records.mean))
    forest, _ = fitted(records, table)
    assert (fresh_logits(records, forest) - effects[FRESH.a]).std() < 0.05


def test_the_kernel_gives_the_counts_of_every_kind(trained_on_everything):
    records = Records(trained_on_everything / "records")
    sources, rows = sources_of(records.schema), records.sample("valid").encoded
    assert {"seen.last", "tags", "query", "price"} <= {source.name for source in sources}
    assert not any(source.name.startswith(("when", "photo")) for source in sources)
    combinations = [(i,) for i in range(len(sources))] + [(0, 1), (1, 2, len(sources) - 1)]
    counts = TrainingLog(records, 10**6, 0).count(combinations)
    stack = Stack.over(records.schema, np.ones((records.schema.rows, 2), np.float32), 1)
    found = stack._replace(counts=counts.table).embed(rows)[:, len(stack.base) :]
    np.testing.assert_array_equal(found, counts.columns(ids_of(sources, rows)))
    assert 0.5 < np.mean(found[:, ::2] > 0) < 1


def test_a_refit_on_a_sorted_log_keeps_the_mean_score(tmp_path):
    train = crosses.log(12_000, shift=-1.5).sort_values("click")
    records = clickforest.prepare(crosses.job({"train": train, "test": FRESH[:99]}), tmp_path)
    chosen, first = fitted(records)
    _, fitting = fitted(records.refit, trees=0)
    fitting._limit = 3000  # as under a wide stack
    forest = fitting.repeat(chosen.design, first.label_columns)
    scores = records.task.link(fresh_logits(records.refit, forest))
    assert scores.mean() == pytest.approx(train.click.mean(), rel=0.06)
