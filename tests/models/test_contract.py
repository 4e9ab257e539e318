"""What every registered model must do. A new one fails until it has formulas."""

import functools
import pickle
import subprocess
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import clickforest
from clickforest.analysis.explain import attention
from clickforest.analysis.explain.inputs import InputRows
from clickforest.analysis.explain.networks import NetworksOnRows
from clickforest.models.network import Network, batch_of
from clickforest.models.options import TrainOptions
from clickforest.models.registry import models, parse_model, suited
from clickforest.models.trained import Trained
from clickforest.models.training.checkpoint import state_of
from clickforest.models.training.trainer import Trainer
from tests.models import formulas, graphs, logs

NAMES = sorted(name for name, m in models().items() if m.build.__module__.startswith("clickforest"))
ATTENTIVE = ("din", "dien", "bst")
every_model = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(scope="module")
def records_for(records, pair_records):
    return lambda name: pair_records if name == "mf" else records


class WatchedTrainer(Trainer):
    def _run_trial(self, name, loop, *rest):
        self.loop = loop
        super()._run_trial(name, loop, *rest)


@pytest.fixture(scope="module")
def fitted(records_for, tmp_path_factory):
    @functools.cache
    def fit(name):
        trainer, folder = WatchedTrainer(records_for(name)), tmp_path_factory.mktemp(name)
        given = logs.options(
            epochs=12 if name in ATTENTIVE else 5, batch_size=128, wide={"rate": 0.3}
        )
        member = trainer.train(logs.model(name), given)
        logs.save_run(member, trainer.records, folder)
        return SimpleNamespace(member=member, loop=trainer.loop, folder=folder)

    return fit


def assert_formula(records, model, formula):
    network, random = Network(records.schema, model), np.random.default_rng(0)
    for weight in network.weights:
        weight.assign(random.normal(0.05, 0.4, weight.shape))
    encoded = records.sample("valid").encoded.take(slice(12))
    rows = [formulas.Row(network, encoded.take(slice(i, i + 1))) for i in range(12)]
    expected = [formula(row) for row in rows]
    assert np.std(expected) > 0.01
    assert not rows[0].unused
    logs.assert_close([network(batch_of(encoded))], [np.c_[expected]], 1e-4)


@every_model
def test_logit_equals_the_formula(name, records_for):
    assert_formula(records_for(name), logs.model(name), formulas.LOGITS[name])


@pytest.mark.parametrize("name", ATTENTIVE)
def test_attention_as_published_equals_the_formula(name, records):
    extras = {"softmax", "recency", "product"} & set(models()[name].published)
    model = logs.model(name, **dict.fromkeys(extras, False))
    assert_formula(records, model, lambda row: formulas.LOGITS[name](row, extras=False))


@every_model
def test_parameter_count_equals_the_formula(name, fitted, records_for):
    schema = records_for(name).schema
    counts = formulas.parameters(schema.rows, len(schema.fields), len(schema.values))
    assert fitted(name).member.record.parameters == counts[name]


@every_model
def test_learns_the_planted_signals_that_it_can(name, fitted, records_for):
    log = logs.frame(600, 1)
    planted = np.c_[log.single, log.pair, log.seen, np.ones(len(log))]
    assert np.array_equal(records_for(name).sample("valid").label, log.click)
    single, pair, seen, _ = np.linalg.lstsq(planted, fitted(name).member.valid_logits)[0]
    assert single > 0.5
    assert abs(pair) < 0.1 if name == "lr" else pair > 0.5
    assert seen > 0.5 or name not in ATTENTIVE


@pytest.mark.parametrize("name", ATTENTIVE)
def test_explain_shares_a_rows_attention_among_its_events(name, fitted, records):
    log, encoded = logs.frame(600, 1)[:20], records.sample("valid").encoded.take(slice(20))
    networks = NetworksOnRows(Trained.load(fitted(name).folder / "network"), encoded, {})
    rows = InputRows(np.arange(20), log.to_dict("records"), np.zeros(20), {})
    events = list(attention.events(networks, rows))
    for row, history in enumerate(log.history):
        own = [event for event in events if event[0] == row]
        assert "|".join(event[3] for event in own) == history
        assert sum(event[4] for event in own) == pytest.approx(1 if history else 0, 1e-5)


@every_model
def test_a_row_scores_the_same_alone_and_in_a_batch(name, fitted):
    loop = fitted(name).loop
    alone = [loop.predict(loop.valid.encoded.take(slice(i, i + 1)))[0, 0] for i in range(20)]
    logs.assert_close([alone], [fitted(name).member.valid_logits[:20]])


