import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
import yaml
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import clickforest
from clickforest.models.manifest import NetworkManifest
from clickforest.models.trained import load_arrays
from clickforest.models.training.checkpoint import state_of
from clickforest.models.training.validation import Trial
from clickforest.models.training.warm_start import WarmStart
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError
from clickforest.serving.encoder import Encoder
from tests.models import logs

FM = {"name": "fm", "width": 4, "init": 0.1}
FOREST = {"trees": 5}


def make_job(folder, train, valid, model=FM, **settings):
    entries = {"model": model, "train": logs.settings(**settings), "forest": FOREST}
    return logs.job(folder, train, valid, logs.PAIR) | entries


def member(folder):
    return NetworkManifest.read(folder / "network").members[0]


def test_a_loss_that_is_not_a_number_stops_the_run(tmp_path):
    wild = {"name": "sgd", "rate": 1e15}
    job = make_job(tmp_path, logs.frame(640), logs.frame(99, 1), embeddings=wild)
    with pytest.raises(UserError, match=r"no longer a number at step [23],"):
        clickforest.train(job, tmp_path / "run")
    assert {path.name for path in (tmp_path / "run").glob("[a-z]*")} == {"records"}


def test_a_killed_run_resumes_and_ends_where_an_unbroken_one_does(tmp_path, capfd):
    settings = {"epochs": 20, "checkpoint_seconds": 0, "average": 0.6, "forget": 9}
    job = make_job(tmp_path, logs.frame(1000), logs.frame(200, 1), **settings)
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    clickforest.prepare(job, broken)
    command = [sys.executable, "-m", "clickforest", "train", tmp_path / "job.yaml", "--out", broken]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (broken / "checkpoints" / "fm-0-0").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (broken / "network").exists()
    clickforest.train(job, broken)
    assert "Resuming from step" in capfd.readouterr().err
    assert not (broken / "checkpoints").exists()
    clickforest.train(job, unbroken)
    assert member(broken).history == member(unbroken).history
    for name in ("weights-0.npz", "state-0.npz"):
        logs.assert_close(*(load_arrays(run / "network" / name) for run in (broken, unbroken)), 0)


