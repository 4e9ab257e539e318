"""Logs on which a served score is easily several times too high or too low."""

import numpy as np
import pandas as pd
import pytest

import clickforest
from tests import nights
from tests.nights import retrain

SITE = nights.Site(users=300, items=60)
ENGINES = ("forest", "savedmodel")


@pytest.mark.parametrize("seed", [0, 5])
def test_rare_clicks_give_the_whole_logs_rate_to_new_users_too(seed, tmp_path):
    site = nights.Site(seed, users=1000)
    log, fresh = site.day(0, 12_000, 0.004), site.day(0, 3000, 0.004, draw=1)
    clickforest.run(
        {"data": {"train": log}, "label": "click", "features": nights.FEATURES}, tmp_path
    )
    for engine in ENGINES:
        scorer = clickforest.load(tmp_path, engine)
        for rows in (fresh, fresh.assign(user="new"), fresh.assign(user=None)):
            assert scorer.score_many(rows).mean() == pytest.approx(log.click.mean(), rel=0.2)


@pytest.mark.parametrize("outlier", ["target", "weight"])
def test_one_validation_row_cannot_move_the_scores(outlier, tmp_path):
    train, valid, fresh = (SITE.day(0, rows, draw=n) for n, rows in enumerate([6000, 800, 3000]))
    truth = fresh.chance
    if outlier == "target":
        train, valid = (log.assign(click=2 + 10 * log.chance + log.click) for log in (train, valid))
        valid.loc[0, "click"], truth, changes = 20_000, 2 + 11 * truth, {"task": "regression"}
    else:
        train, valid = train.assign(w=1), valid.assign(w=1)
        valid.loc[0, ["click", "w"]], changes = [1, 5000], {"weight": "w"}
    assert retrain({"train": train, "valid": valid}, tmp_path, **changes)["published"]
    for engine in ENGINES:
        scores = clickforest.predict(tmp_path, fresh, engine)
        assert scores.mean() == pytest.approx(truth.mean(), rel=0.1)
        assert np.corrcoef(scores, truth)[0, 1] > 0.7


@pytest.mark.parametrize("model", ["lr", "deepfm"])
def test_an_unseen_weekday_or_hour_is_neutral(model, tmp_path):
    changes = {"features": nights.FEATURES | {"time": "time"}, "model": model}
    for day in (0, 1):  # the second is a warm start
        log = SITE.day(day, 12_000, 0.05 + 0.05 * day)
        mornings = log[log.time % nights.DAY_SECONDS < nights.DAY_SECONDS / 2]
        retrain(mornings, tmp_path, **changes)
        for engine in ENGINES:
            scorer = clickforest.load(tmp_path, engine)
            seen = scorer.score_many(mornings).mean()
            for later in (3 * nights.DAY_SECONDS, nights.DAY_SECONDS // 2, np.nan):
                moved = scorer.score_many(mornings.assign(time=mornings.time + later))
                assert moved.mean() == pytest.approx(seen, rel=0.05)


def with_a_hit(log, name, rows):
    """An item that nearly everybody clicks, in every fifth of some rows."""
    hit = log.index[rows][::5]
    log.loc[hit, "item"], log.loc[hit, "click"] = name, np.arange(len(hit)) % 10 > 0
    return log


@pytest.mark.parametrize("model", ["fm", "fnn", {"name": "auto", "minutes": 1e-6}])
def test_the_published_model_learns_the_newest_rows_but_no_named_file(model, tmp_path):
    log = with_a_hit(SITE.day(0, 5000).astype({"click": bool}), "newest", slice(4600, None))
    test = with_a_hit(SITE.day(1, 1000).astype({"click": bool}), "named", slice(None))
    summary = retrain({"train": log, "test": test}, tmp_path, time="time", model=model, gate=False)
    fresh = SITE.day(0, 2000, draw=1)
    for engine in ENGINES:
        scorer = clickforest.load(tmp_path, engine)
        newest, named, new = (
            scorer.score_many(fresh.assign(item=i)) for i in ("newest", "named", "x")
        )
        assert newest.mean() > 2 * new.mean()
        assert np.array_equal(named, new)
        assert scorer.score_many(log[4500:]).mean() == pytest.approx(
            log.click[4500:].mean(), rel=0.15
        )
    # The model that was measured took the hit for an unknown item.
    assert (
        summary["refit"] and summary["engines"]["forest"]["valid"]["predicted_over_observed"] < 1.1
    )
    assert (
        summary["engines"]["forest"]["valid"]["auc"]
        < clickforest.evaluate(tmp_path, log[4500:]).metrics["auc"] - 0.1
    )
    tested = clickforest.evaluate(tmp_path, test).metrics["log_loss"]
    assert summary["engines"]["forest"]["test"]["log_loss"] == pytest.approx(tested)
    assert "The validation figures are from before that." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("time", [None, "time"])
def test_a_warm_start_on_a_sliding_window_keeps_up_with_a_cold_run(time, tmp_path):
    days = [SITE.day(number, 2500) for number in range(11)]
    losses = []
    for last in range(7, 11):
        window, folders = (
            pd.concat(days[last - 7 : last]),
            (tmp_path / "warm", tmp_path / str(last)),
        )
        fresh = SITE.day(last, 20_000, draw=1)
        for folder in folders if last > 7 else folders[:1]:
            assert clickforest.train(nights.job(window, str(folder)), folder, {"time": time})[
                "published"
            ]
            losses.append(nights.log_loss(clickforest.predict(folder, fresh, "savedmodel"), fresh))
    warm, cold = np.reshape(losses[1:], (-1, 2)).mean(axis=0)
    assert warm < 1.002 * cold


def test_a_log_sorted_by_label_trains_as_if_shuffled(tmp_path, monkeypatch):
    monkeypatch.setattr("clickforest.models.training.defaults.VALID_ROWS", 5000)
    log, valid = SITE.day(0, 200_000, 0.02), SITE.day(0, 50_000, 0.02, draw=1)
    for name, rows in (("clicks", log[log.click == 1]), ("views", log[log.click == 0])):
        rows.to_parquet(tmp_path / f"{name}.parquet")
    paths = [tmp_path / "clicks.parquet", tmp_path / "views.parquet"]
    changes = {"train.epochs": 2, "train.batch_size": 1024, "forest.max_rows": 5000}
    retrain({"train": paths, "valid": valid.sort_values("click")}, tmp_path / "sorted", **changes)
    retrain({"train": log, "valid": valid}, tmp_path / "shuffled", **changes)
    fresh = SITE.day(0, 20_000, 0.02, draw=2)
    found, wanted = (clickforest.predict(tmp_path / n, fresh) for n in ("sorted", "shuffled"))
    assert found.mean() == pytest.approx(0.02, rel=0.07)
    assert nights.log_loss(found, fresh) < 1.005 * nights.log_loss(wanted, fresh)
