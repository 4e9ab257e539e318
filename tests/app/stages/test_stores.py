"""A run whose data and folder are in an object store."""

import itertools
import json
import os
import shutil
import socket
import time
import uuid
from pathlib import Path

import numpy as np
import pytest
import yaml

import clickforest
from clickforest import cli
from clickforest.pipeline.stored.records import Records
from clickforest.repository import claim
from clickforest.repository.workspace import RemoteWorkspace
from clickforest.runtime import imports, object_store, storage
from clickforest.runtime.errors import UserError
from clickforest.serving import stores
from clickforest.serving.manifest import VersionManifest
from tests import nights
from tests.serving.server import process

SITE = nights.Site(users=200, items=50)


def put_day(folder, number, rows=3000):
    url = f"{folder}/day{number}.csv"
    with storage.create(url) as file:
        file.write(SITE.day(number, rows).to_csv(index=False).encode())
    return url


def copy_out(url, folder):
    object_store.each(
        lambda n: storage.download(f"{url}/{n}", folder / n), object_store.objects(url)
    )
    return folder


def copy_in(folder, url):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    object_store.each(lambda p: object_store.upload(p, f"{url}/{p.relative_to(folder)}"), paths)
    return url


def command(*words):
    cli.app([str(word) for word in words], standalone_mode=False)


def statuses(run):
    return {version["version"]: version["status"] for version in clickforest.versions(run)}


def shard_folders(run):
    return {name.split("/")[0] for name in object_store.objects(f"{run}/records") if ".tfr" in name}


def plain_job(data):
    return nights.job(data, None)


@pytest.fixture(scope="module")
def top(s3):
    return f"s3://logs/{uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def run(top):
    """Two nights, the second a warm start. No test changes it."""
    url = f"{top}/run"
    imports.tensorflow()  # while the server warms up
    for number in range(2):
        job = nights.job(put_day(top, number), f"{url}/") | {"gate": False}
        job["train"]["epochs"] = 2
        summary = clickforest.forest(job, url) if number == 0 else clickforest.run(job, url)
        assert summary["published"]
    return url


@pytest.fixture(scope="module")
def on_disk(run, tmp_path_factory):
    return copy_out(run, tmp_path_factory.mktemp("copy"))


@pytest.fixture
def small_run(on_disk, tmp_path):
    """Two versions of a manifest and one file each, which can be moved but not loaded."""
    folder = tmp_path / "small"
    for number in ("1", "2"):
        (folder / "forest" / number).mkdir(parents=True)
        (folder / "forest" / number / "model.txt").write_text(number)
        VersionManifest.read(on_disk / "forest" / number).write(folder / "forest" / number)
    return folder


def test_a_run_leaves_whole_folders_in_the_store_and_nothing_here(run, on_disk):
    assert statuses(run) == statuses(on_disk) == {1: "earlier", 2: "served"}
    assert clickforest.versions(run) == clickforest.versions(on_disk)
    assert not object_store.objects(f"{run}/held")
    assert list(object_store.objects(f"{run}/.clickforest")) == ["lock"]
    assert len(shard_folders(run)) == 1
    assert (on_disk / "report.html").read_bytes() == (
        on_disk / "reports/2/report.html"
    ).read_bytes()
    mirror = RemoteWorkspace(run).folder
    assert os.listdir(mirror) == [".clickforest"]
    assert mirror.stat().st_mode & 0o077 == 0


def test_the_second_night_went_on_from_the_first(run, on_disk):
    assert len(VersionManifest.read(on_disk / "forest/2").counts.digests) == 2
    assert clickforest.versions(run)[1]["comparison"]["version"] == 1


def test_an_unchanged_job_writes_nothing(top, run, bucket, s3):
    job = nights.job(f"{top}/day1.csv", run) | {"gate": False}
    job["train"]["epochs"] = 2
    assert clickforest.run(job, run)["version"] == 2
    assert not [path for method, path in s3.requests if method == "POST" and "/.click" not in path]
    assert not s3.downloaded("/run/forest/1/table.npy")


