"""test_distributed.py runs this in a new process, as devices are fixed when TensorFlow starts."""

import numpy as np
import pytest
import tensorflow as tf

from clickforest.models.training import devices
from clickforest.models.training.checkpoint import Checkpoints, state_of
from clickforest.models.training.validation import Trial
from tests.models import logs

tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
ONE = tf.distribute.OneDeviceStrategy("CPU:0")
# Adam would blow up the rounding errors in gradients that are zero, as a bias's before batch norm.
PARTS = {"dense": {"name": "adagrad"}, "embeddings": {"decay": 3}, "wide": {"name": "ftrl"}}


def on_each_replica(loop):
    variables = (loop.table.state, *loop.stepper.variables())
    return [[variable.values[i].numpy() for variable in variables] for i in range(2)]


@pytest.mark.parametrize(
    ("name", "model", "train"),
    [
        ("deepfm", {}, {"xla": True}),
        ("din", {}, {"xla": True}),
        ("din", {"activation": "dice", "batch_norm": True}, {}),
        ("afm", {"attention_l2": 0.1}, {"embeddings": {"l2": 99, "l2_by_count": True}}),
        ("mf", {}, {}),
    ],
)
def test_two_replicas_train_as_one_does(name, model, train, records, pair_records):
    records = pair_records if name == "mf" else records
    given = logs.options(**PARTS | train, epochs=640 / records.rows["train"])
    one, two = (logs.loop(records, logs.model(name, **model), given, s) for s in (ONE, None))
    trials = Trial(), Trial()
    for loop, trial in zip((one, two), trials, strict=True):
        loop.run(trial, "", lambda _: None)
    first, second = on_each_replica(two)
    logs.assert_close(first, second, 0)
    logs.assert_close(first, state_of(one), 1e-4)
    logs.assert_close(trials[0].best, trials[1].best, 1e-4)
    assert dict(trials[0].history[-1]) == pytest.approx(dict(trials[1].history[-1]), 1e-3)


def test_two_replicas_train_an_image_encoder_as_one_does(tmp_path):
    records = logs.with_pictures(tmp_path)
    model, given = logs.model("deepctr"), logs.options(**PARTS, batch_size=200)
    loops = [logs.loop(records, model, given, strategy) for strategy in (ONE, None)]
    # Statistics are over each replica's distinct pictures, so both must see all of them.
    batch = records.sample("train").take(slice(200))
    for loop in loops * 3:
        loop.stepper(loop.feeder(batch))
    logs.assert_close(*map(state_of, loops), 1e-4)
    one, two = (
        [slots[0].numpy().sum() for slots in loop.stepper.slots if slots[0].shape.rank == 4]
        for loop in loops
    )
    assert min(one) > 0  # the squared gradients of each convolution
    np.testing.assert_allclose(two, one, 0.01)


def test_a_replica_may_have_no_events(records):
    model = logs.model("din", activation="dice")
    loops = [logs.loop(records, model, logs.options(**PARTS), s) for s in (ONE, None)]
    batch = next(loops[0].stream.batches())
    batch.encoded.spans[:32] = 0
    for loop in loops:
        loop.stepper(loop.feeder(batch))
    logs.assert_close(*map(state_of, loops))


@pytest.mark.parametrize("bmuf", [None, {"block": 2}])
def test_only_touched_rows_cross(bmuf, tmp_path, monkeypatch):
    features = logs.PAIR | {"user": {"kind": "categorical", "hash_buckets": 50_000}}
    records = logs.prepare(tmp_path, logs.frame(640), logs.frame(99, 1), features)
    context, sizes = tf.distribute.ReplicaContext, []
    for method, place in (("all_gather", 0), ("all_reduce", 1)):
        original = getattr(context, method)

        def spy(self, *arguments, original=original, place=place):
            for value in tf.nest.flatten(arguments[place]):
                tf.numpy_function(sizes.append, [tf.size(value)], [])
            return original(self, *arguments)

        monkeypatch.setattr(context, method, spy)
    loop = logs.loop(records, logs.model("fm"), logs.options(bmuf=bmuf))
    loop.run(Trial(), "", lambda _: None)
    assert 16 <= max(sizes) <= 16 * 10  # 16 ids, with 5 weights and 5 slots each


def test_replicas_drop_different_units(records):
    given = logs.options(bmuf={"block": 9})
    for dropout in (0, 0.5):
        loop = logs.loop(records, logs.model("nfm", dropout=dropout), given)
        loop.stepper(loop.feeder(next(loop.stream.batches()))[:1] * 2)
        first, second = on_each_replica(loop)
        assert np.array_equal(first[0], second[0]) == (dropout == 0)


@pytest.mark.parametrize("xla", [False, True])
def test_bmuf_follows_its_formula(xla, records):
    sgd = {"name": "sgd", "rate": 0.3}
    parts, model = dict.fromkeys(PARTS, sgd), logs.model("deepfm")
    given = logs.options(**parts, epochs=9 * 8 / 4000, batch_size=8, bmuf={"block": 3}, xla=xla)
    two = logs.loop(records, model, given)
    two.run(Trial(), "", lambda _: None)

    alone = logs.loop(records, model, logs.options(**parts, batch_size=4), ONE)
    variables, stream = (alone.table.state, *alone.stepper.weights), two.stream.batches()
    weights = [variable.numpy() for variable in variables]
    change = [0 * w for w in weights]
    for _ in range(3):
        block, ends = [next(stream) for _ in range(3)], []
        for rows in (slice(4), slice(4, 8)):
            for variable, value in zip(variables, weights, strict=True):
                variable.assign(value)
            for batch in block:
                alone.stepper(alone.feeder(batch.take(rows)))
            ends.append([variable.numpy() for variable in variables])
        touched = np.maximum(ends[0][0], ends[1][0])[:, -1:] > weights[0][:, -1:]
        assert 0 < touched.mean() < 1
        for i, (w, a, b) in enumerate(zip(weights, *ends, strict=True)):
            moved = touched if i == 0 else True
            change[i] = np.where(moved, 0.5 * change[i] + (a + b) / 2 - w, change[i])
            weights[i] = w + moved * change[i]
        weights[0][:, -1] = 0
    for replica in range(2):
        table, *layers = (
            v.values[replica].numpy() for v in (two.table.state, *two.stepper.weights)
        )
        logs.assert_close([table[:-1, :-1], *layers], [weights[0][:-1, :-1], *weights[1:]])


def test_bmuf_learns_and_resumes_exactly(records, tmp_path):
    given = logs.options(epochs=2, bmuf={"block": 4}, embeddings={"decay": 1}, average=0.6)
    loop = logs.loop(records, logs.model("deepfm", dropout=0.1), given)
    checkpoints, unbroken, resumed = Checkpoints(tmp_path, "", 0), Trial(), Trial()
    loop.run(unbroken, "", lambda a: checkpoints.save_if_due(str(len(a.history)), loop, a))
    assert unbroken.history[-1].valid_auc > 0.8
    end = state_of(loop)
    loop.reset()
    assert checkpoints.restore("1", loop, resumed)
    loop.run(resumed, "", lambda _: None)
    logs.assert_close(state_of(loop) + resumed.best, end + unbroken.best, 0)


def test_the_default_strategy_takes_every_device():
    assert devices.strategy().num_replicas_in_sync == 2
