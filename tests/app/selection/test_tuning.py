import math
import shutil
from types import SimpleNamespace

import optuna
import pytest
import yaml

import clickforest
from clickforest.models.manifest import NetworkManifest
from clickforest.models.registry import models, parse_model
from clickforest.models.training import defaults
from clickforest.models.training.trainer import Trainer
from clickforest.pipeline.encoding.schema import Layout
from clickforest.pipeline.measures.task import CLICK
from clickforest.selection import tuning
from clickforest.selection.space import SearchSpace
from clickforest.selection.tuning import tune


@pytest.fixture
def calls(monkeypatch):
    """Replaces training by a loss that falls as the dense rate grows."""
    made = []

    def train(self, model, given):
        made.append(call := SimpleNamespace(model=model, given=given, checks=0))
        history = [
            SimpleNamespace(valid_loss=1 / step - math.log(given.dense.rate))
            for step in range(1, 9)
        ]
        for check in history:
            self.on_check(f"{model.name}-0-0", check)
            call.checks += 1
        return SimpleNamespace(record=SimpleNamespace(history=history, strength=1.0))

    monkeypatch.setattr(Trainer, "train", train)
    return made


def test_the_best_job_gives_the_best_loss_from_anywhere(small, tmp_path, monkeypatch):
    # The first trial is made to lose, so that the file must carry a search's changes.
    create = optuna.trial.create_trial
    monkeypatch.setattr(optuna.trial, "create_trial", lambda **k: create(**k | {"value": 9}))
    result = tune(small, tmp_path / "odd ?#% [name]", trials=2, changes={"train.epochs": 1})
    assert result.changes and result.loss < result.first_loss
    moved = shutil.copy(result.job_file, tmp_path / "moved.yaml")
    clickforest.train(moved, tmp_path / "run")
    history = NetworkManifest.read(tmp_path / "run" / "network").members[0].history
    assert min(check.valid_loss for check in history) == pytest.approx(result.loss, rel=1e-4)


def test_it_starts_from_the_job_prunes_and_resumes(small, tmp_path, calls):
    first = tune(small, tmp_path, trials=4)
    assert calls[0].given.model_dump(exclude_unset=True) == small["train"]
    first.job_file.write_text(edited := first.job_file.read_text() + "# mine\n")
    second = tune(small, tmp_path, trials=12)
    rates = [call.given.dense.rate for call in calls]
    assert len(calls) == len({repr(call.given) for call in calls}) == second.trials == 12
    assert second.pruned == sum(call.checks < 8 for call in calls) > 0
    assert yaml.safe_load(second.job_file.read_text())["train"]["dense"]["rate"] == max(rates)
    assert first.job_file.read_text() == edited
    assert tune(small, tmp_path, trials=12) == second


def test_another_job_or_log_gets_another_study(small, frame, tmp_path, calls):
    tune(small, tmp_path, trials=2)
    for changes in ({"model": "ipnn"}, {"train.epochs": 2}, {"data.train": frame[:2000]}):
        assert tune(small, tmp_path, trials=1, changes=changes).trials == 1
    assert len(calls) == 5


def test_the_clock_and_an_interruption_stop_a_trial(small, tmp_path, calls, monkeypatch):
    assert tune(small, tmp_path, minutes=1e-9).changes == {}
    ticks = iter(range(0, 1000, 15))
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    assert tune(small, tmp_path, minutes=1).trials == 1
    assert [call.checks for call in calls] == [8, 3]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train", interrupt)
        tune(small, tmp_path)
    assert tune(small, tmp_path, trials=2).trials == 2


@pytest.mark.parametrize("wrong", [{"changes": ["model=auto"]}, {"minutes": 0}, {"trials": 0}])
def test_refusals_leave_no_folder(small, tmp_path, wrong):
    with pytest.raises(clickforest.UserError):
        tune(small, tmp_path / "out", **wrong)
    assert not (tmp_path / "out").exists()


def test_every_models_ranges_hold_its_defaults_and_only_valid_settings(small):
    given = clickforest.load_job(small, {"data": {"train": "unused.csv"}}).train
    for name in models():
        model = parse_model(name)
        resolved = defaults.resolve(given, model, {"train": 1000, "valid": 100}, Layout({}), CLICK)
        space = SearchSpace(model, resolved, 1.0, ["wide", "embeddings", "dense"])
        assert space.changes(space.centre)["model.width"] == model.width
        assert all(r.low <= space.centre[path] <= r.high for path, r in space.ranges.items())
        for end in ("low", "high"):
            changes = space.changes({path: getattr(r, end) for path, r in space.ranges.items()})
            own = {path[6:]: value for path, value in changes.items() if path.startswith("model.")}
            assert parse_model({"name": name, **own}).width != model.width


def test_the_written_job_keeps_every_feature_and_odd_name(tmp_path):
    features = {
        "no": {"kind": "categorical", "min_count": 2},
        "007": "numeric",
        "null": {"kind": "sequence", "of": "no", "separator": "|"},
        "qué: ": "text",
        "title": "text",
        "both": {"kind": "overlap", "of": ["qué: ", "title"]},
        "pair": {"kind": "cross", "of": ["no", "007"]},
        "when": "time",
        "picture": "image",
    }
    data = {"train": "day [1]/*.csv", "separator": "\t", "missing": ["~", ""]}
    job = clickforest.load_job({"data": data, "label": "y", "features": features})
    assert clickforest.load_job(tuning._write(job, {}, tmp_path)).model_dump() == job.model_dump()