@every_model
def test_a_batch_with_only_empty_lists_is_finite(name, fitted):
    loop = fitted(name).loop
    some, before = loop.valid.take(slice(128)), state_of(loop)
    empty = some.encoded._replace(spans=some.encoded.spans * 0)
    assert np.isfinite(loop.predict(empty)).all()
    assert np.isfinite(loop.stepper(loop.feeder(some._replace(encoded=empty))))
    assert all(np.isfinite(array).all() for array in state_of(loop))
    for variable, value in zip((loop.table.state, *loop.stepper.variables()), before, strict=True):
        variable.assign(value)


@every_model
def test_every_op_of_the_step_can_run_on_a_gpu(name, fitted):
    assert not graphs.off_gpu(fitted(name).loop.stepper.traced)


def test_the_gpu_check_notices_strings_and_missing_kernels():
    for op, spec in ((tf.identity, tf.string), (tf.linalg.eigvals, tf.float32)):
        assert graphs.off_gpu(tf.function(op).get_concrete_function(tf.TensorSpec([2, 2], spec)))


@every_model
def test_the_published_recipe_steps_in_mixed_precision_with_gpu_ops(name, records_for):
    model = parse_model({"name": name, "recipe": "published"})
    given = TrainOptions(batch_size=16, mixed_precision=True, xla=False)
    loop = logs.loop(records_for(name), model, given)
    published, before = dict(models()[name].published), state_of(loop)
    for part, entry in published.pop("train", {}).items():
        found = loop.options.model_dump()[part]
        if isinstance(found, dict):
            assert found == found | ({"name": entry} if isinstance(entry, str) else entry)
        else:
            assert found == entry
    assert model.model_dump(include=set(published)) == published
    assert np.isfinite(logs.steps(loop, 2)).all()
    assert not np.array_equal(before[0][:, :-1], state_of(loop)[0][:, :-1])
    assert {weight.dtype for weight in loop.network.weights} == {"float32"}
    assert not graphs.off_gpu(loop.stepper.traced)


RELOAD = """
import pickle, sys
import clickforest
assert "keras" not in sys.modules
import keras
import numpy as np
import tensorflow as tf

for folder in sys.argv[1:]:
    network = keras.saving.load_model(f"{folder}/network.keras")
    with open(f"{folder}/inputs.pickle", "rb") as file:
        inputs = pickle.load(file)
    np.save(f"{folder}/keras.npy", network.predict(tf.data.Dataset.from_tensors(inputs), verbose=0))
    np.save(f"{folder}/stored.npy", clickforest.networks(folder)[0](inputs))
"""


def assert_reload_in_a_fresh_process(valid_logits):
    """Takes the expected logits by run folder."""
    for folder in valid_logits:
        clickforest.networks(folder)[0].save(folder / "network.keras")
        [(inputs, _, _)] = clickforest.dataset(folder, "valid", 1000).as_numpy_iterator()
        (folder / "inputs.pickle").write_bytes(pickle.dumps(inputs))
    subprocess.run([sys.executable, "-c", RELOAD, *valid_logits], check=True)
    for folder, expected in valid_logits.items():
        for path in (folder / "keras.npy", folder / "stored.npy"):
            np.testing.assert_allclose(np.load(path), expected[:, None], 0, 1e-5, err_msg=str(path))


def test_all_reload_in_a_fresh_process(fitted):
    assert_reload_in_a_fresh_process(
        {fitted(n).folder: fitted(n).member.valid_logits for n in NAMES}
    )


def test_all_that_take_images_reload_in_a_fresh_process(tmp_path):
    records, expected = logs.with_pictures(tmp_path / "log", logs.FEATURES), {}
    trainer = Trainer(records)
    for name in suited(records.schema.features.values(), NAMES):
        member = trainer.train(logs.model(name), logs.options(xla=False))
        logs.save_run(member, records, tmp_path / name)
        expected[tmp_path / name] = member.valid_logits
    assert len(expected) == len(NAMES) - 3  # lr, mlr and mf take none
    assert_reload_in_a_fresh_process(expected)


@every_model
def test_keras_evaluates_and_fits_it(name, fitted, records_for):
    folder, logits = fitted(name).folder, fitted(name).member.valid_logits
    [network], valid = clickforest.networks(folder), clickforest.dataset(folder, "valid", 200)
    network.compile(keras.optimizers.Adam(0.003), keras.losses.BinaryCrossentropy(from_logits=True))
    expected = np.mean(np.logaddexp(0, logits) - records_for(name).sample("valid").label * logits)
    assert network.evaluate(valid, verbose=0) == pytest.approx(expected, 1e-4)
    table = network.table.numpy()
    losses = network.fit(valid, epochs=3, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert not np.array_equal(table, network.table.numpy())


@every_model
def test_scoring_gathers_from_the_table_and_never_reads_all_of_it(name, fitted):
    network = fitted(name).loop.network
    graph = tf.function(network.call).get_concrete_function(network.batch_spec()).graph
    (handle,) = (inner for outer, inner in graph.captures if outer is network.table.value.handle)
    assert {op.type for op in handle.consumers()} == {"ResourceGather"}
