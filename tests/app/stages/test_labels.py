"""Several labels, late conversions and positions, from a job to each interface."""

import json
import pickle
import shutil

import keras
import lightgbm
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import yaml
from sklearn.metrics import ndcg_score, roc_auc_score

import clickforest
from clickforest.models import heads
from clickforest.models.manifest import Head
from clickforest.pipeline.measures.metrics import sigmoid
from tests.serving.server.fakes import INFER, PREDICT, RANK, Client

EFFECTS = np.random.default_rng(99).normal(size=(5, 40))
LABELS = {"click": None, "buy it": {"after": "click"}, "like": None, "ms": {"task": "regression"}}
QUICK = {
    "features": {"user": "categorical", "item": "categorical"},
    "model": {"name": "deepfm", "width": 4, "hidden": [16]},
    "train": {"search": False, "epochs": 4, "batch_size": 128, "xla": False},
    "forest": {"trees": 20, "rate": 0.2},
}


def log(rows, seed=0):
    """Half of the likes are blank, and so is a purchase wherever nothing was clicked."""
    random = np.random.default_rng(seed)
    user, item = random.integers(40, size=(2, rows))
    truth = {
        "click": sigmoid(EFFECTS[0, item] + EFFECTS[1, user] - 0.5),
        "like": sigmoid(EFFECTS[3, user] - 1),
    }
    truth |= {
        "buy it": truth["click"] * sigmoid(EFFECTS[2, item] - 0.5),
        "ms": 900 + 100 * EFFECTS[4, item],
    }
    draw = random.random(rows)
    frame = pd.DataFrame({"user": user, "item": item, "click": (draw < truth["click"]).astype(int)})
    frame["buy it"] = np.where(frame.click, draw < truth["buy it"], np.nan)
    frame["like"] = np.where(
        random.random(rows) < 0.5, np.where(random.random(rows) < truth["like"], "yes", "no"), None
    )
    return frame.assign(ms=truth["ms"] + random.normal(0, 50, rows)), truth


def job(rows, **changes):
    return (
        {"data": {"train": rows}, "labels": LABELS, "score": {"click": 1, "buy it": 20}}
        | QUICK
        | changes
    )


TEST, TRUTH = log(2000, seed=1)
ROWS = TEST[["user", "item"]][:5].to_dict("records")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    return folder, clickforest.run(job(log(12_000)[0], negative_rate=0.7), folder)


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_each_label_is_learned_and_calibrated(run, engine):
    scorer = clickforest.load(run[0], engine)
    outputs = scorer.outputs(TEST)
    assert list(outputs) == list(LABELS)
    for name, truth in TRUTH.items():
        assert np.corrcoef(outputs[name], truth)[0, 1] > 0.9, name
        assert outputs[name].mean() == pytest.approx(truth.mean(), rel=0.08), name
    assert (outputs["buy it"] <= outputs["click"]).all()
    expected = outputs["click"] + 20 * outputs["buy it"]
    np.testing.assert_allclose(scorer.score_many(TEST), expected, rtol=1e-5)
    np.testing.assert_allclose([scorer.score(row) for row in ROWS], expected[:5], rtol=1e-5)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(scorer)).outputs(ROWS)["ms"], outputs["ms"][:5], rtol=1e-5
    )
    evaluated, known = clickforest.evaluate(run[0], TEST, engine).labels, TEST.like.notna()
    assert evaluated["like"]["rows"] == known.sum()
    assert evaluated["like"]["auc"] == pytest.approx(
        roc_auc_score(TEST.like[known] == "yes", outputs["like"][known]), abs=1e-4
    )
    assert evaluated["buy it"]["auc"] == pytest.approx(
        roc_auc_score(TEST["buy it"] == 1, outputs["buy it"]), abs=1e-4
    )
    assert run[1]["engines"][engine]["labels"]["ms"]["test"]["rmse"] < 56


def test_stock_tensorflow_and_lightgbm_give_every_label(run):
    forest, network = clickforest.load(run[0]), clickforest.load(run[0], "savedmodel")
    signature = tf.saved_model.load(network.folder).signatures["serving_default"]
    found = signature(**{name: tf.constant(v) for name, v in network.model_inputs(ROWS).items()})
    assert set(found) == {"score", "click", "buy_it", "like", "ms"}
    np.testing.assert_allclose(found["buy_it"], network.outputs(ROWS)["buy it"], rtol=1e-5)
    stock = lightgbm.Booster(model_file=forest.folder / "labels" / "2" / "model.txt")
    np.testing.assert_allclose(
        stock.predict(forest.embed(ROWS, "like")), forest.outputs(ROWS)["like"], rtol=1e-6
    )


