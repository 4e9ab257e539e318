import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from clickforest.models.registry import models
from clickforest.models.teacher import Teacher
from clickforest.models.trained import Trained
from clickforest.models.training import devices
from clickforest.models.training.checkpoint import Checkpoints
from clickforest.models.training.trainer import Trainer
from clickforest.pipeline.measures.task import CLICK
from clickforest.runtime.errors import UserError
from tests.models import graphs, logs


@pytest.fixture(scope="module")
def amounts(tmp_path_factory):
    """The median is 5000 + 100 * pair, and one row in five lies 400 above it."""
    train, valid = logs.frame(3000), logs.frame(500, 1)
    for log in (train, valid):
        log["click"] = 5000 + 100 * log.pair + 400 * (log.price > 0.8416)
    return logs.prepare(tmp_path_factory.mktemp("sums"), train, valid, logs.PAIR, task="regression")


@pytest.mark.parametrize(
    ("name", "loss", "above"), [("fm", "squared", 80), ("mlr", "squared", 80), ("fm", "power", 0)]
)
def test_regression_finds_the_mean_or_the_median(name, loss, above, amounts):
    given = logs.options(epochs=6, loss=loss, power=1, calibrate=False, average=0.6)
    member = Trainer(amounts).train(logs.model(name), given)
    error = member.valid_logits - (5000 + 100 * logs.frame(500, 1).pair + above)
    assert abs(error.mean()) < 15
    assert error.std() < 40


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("log", lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p)),
        ("squared", lambda p, y: (p - y) ** 2),
        ("power", lambda p, y: abs(p - y) ** 1.5),
    ],
)
def test_a_step_gives_the_weighted_loss_of_its_batch(loss, formula, pair_records):
    loop = logs.loop(pair_records, logs.model("mf", init=0.7), logs.options(loss=loss, power=1.5))
    batch = next(loop.stream.batches())._replace(weight=np.linspace(0, 3, 64, dtype="f4"))
    vectors = loop.table.state.numpy()[batch.encoded.ids, :4]
    p = expit(vectors.prod(1).sum(1) + loop.network.shift)
    expected = np.mean(batch.weight * formula(p, batch.label))
    assert float(loop.stepper(loop.feeder(batch))) == pytest.approx(expected, 1e-5)


def test_training_stops_early_and_keeps_the_best_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("clickforest.models.training.trainer.neutralize", lambda *_: None)
    train, valid = logs.frame(640, users=300), logs.frame(500, 1, users=300)
    records = logs.prepare(tmp_path, train, valid, logs.PAIR)
    given = logs.options(epochs=50, patience=3, calibrate=False, embeddings={"rate": 0.5})
    member = Trainer(records).train(logs.model("fm"), given)
    losses = [check.valid_loss for check in member.record.history]
    assert np.argmin(losses) == len(losses) - 4
    kept = CLICK.row_losses(valid.click.to_numpy(), expit(member.valid_logits))
    assert kept.mean() == pytest.approx(min(losses), 1e-5)


def test_a_model_may_have_lists_alone(tmp_path):
    train, valid = logs.frame(640), logs.frame(100, 1)
    for log in (train, valid):
        log["click"] = (log.tags == "a").astype(int)
    records = logs.prepare(tmp_path, train, valid, {"tags": "set"})
    member = Trainer(records).train(logs.model("deepfm"), logs.options(epochs=4))
    assert member.record.history[-1].valid_auc == 1


class Stop(Exception):
    pass


def test_a_stopped_search_resumes_and_ends_as_an_unbroken_one(records, tmp_path):
    model = logs.model("deepfm", dropout=0.3, batch_norm=True)
    parts = {"embeddings": {"name": "adam", "rate": 0.01, "decay": 1}, "forget": 50, "average": 0.6}
    given, seen = logs.options(checks_per_epoch=4, search=True, xla=True, **parts), []

    def train(stop_at=None):
        def on_check(name, check):
            seen.append((name, check.step))
            if seen[-1] == stop_at:
                raise Stop

        return Trainer(records, 0, Checkpoints(tmp_path, "key", 0), on_check).train(model, given)

    with pytest.raises(Stop):
        train(stop_at=("deepfm-0-1", 32))
    resumed, unbroken = train(), Trainer(records).train(model, given)
    assert len(seen) == len(set(seen))
    assert resumed.record.search == unbroken.record.search
    logs.assert_close(resumed.weights + resumed.state, unbroken.weights + unbroken.state, 0)


def test_a_checkpoint_of_other_options_is_ignored(pair_records, tmp_path):
    trainer = Trainer(pair_records, 0, Checkpoints(tmp_path, "key", 0))
    for width in (2, 3):
        member = trainer.train(logs.model("mf", width=width), logs.options(epochs=0.2))
        assert member.weights[0].shape[1] == width


@pytest.mark.parametrize("features", ["histories", "pictures"])
def test_mixed_precision_learns_and_is_stored_in_float32(features, records, tmp_path):
    if features == "pictures":
        records = logs.with_pictures(tmp_path / "log")
    model = logs.model("din" if features == "histories" else "deepctr", activation="dice")
    trainer, given = Trainer(records), logs.options(epochs=4, mixed_precision=True)
    loop = logs.loop(records, model, given)
    logs.steps(loop, 1)
    products = [node for node in graphs.nodes(loop.stepper.traced) if node.op == "MatMul"]
    assert {node.attr["T"].type for node in products} == {tf.bfloat16.as_datatype_enum}
    assert not graphs.off_gpu(loop.stepper.traced)
    member = trainer.train(model, given)
    assert member.record.history[-1].valid_auc > 0.8
    logs.save(member, records, tmp_path / "network")
    trained = Trained.load(tmp_path / "network")
    assert {layer.compute_dtype for layer in trained.networks[0].body.layers} == {"float32"}
    logits = Teacher(trained, records).logits(records.sample("valid").encoded)
    assert np.corrcoef(logits, member.valid_logits)[0, 1] > 0.995


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("name", ["deepfm", "din"])
def test_a_gpu_takes_the_steps_that_a_cpu_does(name, xla, records):
    losses = {}
    for device, mixed in (("CPU", False), ("GPU", False), ("GPU", True)):
        strategy = tf.distribute.OneDeviceStrategy(f"{device}:0")
        given = logs.options(xla=xla, mixed_precision=mixed)
        loop = logs.loop(records, logs.model(name), given, strategy)
        losses[device, mixed] = logs.steps(loop, 10)
        assert device in loop.table.state.device
    assert losses["GPU", False] == pytest.approx(losses["CPU", False], 0.002)
    assert losses["GPU", True] == pytest.approx(losses["CPU", False], 0.03)


def test_an_op_that_xla_lacks_is_named_with_the_way_out(pair_records, monkeypatch):
    def odd(fields, options):
        through_python = lambda x: tf.ensure_shape(tf.numpy_function(abs, [x], x.dtype), x.shape)  # noqa: E731
        return fields.linear * keras.layers.Lambda(through_python, (1,))(fields.linear)

    monkeypatch.setitem(models(), "lr", dataclasses.replace(models()["lr"], build=odd))
    with pytest.raises(UserError, match=r"PyFunc.*train\.xla: false"), devices.failures():
        Trainer(pair_records).train(logs.model("lr"), logs.options(xla=True))