def test_load_takes_one_version_from_any_of_its_urls(run, on_disk, bucket, s3):
    rows = SITE.day(2, 20)
    newest, older = (clickforest.load(on_disk, version=n).score_many(rows) for n in (2, 1))
    assert not np.array_equal(newest, older)
    np.testing.assert_array_equal(clickforest.load(f"{run}/").score_many(rows), newest)
    size = sum(path.stat().st_size for path in (on_disk / "forest/2").rglob("*"))
    assert s3.downloaded() < 2 * size
    np.testing.assert_array_equal(clickforest.load(f"{run}/forest").score_many(rows), newest)
    np.testing.assert_array_equal(clickforest.load(f"{run}/forest/1").score_many(rows), older)
    renamed = copy_in(on_disk / "forest/1", f"{bucket}/model")
    np.testing.assert_array_equal(clickforest.load(renamed).score_many(rows), older)
    np.testing.assert_array_equal(
        clickforest.predict(run, rows, "savedmodel"),
        clickforest.predict(on_disk, rows, "savedmodel"),
    )


def test_errors_name_the_url(on_disk, bucket):
    with pytest.raises(UserError, match=f"^{bucket} has no forest version"):
        clickforest.load(bucket)
    copy_in(on_disk / "forest/1", f"{bucket}/forest/1")
    object_store.upload(on_disk / "metrics.json", f"{bucket}/forest/1/table.npy")
    with pytest.raises(UserError, match=f"^{bucket}/forest/1 is damaged: table.npy"):
        clickforest.load(bucket)
    with pytest.raises(UserError, match=f"^{bucket} holds files that are not from clickforest"):
        clickforest.prepare(plain_job(put_day(bucket, 0)), bucket)


def test_the_commands_give_what_they_give_on_a_disk(run, on_disk, bucket, tmp_path):
    day = put_day(bucket, 2, 500)
    here = copy_out(bucket, tmp_path) / "day2.csv"
    command("predict", run, day, "--out", f"{bucket}/scores.csv")
    with storage.open_file(f"{bucket}/scores.csv") as file:
        scores = np.array(file.read().split()[1:], float)
    np.testing.assert_allclose(scores, clickforest.predict(on_disk, here))
    with pytest.raises(UserError, match="names the input file"):
        command("predict", run, day, "--out", f"{bucket}//day2.csv")
    evaluation = clickforest.evaluate(run, day)
    assert evaluation == clickforest.evaluate(on_disk, here)
    assert evaluation.fields[0].blank_before is not None
    guessed, local = (yaml.safe_load(clickforest.init(log, "click")) for log in (day, str(here)))
    assert guessed == local | {"data": {"train": day}}


def test_beam_workers_load_the_version_from_the_store(run, bucket, s3):
    day, beam = (
        put_day(bucket, 2, 100),
        ["--beam=--direct_num_workers=1", f"--scratch={bucket}/tmp"],
    )
    command("predict", run, day, "--out", f"{bucket}/scores.csv", *beam)
    assert s3.requests.count(("GET", f"{run.removeprefix('s3:/')}/forest/2/table.npy")) == 2
    assert set(object_store.objects(bucket)) == {"day2.csv", "scores.csv"}


def test_a_run_on_a_disk_can_start_from_one_in_the_store(run, on_disk, tmp_path):
    earlier = Records(on_disk / "records").refit.schema.tokens("item").to_pylist()
    records = clickforest.prepare(nights.job(SITE.day(9, 500), run), tmp_path)
    assert set(earlier) < set(records.schema.tokens("item").to_pylist())