def test_keras_saves_and_loads_the_heads(run, tmp_path):
    [network], batches = clickforest.networks(run[0]), clickforest.dataset(run[0], "valid")
    inputs, labels, weights = next(iter(batches))
    assert labels.shape == weights.shape == (512, 4)
    assert np.mean(weights[:, 2] == 0) == pytest.approx(0.5, abs=0.1)
    network.save(tmp_path / "network.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "network.keras")(inputs), network(inputs)
    )


def test_every_protocol_and_predict_give_every_label(run, tmp_path):
    scorer = clickforest.load(run[0])
    expected = {"score": scorer.score_many(ROWS), **scorer.outputs(ROWS)}
    expected = {name: own.tolist() for name, own in expected.items()}

    def ask(path, request):
        status, _, body = Client(scorer).routes.answer(
            "POST", path, {}, json.dumps(request).encode()
        )
        assert status == 200, body
        return json.loads(body)

    assert (
        pd.DataFrame(ask(PREDICT, {"instances": ROWS})["predictions"]).to_dict("list") == expected
    )
    columns = pd.DataFrame(ROWS).to_dict("list")
    assert ask(PREDICT, {"inputs": columns})["outputs"] == expected
    tensors = [
        {"name": n, "shape": [5], "datatype": "INT64", "data": v} for n, v in columns.items()
    ]
    assert {o["name"]: o["data"] for o in ask(INFER, {"inputs": tensors})["outputs"]} == expected
    [only] = ask(INFER, {"inputs": tensors, "outputs": [{"name": "ms"}]})["outputs"]
    assert only["data"] == expected["ms"]
    best = np.argsort(expected["score"])[::-1][:2].tolist()
    ranked = ask(RANK, {"context": {}, "candidates": ROWS, "top": 2})
    assert ranked["indices"] == best == scorer.rank({}, ROWS, top=2).indices.tolist()
    assert ranked["outputs"]["like"] == [expected["like"][i] for i in best]

    from clickforest.cli.scoring import predict

    pd.DataFrame(ROWS).to_csv(tmp_path / "rows.csv", index=False)
    predict(str(run[0]), [str(tmp_path / "rows.csv")], str(tmp_path / "scores.csv"))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), pd.DataFrame(expected))
    assert (run[0] / "report.html").read_text().count("Also predicting") == 3


def test_the_gate_holds_back_a_night_on_which_one_label_is_shuffled(run, tmp_path):
    folder, night = shutil.copytree(run[0], tmp_path / "run"), log(6000, seed=2)[0]
    night["like"] = np.random.default_rng(0).permutation(night.like)
    summary = clickforest.forest(
        job(night), folder, {"train.warm_start": str(folder), "refit": False}
    )
    assert summary["reason"].startswith("for 'like', neither version 1 nor the new one predicts")


def test_the_funnels_loss_is_esmms():
    logits, labels = (
        np.array([[0.3, -1.0], [-2.0, 0.5], [1.0, 2.0]]),
        np.array([[1, 0], [0, 0], [1, 1.0]]),
    )
    both = [Head("click", 0, 1, -1, 1), Head("click", 0, 1, 0, 2)]
    chances = sigmoid(logits).cumprod(axis=1)
    expected = -np.log(np.where(labels, chances, 1 - chances)) * [1, 2]
    np.testing.assert_allclose(
        heads.losses(both, tf.constant(logits), tf.constant(labels)), expected
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"labels.like": {"after": "click"}},
            r"\d+ rows have 'like' without 'click', the first being row \d+ of",
        ),
        ({"labels.like": {"after": "clik"}}, "did you mean 'click'"),
        ({"labels.like": {"after": "ms"}}, "must name a click"),
        ({"labels.click": {"after": "buy it"}}, "comes `after` itself"),
        ({"score": {"buy": 1}}, "did you mean 'buy it'"),
        ({"label": "like"}, "leave out `label`"),
        ({"features.ms": "numeric"}, "cannot be an input"),
        ({"labels.like": {"time": "at"}}, "needs the job's `time`"),
    ],
)
def test_what_is_refused(changes, message, tmp_path):
    with pytest.raises(clickforest.UserError, match=message):
        clickforest.prepare(job(TEST), tmp_path, changes)


