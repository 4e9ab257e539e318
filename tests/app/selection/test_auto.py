from types import SimpleNamespace

import numpy as np
import pytest

import clickforest
from clickforest.models.manifest import NetworkManifest, TrainingRecord
from clickforest.models.registry import promising
from clickforest.models.training import defaults, devices
from clickforest.models.training.trainer import Member
from clickforest.stages import auto


class Scripted:
    """Stands for a trainer. Each model gives the true logit plus noise of a set size."""

    def __init__(self, records, noise):
        self.records, self.noise, self.strategy, self.calls = records, noise, devices.strategy(), []
        ids = records.sample("valid").encoded.ids
        label = records.sample("valid").label
        cell = np.unique(ids, axis=0, return_inverse=True)[1]
        self.truth = np.where((np.bincount(cell, label) / np.bincount(cell))[cell] > 0.5, 1.7, -1.7)

    def train(self, model, given, number=0, strength=None):
        resolved = defaults.resolve(
            given, model, self.records.rows, self.records.schema, self.records.task
        )
        self.calls.append(SimpleNamespace(name=model.name, number=number, strength=strength))
        record = TrainingRecord.model_construct(
            model=model.model_dump(), train=resolved, strength=4.0
        )
        noise = np.random.default_rng(number).normal(size=len(self.truth))
        logits = self.truth + self.noise.get(model.name, 30) * noise
        return Member(record, [np.zeros(1000, np.uint8)], [], logits)


@pytest.fixture(scope="module")
def records(small, tmp_path_factory):
    return clickforest.prepare(small, tmp_path_factory.mktemp("auto"))


def job_of(small, **model):
    changes = {"data": {"train": "unused.csv"}, "model": {"name": "auto", **model}}
    return clickforest.load_job(small, changes | {"train.embeddings.decay": 0.5})


def names(members):
    return [member.record.name for member in members]


def test_greedy_prefers_an_unlike_member_to_a_better_copy():
    logits = [np.array([3.0]), np.array([1.1]), np.array([-1.5]), np.array([1.0])]
    order, losses = auto.greedy(logits, lambda mean: abs(mean[0]))
    assert order == [3, 2, 1, 0]
    assert losses == pytest.approx([1, 0.25, 0.2, 0.9])
    assert auto.worthwhile(losses) == 3
    assert auto.worthwhile([0.5, 0.499999]) == 1


def test_the_best_comes_first_and_poor_models_stay_out(small, records):
    trainer = Scripted(records, {"deep_crossing": 1.0, "deepfm": 1.6})
    members = auto.choose(trainer, job_of(small))
    assert names(members)[0] == "deep_crossing"
    assert 1 < len(members) <= auto.MOST_MEMBERS
    assert set(names(members)) <= {"deep_crossing", "deepfm"}
    assert len({call.number for call in trainer.calls}) == len(trainer.calls)
    assert "din" not in [call.name for call in trainer.calls]


def test_the_first_search_sets_the_decay_of_the_rest(small, records):
    trainer = Scripted(records, {"ipnn": 1.0})
    best = auto.choose(trainer, job_of(small, width=6))[0]
    assert [call.strength for call in trainer.calls] == [None] + [4] * (len(trainer.calls) - 1)
    assert best.record.model["width"] == 6


def test_time_and_memory_are_bounded(small, records, monkeypatch):
    trainer = Scripted(records, {})
    assert len(auto.choose(trainer, job_of(small, minutes=1e-9))) == len(trainer.calls) == 1
    monkeypatch.setattr(auto, "POOL_BYTES", 2500)
    assert len(auto.choose(Scripted(records, {"deepfm": 2.0}), job_of(small))) == 2


def test_candidates_follow_the_features(small):
    def of(features):
        return promising(job_of({**small, "features": features}).features.values())

    with_history = of({"a": "categorical", "past": {"kind": "sequence", "of": "a"}})
    assert with_history[0] == "din" and {"bst", "dien"} <= set(with_history)
    assert not {"ipnn", "bst", "dien"} & set(of({"a": "categorical"}))


def test_a_run_serves_what_was_chosen(small, frame, tmp_path, monkeypatch):
    monkeypatch.setattr(auto, "_plan", lambda *_: ["ipnn", "deepfm"])
    monkeypatch.setattr(auto, "worthwhile", len)
    changes = {"model": {"name": "auto", "width": 4, "init": 0.1}, "forest.trees": 5}
    summary = clickforest.forest(small, tmp_path, changes)
    members = NetworkManifest.read(tmp_path / "network").members
    losses = [min(check.valid_loss for check in member.history) for member in members]
    assert len(losses) == 2 and losses[0] <= losses[1]
    assert summary["engines"]["forest"]["valid"]["auc"] > 0.8