def test_a_run_that_was_made_on_a_disk_goes_on_in_the_store(bucket, s3, tmp_path):
    job, url = plain_job(put_day(bucket, 0, 500)) | {"time": "time"}, f"{bucket}/run"
    clickforest.prepare(job, tmp_path)
    (tmp_path / ".clickforest/lock").touch()
    copy_in(tmp_path, url)
    assert clickforest.prepare(job, url).shards.location == f"{url}/records"
    with stores.opened(url, ["records"]) as folder:
        assert Records(folder / "records").refit.sample("train").rows == 500
    clickforest.prepare(plain_job(SITE.day(1, 500)), url)
    assert [name[:7] for name in shard_folders(url)] == ["shards-"]


def test_several_machines_refuse_a_url(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{}")
    with pytest.raises(UserError, match="several machines need a shared folder"):
        clickforest.train({}, "s3://logs/run")


def test_only_checkpoints_outlast_a_command(bucket):
    workspace = RemoteWorkspace(bucket)
    with pytest.raises(KeyboardInterrupt), workspace.held():
        for name in ("checkpoints", "records"):
            (workspace.folder / name).mkdir()
            (workspace.folder / name / "state").touch()
        raise KeyboardInterrupt
    with workspace.held():
        assert sorted(os.listdir(workspace.folder)) == [".clickforest", "checkpoints"]
    assert list(object_store.objects(bucket)) == [".clickforest/lock"]


def test_shards_are_streamed_with_one_request_a_block(bucket, s3, tmp_path):
    job = plain_job(put_day(bucket, 0, 10_000)) | {"beam": {"scratch": f"{bucket}/scratch"}}
    clickforest.prepare(job, f"{bucket}/run")
    assert not object_store.objects(f"{bucket}/scratch")
    with stores.opened(f"{bucket}/run", ["records"]) as folder:
        records = Records(folder / "records")
    s3.reset()
    streamed = records.sample("train")
    methods = [method for method, _ in s3.requests]
    assert methods == ["HEAD"] + ["GET"] * len(records.index["train"])
    here = copy_out(bucket, tmp_path) / "day0.csv"
    local = clickforest.prepare(plain_job(str(here)), tmp_path / "local").sample("train")
    np.testing.assert_array_equal(streamed.encoded.ids, local.encoded.ids)
    np.testing.assert_array_equal(streamed.label, local.label)


def test_a_copied_run_reads_its_own_shards(on_disk, bucket, s3):
    assert Records(on_disk / "records").refit.sample("train").rows == 3000
    assert not s3.requests
    copy_in(on_disk / "records", f"{bucket}/records")
    copy_in(on_disk / "forest/2", f"{bucket}/forest/2")
    s3.reset()
    assert not clickforest.evaluate(bucket, SITE.day(2, 100)).notes
    shards = [path for _, path in s3.requests if ".tfrecord" in path]
    assert shards and all(path.startswith(bucket.removeprefix("s3:/")) for path in shards)


def test_records_are_made_again_if_a_shard_is_lost_and_a_failure_keeps_them(bucket):
    job, url = plain_job(put_day(bucket, 0, 500)), f"{bucket}/run"
    clickforest.prepare(job, url)
    first = shard_folders(url)
    with pytest.raises(UserError, match="too few"):
        clickforest.prepare(plain_job(put_day(bucket, 1, 1)) | {"time": "time"}, url)
    clickforest.prepare(job, url)
    assert shard_folders(url) == first
    storage.remove(storage.match(f"{url}/records/**/valid-*.tfrecord")[0])
    assert clickforest.prepare(job, url).sample("valid").rows
    assert len(shard_folders(url) - first) == len(shard_folders(url)) == 1


def test_promote_rollback_and_prune(small_run, bucket):
    copy_in(small_run, bucket)
    assert clickforest.rollback(bucket) == 1
    assert statuses(bucket) == {1: "served", 2: "rolled back"}
    assert set(object_store.objects(f"{bucket}/forest")) == {"1/manifest.json", "1/model.txt"}
    command("promote", bucket, 2)
    assert clickforest.prune(bucket, 1) == [1]
    assert statuses(bucket) == {2: "served"}
    assert storage.match(f"{bucket}/**/model.txt") == [f"{bucket}/forest/2/model.txt"]


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_shows_no_half_version_and_loses_none(small_run, bucket, tmp_path):
    for steps in itertools.count():
        url, left = copy_in(small_run, f"{bucket}/{steps}"), itertools.count(steps, -1)

        def mortal(step, left=left):
            def call(*arguments):
                if "/.clickforest/" not in arguments[-1] and next(left) <= 0:
                    raise Killed
                step(*arguments)

            return call

        with pytest.MonkeyPatch.context() as patch:
            for name in ("upload", "remove", "remove_tree"):
                patch.setattr(object_store, name, mortal(getattr(object_store, name)))
            try:
                clickforest.rollback(url)
                break
            except Killed:
                pass
        for manifest in copy_out(url, tmp_path / str(steps)).rglob("manifest.json"):
            VersionManifest.read(manifest.parent)
        clickforest.promote(url, 1)
        assert statuses(url) == {1: "served", 2: "rolled back"}
        files = [f"{url}/forest/1/model.txt", f"{url}/held/forest/2/model.txt"]
        assert storage.match(f"{url}/**/model.txt") == files
    assert steps > 5


def test_one_run_at_a_time_changes_a_url(small_run, bucket, tmp_path, monkeypatch):
    first = RemoteWorkspace(copy_in(small_run, bucket))
    with pytest.raises(UserError, match="another run took over"), first.held_again():
        with pytest.raises(UserError, match=f"another run is using {bucket};"):
            clickforest.rollback(bucket)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
        with pytest.raises(UserError, match=f"is using {bucket}, on {socket.gethostname()};"):
            clickforest.rollback(bucket)
        monkeypatch.setattr(claim, "_LAPSE_SECONDS", 0)
        clickforest.rollback(bucket)
        shutil.rmtree(first.folder / "forest")
    assert statuses(bucket) == {1: "served", 2: "rolled back"}


def test_a_killed_runs_claim_does_not_stop_its_own_machine(small_run, bucket, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(object_store, "remove", lambda url: None)
        with RemoteWorkspace(copy_in(small_run, bucket)).held_again():
            pass
    assert object_store.objects(f"{bucket}/.clickforest/claims")
    assert clickforest.rollback(bucket) == 1


def test_the_server_follows_the_store(on_disk, bucket, s3, tmp_path, monkeypatch):
    def await_version(number):
        for _ in range(600):
            status = json.loads(server.ask(process.INFER, infer)[1])
            if status["model_version"] == str(number):
                return
            time.sleep(0.1)
        pytest.fail(f"version {number} is not served")

    infer = json.dumps(
        {"inputs": [{"name": "price", "shape": [1], "datatype": "FP32", "data": [1]}]}
    )
    copy_in(on_disk / "forest/1", f"{bucket}/forest/1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with process.ours(bucket, workers=1) as server:
        await_version(1)
        failed = []
        s3.drops = lambda method, path: not failed.append(path)
        while len(failed) < 4:  # the client tries three times
            await_version(1)
            time.sleep(0.1)
        s3.reset()
        copy_in(on_disk / "forest/2", f"{bucket}/forest/2")
        await_version(2)
        clickforest.rollback(bucket)
        await_version(1)
    assert not list(tmp_path.glob("clickforest-*"))


@pytest.mark.parametrize(
    "words",
    [
        "simulate --out s3://logs/a.csv",
        "demo --out s3://logs/a",
        "tune job.yaml --out s3://logs/a",
        "run s3://logs/job.yaml --out run",
    ],
)
def test_a_command_that_takes_no_url_refuses_it(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="not a URL"):
        command(*words.split())
    with pytest.raises(UserError, match="not a URL"):
        clickforest.run({}, Path("s3://logs/a"))
    assert not os.listdir()