def late_log(rows, seed):
    """Its conversions take a third of its span, on average."""
    random = np.random.default_rng(seed)
    item, time = (
        random.integers(40, size=rows),
        np.sort(random.uniform(0, 9e5, rows)).round() + 1.7e9,
    )
    rate, converted = (
        sigmoid(0.7 * EFFECTS[0, item] - 2.3),
        time + random.exponential(3e5, rows).round(),
    )
    seen = (random.random(rows) < rate) & (converted <= time.max())
    columns = {
        "time": time,
        "item": item,
        "sale": seen.astype(int),
        "sale_time": np.where(seen, converted, np.nan),
    }
    return pd.DataFrame(columns), rate


def test_late_conversions_do_not_lower_the_scores(tmp_path):
    (rows, rate), (later, _) = late_log(60_000, 0), late_log(30_000, 1)
    assert rows.sale.mean() < 0.72 * rate.mean()
    labels = yaml.safe_load(clickforest.init(rows, "sale"))["labels"]
    assert labels == {"sale": {"time": "sale_time"}}
    own = QUICK | {"data": {"train": rows}, "labels": labels, "time": "time", "model": "lr"}
    summary = clickforest.forest(
        own | {"features": {"item": "categorical"}}, tmp_path, {"train.batch_size": 512}
    )
    assert summary["published"]
    assert clickforest.load(tmp_path).score_many(rows).mean() == pytest.approx(rate.mean(), rel=0.1)
    assert clickforest.evaluate(tmp_path, later).metrics[
        "predicted_over_observed"
    ] == pytest.approx(1, abs=0.1)


def pages(count, seed=0):
    """An old ranker has put good items first, and the first slots are seen more."""
    random = np.random.default_rng(seed)
    item = np.array([random.choice(40, 8, replace=False) for _ in range(count)])
    liked = EFFECTS[0, item] / 2 + EFFECTS[1, item] + random.normal(size=item.shape) / 2
    item = np.take_along_axis(item, np.argsort(-liked), axis=1).ravel()
    slot = np.tile(np.arange(1, 9), count)
    chance = sigmoid(EFFECTS[0, item] - 1.2 * np.log(slot))
    click = (random.random(len(item)) < chance).astype(int)
    return pd.DataFrame({"item": item, "slot": slot, "click": click}), chance


def test_a_position_is_learned_apart_and_is_not_needed_to_score(tmp_path):
    (rows, chance), every = pages(2500), [{"item": item} for item in range(40)]
    features = yaml.safe_load(clickforest.init(rows, "click"))["features"]
    assert features == {"item": "categorical", "slot": "position"}
    clickforest.run(
        QUICK | {"data": {"train": rows}, "label": "click", "features": features}, tmp_path
    )
    relevance, naive = sigmoid(EFFECTS[0]), rows.groupby("item").click.mean()
    for engine in ("forest", "savedmodel"):
        scorer = clickforest.load(tmp_path, engine)
        scores = scorer.score_many(pd.DataFrame(every))
        np.testing.assert_allclose(
            scores, [scorer.score(row | {"slot": 1}) for row in every], atol=1e-6
        )
        assert np.abs(scores - relevance).mean() < (0.05 if engine == "forest" else 0.08)
        assert (
            ndcg_score([relevance], [scores], k=10) > ndcg_score([relevance], [naive], k=10) + 0.005
        )
        by_slot = rows.assign(found=scorer.score_many(rows), chance=chance).groupby("slot").mean()
        np.testing.assert_allclose(by_slot.found, by_slot.chance, rtol=0.2)
    signatures = tf.saved_model.load(scorer.folder).signatures
    item = tf.constant(["7"])
    assert signatures["serving_default"](item=item)["score"].numpy()[0] == pytest.approx(scores[7])
    at_3 = signatures["at_position"](item=item, slot=tf.constant([3.0]))["score"].numpy()[0]
    assert at_3 == pytest.approx(scorer.score({"item": 7, "slot": 3}))


def test_init_finds_the_funnel_and_keeps_the_labels_out_of_the_features():
    described = yaml.safe_load(clickforest.init(TEST, list(LABELS)))
    assert described["labels"] == {name: options or {} for name, options in LABELS.items()}
    assert list(described["features"]) == ["user", "item"]
