import subprocess
import sys

import keras
import numpy as np
import pytest
from scipy.special import expit

import clickforest
from clickforest import UserError
from clickforest.models.manifest import NetworkManifest
from clickforest.models.training.trainer import Trainer
from clickforest.pipeline.stored.records import Records
from tests.models import logs


def run_of(records, folder, name="fm"):
    logs.save_run(Trainer(records).train(logs.model(name), logs.options()), records, folder)
    return folder


@pytest.fixture(scope="module")
def run(pair_records, tmp_path_factory):
    return run_of(pair_records, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("size", [100, 512, 1500])
def test_batches_hold_every_row_in_stored_order(size, run, pair_records):
    rows = clickforest.dataset(run, "train", size)
    inputs, labels, _ = zip(*rows.as_numpy_iterator(), strict=True)
    assert len(labels) == len(rows)
    assert {len(label) for label in labels[:-1]} == {size}
    expected = pair_records.sample("train")
    assert np.array_equal(np.concatenate([x["ids"] for x in inputs]), expected.encoded.ids)
    assert np.array_equal(np.concatenate(labels), expected.label[:, None])


def test_bad_arguments_are_named(run):
    with pytest.raises(UserError, match=r"did you mean .valid"):
        clickforest.dataset(run, "valdi")
    with pytest.raises(UserError, match="batch_size"):
        clickforest.dataset(run, "train", 0)


def test_a_refitted_network_gets_the_ids_of_its_own_records(tmp_path):
    log = logs.frame(2000).assign(when=np.arange(2000) * 600 + 1_700_000_000)
    log.loc[1700:, "user"] = "newcomer"
    job = {"data": {"train": log}, "label": "click", "features": logs.FEATURES, "time": "when"}
    clickforest.train(job | {"model": "fm", "train": logs.settings(counts=False)}, tmp_path)
    records = Records(tmp_path / "records")
    assert records.schema.rows < records.refit.schema.rows
    logits = clickforest.networks(tmp_path)[0].predict(clickforest.dataset(tmp_path), verbose=0)
    scores = expit(NetworkManifest.read(tmp_path / "network").calibration(logits[:, 0]))
    served = clickforest.predict(tmp_path, log, "savedmodel")
    np.testing.assert_allclose(np.sort(scores), np.sort(served), atol=1e-5)


@pytest.mark.parametrize("column", ["user", "price"])
def test_records_with_other_tokens_or_scales_are_refused(column, tmp_path):
    log, features = logs.frame(640), logs.PAIR | {"price": logs.FEATURES["price"]}
    run_of(logs.prepare(tmp_path / "log", log, log[:99], features), tmp_path / "run")
    log[column] = log[column] * 2
    logs.prepare(tmp_path / "log", log, log[:99], features)
    with pytest.raises(UserError, match="other ids than the network in service"):
        clickforest.dataset(tmp_path / "run")


def test_weights_make_up_for_dropped_negatives(tmp_path):
    log = logs.frame(4000)
    job = logs.job(tmp_path, log, log[:99], logs.PAIR)
    job["negative_rate"] = 0.25
    run = run_of(clickforest.prepare(job, tmp_path / "prepared"), tmp_path / "run")
    [(_, label, weight)] = clickforest.dataset(run, "train", 4000).as_numpy_iterator()
    assert np.average(label[:, 0], weights=weight) == pytest.approx(log.click.mean(), abs=0.04)


def test_a_fitted_network_reloads_where_keras_was_imported_first(tmp_path):
    run = run_of(logs.with_pictures(tmp_path / "log"), tmp_path / "run", "deepctr")
    [network], rows = clickforest.networks(run), clickforest.dataset(run)
    network.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    network.fit(rows, shuffle=False, verbose=0)
    network.save(run / "network.keras")
    script = (
        "import keras, clickforest; network = keras.saving.load_model('network.keras'); "
        "print(network.evaluate(clickforest.dataset('.'), verbose=0))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=run)
    assert float(printed) == pytest.approx(network.evaluate(rows, verbose=0), 1e-5)
