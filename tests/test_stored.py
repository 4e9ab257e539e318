"""What each released format wrote still opens, and gives the scores that it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import clickforest
from clickforest.models.options import TrainOptions
from clickforest.models.registry import parse_model
from clickforest.models.teacher import Teacher
from clickforest.models.trained import Trained
from clickforest.models.training.checkpoint import Checkpoints
from clickforest.models.training.trainer import Trainer
from clickforest.pipeline.stored import manifest, tfrecord
from clickforest.pipeline.stored.records import Records
from tests import nights

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=range(1, manifest.FORMAT + 1))
def run(request):
    return STORED / f"format-{request.param}"


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_versions(run, engine, monkeypatch):
    expected = json.loads((run / "expected.json").read_text())
    monkeypatch.chdir(run)
    found = clickforest.load(run, engine).score_many(expected["rows"])
    np.testing.assert_allclose(found, expected[engine], atol=1e-5)


def test_records_and_network(run):
    records = Records(run / "records")
    records, split = (records.refit, "valid") if records.refit else (records, "test")
    logits = Teacher(Trained.load(run / "network"), records).logits(records.sample(split).encoded)
    np.testing.assert_allclose(
        logits, json.loads((run / "expected.json").read_text())["test"], atol=1e-4
    )


def test_training_goes_on_from_a_checkpoint_as_it_did_then(run):
    then, checks = json.loads((run / "checkpoints.json").read_text()), []
    checkpoints = Checkpoints(run / "checkpoints", "stored", 0, writer=False)
    trainer = Trainer(Records(run / "records"), 0, checkpoints, lambda _, c: checks.append(c))
    trainer.train(parse_model(then["model"]), TrainOptions.model_validate(then["train"]))
    np.testing.assert_allclose([c.valid_loss for c in checks], then["losses"][1:], atol=1e-4)


def test_a_later_version_can_be_rolled_back_to_the_stored_one(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / ".clickforest").mkdir(exist_ok=True)
    before = clickforest.versions(folder)
    assert [version["status"] for version in before] in (["served"], ["served", "held back"])
    summary = nights.retrain(nights.Site().day(0, 500), folder, warm=False, gate=False)
    assert summary["version"] == len(before) + 1
    assert clickforest.rollback(folder) == 1
    for name in ("network/weights-0.npz", "forest/1/model.txt"):
        assert (folder / name).read_bytes() == (run / name).read_bytes()


def test_a_forest_with_counts_and_its_records():
    run = STORED / "format-2" / "counted"
    expected, scorer = json.loads((run / "expected.json").read_text()), clickforest.load(run)
    assert scorer.stack.counts.columns
    np.testing.assert_allclose(scorer.score_many(expected["rows"]), expected["forest"], atol=1e-5)
    rows = Records(run / "records").sample("test").encoded
    np.testing.assert_allclose(scorer.score_encoded(rows), expected["test"], atol=1e-5)


def test_records_without_hashes_count_each_unknown_id_once(monkeypatch):
    records, locate = Records(STORED / "format-2" / "counted" / "records"), tfrecord.locate

    def as_in_format_1(*record):
        return {name: place for name, place in locate(*record).items() if name != "unknown"}

    monkeypatch.setattr(tfrecord, "locate", as_in_format_1)
    rows = records.sample("train").encoded
    hashes = rows.hashes[rows.ids == records.schema.unknown_rows]
    assert 0 < len(hashes) == len(set(hashes)) == np.count_nonzero(rows.hashes)


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_two_labels_with_counters_tables_and_a_journal(engine, tmp_path):
    run = shutil.copytree(STORED / "format-2" / "events", tmp_path / "run")
    expected = json.loads((run / "expected.json").read_text())
    found, unfed = (
        clickforest.load(run, engine, state=state).score_many(expected["rows"])
        for state in (run / "state", "memory")
    )
    np.testing.assert_allclose(found, expected[engine], atol=1e-5)
    assert np.abs(found - unfed).max() > 1e-3
