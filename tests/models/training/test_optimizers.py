"""Steps on table rows against the dense rules, written in NumPy."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from clickforest.models import layers
from clickforest.models.options import OptimizerOptions
from clickforest.models.registry import models
from clickforest.models.training.checkpoint import state_of
from clickforest.models.training.optimizers import Optimizer
from clickforest.models.training.trainer import Trainer
from tests.models import logs

BATCH, RATE, BETA = 6, 0.1, 0.8
PRIOR = 1 / BATCH**2


def sgd(w, g, a, b, t):
    return w - RATE * g, a, b


def momentum(w, g, a, b, t):
    a = BETA * a + (1 - BETA) * g
    return w - RATE * a, a, b


def adagrad(w, g, a, b, t):
    a = a + g * g
    return w - RATE * g / np.sqrt(a + PRIOR), a, b


def adam(w, g, a, b, t):
    a, b = BETA * a + (1 - BETA) * g, 0.999 * b + 0.001 * g * g
    return w - RATE * a / (1 - BETA**t) / (np.sqrt(b / (1 - 0.999**t)) + 1e-8), a, b


def ftrl(w, g, z, n, t, l1=0.0, l2=0.0):
    def inverse_rate(n):
        return np.sqrt(n + PRIOR) / RATE

    z = np.where(n == 0, -inverse_rate(0) * w, z)
    z, n = z + g - (inverse_rate(n + g * g) - inverse_rate(n)) * w, n + g * g
    return np.where(abs(z) <= l1, 0, -(z - np.sign(z) * l1) / (inverse_rate(n) + l2)), z, n


def follow(records, optimizer, penalty=lambda w: 0, shrink=1.0, **embeddings):
    """Trains `mf` for ten steps, with a dense table in NumPy beside it."""
    given = logs.options(batch_size=BATCH, embeddings={"rate": RATE, "momentum": BETA} | embeddings)
    loop = logs.loop(records, logs.model("mf", init=0.5), given)
    w = loop.table.state.numpy()[:-1, :4].astype(float)
    a, b, repeated = np.zeros_like(w), np.zeros_like(w), False
    for t, batch in zip(range(1, 11), loop.stream.batches(), strict=False):
        before = loop.table.state.numpy()
        loop.stepper(loop.feeder(batch))
        w *= shrink
        user, item = batch.encoded.ids.T
        error = expit((w[user] * w[item]).sum(1) + loop.network.shift) - batch.label
        g = np.zeros_like(w) + penalty(w)
        np.add.at(g, user, error[:, None] * w[item] / BATCH)
        np.add.at(g, item, error[:, None] * w[user] / BATCH)
        rows = np.unique(batch.encoded.ids)
        w[rows], a[rows], b[rows] = optimizer(w[rows], g[rows], a[rows], b[rows], t)
        logs.assert_close([loop.table.weights(slice(0, len(w)), t)[1]], [w], 1e-4)
        assert np.array_equal(*(np.delete(s, rows, 0) for s in (before, loop.table.state.numpy())))
        repeated |= len(rows) < 2 * BATCH
    assert repeated


@pytest.mark.parametrize("optimizer", [sgd, momentum, adagrad, adam, ftrl])
def test_touched_rows_follow_the_dense_rule_and_others_stay(optimizer, pair_records):
    follow(pair_records, optimizer, name=optimizer.__name__)


def test_ftrl_with_penalties(pair_records):
    def optimizer(*arguments):
        return ftrl(*arguments, l1=0.9 / BATCH, l2=2 / BATCH)

    follow(pair_records, optimizer, name="ftrl", l1=0.9, l2=2)


def test_lazy_decay_equals_decay_of_the_whole_table_at_every_step(pair_records):
    shrink = np.exp(-40 * BATCH / pair_records.rows["train"])
    follow(pair_records, adagrad, shrink=shrink, name="adagrad", decay=40)


def test_mini_batch_aware_l2_is_paid_once_and_divided_by_the_count(pair_records):
    ids = pair_records.sample("train").encoded.ids.ravel()
    counts = np.bincount(ids, minlength=pair_records.schema.rows).clip(1)[:, None]
    follow(pair_records, sgd, lambda w: 900 * w / counts / BATCH, name="sgd", l2=900, l2_by_count=1)


def test_proximal_steps_of_l1_and_l21():
    w = np.array([[3, -4], [0.03, 0.4]], np.float32)

    def after(**penalty):
        return Optimizer(OptimizerOptions(name="sgd", rate=0.5, **penalty), 4)(
            tf.constant(w), 0 * w, [], 1, 2
        )[0]

    logs.assert_close([after(l1=0.2), after(l21=2)], [[[2.95, -3.95], [0, 0.35]], w * [[0.9], [0]]])


def test_layers_follow_the_rule_too(records):
    dense = {"name": "adam", "rate": RATE, "momentum": BETA}
    loop = logs.loop(records, logs.model("lr"), logs.options(batch_size=BATCH, dense=dense))
    w, a, b = np.zeros((3, 2))  # the price's weight and the bias
    for t, batch in zip(range(1, 6), loop.stream.batches(), strict=False):
        table, x = loop.table.state.numpy()[:, 0], np.c_[batch.encoded.values, np.ones(BATCH)]
        lists = [[table[batch.encoded.items[i:j]] for i, j in row] for row in batch.encoded.spans]
        pooled = [sum(some.mean() for some in row if len(some)) for row in lists]
        logit = table[batch.encoded.ids].sum(1) + pooled + x @ w + loop.network.shift
        w, a, b = adam(w, (expit(logit) - batch.label) @ x / BATCH, a, b, t)
        loop.stepper(loop.feeder(batch))
        logs.assert_close([v.numpy().item() for v in loop.stepper.weights], w, 1e-4)


@pytest.fixture(scope="module")
def noisy_records(tmp_path_factory):
    """`noise` has 100 ids that say nothing."""
    train, valid = logs.frame(3000), logs.frame(500, 1)
    for log in (train, valid):
        log["noise"] = np.random.default_rng(7).integers(100, size=len(log))
    features = logs.PAIR | {"noise": logs.PAIR["user"]}
    return logs.prepare(tmp_path_factory.mktemp("noisy"), train, valid, features)


@pytest.mark.parametrize(
    ("name", "wide"), [("lr", {"name": "ftrl", "l1": 20}), ("mlr", {"l21": 15, "rate": 0.2})]
)
def test_penalties_store_exact_zeros_for_ids_that_say_nothing(name, wide, noisy_records):
    given = logs.options(epochs=3, batch_size=128, average=0.6, wide=wide)
    table = Trainer(noisy_records).train(logs.model(name), given).weights[0]
    noise, users = (
        ~table[first + 2 : first + size].any(1)
        for first, size, _ in map(noisy_records.schema.block, ("noise", "user"))
    )
    assert noise.mean() > 0.7
    assert users.mean() < 0.2


def mean_of_events(fields, options):
    items, candidate, rows, _ = fields.timelines[0]
    pool = layers.Lambda(lambda x: tf.math.unsorted_segment_mean(*x[:2], tf.shape(x[2])[0]), (3,))
    return layers.Dense(1)(pool([layers.Dense(3, "tanh")(items), rows, candidate]))


@pytest.mark.parametrize(
    "model",
    [
        {"name": "deepfm", "dropout": 0.3},
        {"name": "afm", "attention_l2": 0.1},
        {"name": "din"},
        {"name": "din", "activation": "dice", "softmax": False},
        {"name": "lr"},  # replaced by a model of a user's, which knows of no padding
    ],
)
def test_xla_and_its_padding_change_no_step(model, records, monkeypatch):
    monkeypatch.setitem(models(), "lr", dataclasses.replace(models()["lr"], build=mean_of_events))
    states = []
    for xla in (False, True):
        parts = {"wide": {"name": "ftrl", "l1": 0.1}, "embeddings": {"decay": 5, "l2": 1}}
        given = logs.options(xla=xla, dense={"name": "adagrad"}, **parts)
        loop = logs.loop(records, logs.model(**model), given)
        logs.steps(loop, 5)
        table, *others = state_of(loop)
        states.append([table[:-1], *others])
    logs.assert_close(*states, 1e-4)