@pytest.fixture(scope="module")
def yesterday(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yesterday")
    job = make_job(folder, logs.frame(2000), logs.frame(400, 1), epochs=3, tensorboard=True)
    clickforest.train(job, folder / "run")
    return folder / "run"


def today(folder, source, **settings):
    """Four more users, and the users in another order of frequency."""
    train = logs.frame(3000, 2, users=12)
    train = train[
        np.random.default_rng(0).integers(14, size=3000) < train.user.str[1:].astype(int) + 2
    ]
    return make_job(folder, train, logs.frame(400, 3, 12), warm_start=str(source), **settings)


def test_checks_are_logged_for_tensorboard(yesterday):
    files = sorted((yesterday / "tensorboard" / "fm-0-0").iterdir())
    events = [event for file in files for event in EventFileLoader(str(file)).Load()]
    logged = {(e.step, value.tag) for e in events for value in e.summary.value}
    steps = [check.step for check in member(yesterday).history]
    assert logged == {(s, tag) for s in steps for tag in ("train_loss", "valid_loss", "valid_auc")}


@pytest.mark.parametrize("inherited", [True, False])
def test_weights_and_slots_carry_over_by_token(inherited, yesterday, tmp_path):
    job = today(tmp_path, yesterday)
    if not inherited:  # the vocabularies are then in today's order
        del job["train"]["warm_start"]
    records, old = clickforest.prepare(job, tmp_path / "run"), Records(yesterday / "records").schema
    users = old.tokens("user").to_pylist()
    assert len(records.schema.tokens("user")) == 12
    assert (records.schema.tokens("user").to_pylist()[:8] == users) == inherited

    model = logs.model(**FM)
    earlier, network = (
        WarmStart(yesterday / "network", 0, model),
        clickforest.networks(yesterday)[0],
    )
    loop = logs.loop(records, model, logs.options())
    loop.network.shift = network.shift
    earlier.carry_over(loop)
    (before, *dense_before), (after, *dense) = (
        load_arrays(yesterday / "network" / "state-0.npz"),
        state_of(loop),
    )
    tokens = pa.array([*users, "u11"], pa.large_string())
    slots = after[records.schema.lookup("user", tokens), 5:-1]
    assert np.array_equal(slots[:8], before[old.lookup("user", tokens)[:8], 5:-1])
    assert slots[:8].all()
    assert not slots[8].any()
    logs.assert_close(dense[1:-2], dense_before[1:-2], 0)

    loop.check(Trial())
    rows = [{"user": f"u{u}", "item": f"i{i}"} for u in range(13) for i in range(8)]
    then = network(loop.image_cache.batch(Encoder(old).from_dicts(rows)))
    logs.assert_close([loop.predict(Encoder(records.schema).from_dicts(rows))], [then])


def test_a_warm_start_from_another_folder_begins_where_that_ended(yesterday, tmp_path):
    clickforest.train(today(tmp_path, yesterday, epochs=2), tmp_path / "run")
    first, *_, last = member(tmp_path / "run").history
    assert first.step == 0
    assert 0.68 < first.valid_auc < last.valid_auc - 0.02


def test_a_new_version_is_published_only_if_it_is_not_worse(yesterday, tmp_path):
    folder = shutil.copytree(yesterday, tmp_path / "run")

    def versions():
        return sorted(path.name for path in (folder / "savedmodel").iterdir())

    flipped = logs.frame(2000, 4).assign(click=lambda log: 1 - log.click)
    kept = member(folder)
    job = make_job(tmp_path, flipped, logs.frame(400, 1), warm_start=str(folder))
    assert not clickforest.train(job, folder)["published"]
    assert (versions(), member(folder)) == (["1"], kept)
    job = today(tmp_path, folder, epochs=2)
    for _ in range(2):  # the second time, nothing has changed
        clickforest.train(job, folder)
        assert versions() == ["1", "3"]
    rows = [{"user": user, "item": "i1"} for user in ("u11", "u8")]
    liked, disliked = clickforest.load(folder, "savedmodel").score_many(rows)
    assert liked > disliked + 0.3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.width": 5}, "another model, or other options"),
        ({"train.embeddings.name": "adam"}, "train.embeddings was adagrad"),
        ({"features.price": "numeric"}, "feature .price. is not as in"),
        ({"task": "regression"}, "another `task`"),
    ],
)
def test_a_warm_start_refuses_what_it_cannot_carry_over(changes, message, yesterday, tmp_path):
    job = today(tmp_path, yesterday)
    with pytest.raises(UserError, match=message):
        clickforest.train(job, tmp_path / "run", changes)


@pytest.mark.parametrize("calibrate", [False, True])
def test_weights_count_and_dropped_negatives_are_corrected_once(calibrate, tmp_path):
    train, valid, test = logs.frame(12_000, shift=-2), logs.frame(3000, 1, shift=-2), logs.frame(99)
    for log in (train, valid, test):
        log["importance"] = 100 + 200 * log.click * (log.item == "i0")
    job = make_job(tmp_path, train, valid, epochs=5, calibrate=calibrate, average=0.6)
    test.to_csv(tmp_path / "test.csv", index=False)
    job["data"]["test"] = str(tmp_path / "test.csv")
    job |= {"weight": "importance", "negative_rate": 0.25}
    clickforest.train(job, tmp_path / "run")
    rows = clickforest.forest(job, tmp_path / "run")["rows"]
    assert (rows["valid"], rows["test"]) == (3000, 99)
    assert rows["train"] == pytest.approx(train.click.sum() + (1 - train.click).sum() / 4, 0.05)
    for engine in ("savedmodel", "forest"):
        scores = clickforest.load(tmp_path / "run", engine).score_many(train[["user", "item"]])
        for some in (train.item == "i0", train.item != "i0"):
            observed = np.average(train.click[some], weights=train.importance[some])
            predicted = np.average(scores[some], weights=train.importance[some])
            assert predicted == pytest.approx(observed, 0.15), engine
