"""The same pipeline on a real Dask cluster, with scratch at a URL, and when things fail."""

import errno
import subprocess
import sys
import threading
import time
from contextlib import nullcontext

import cloudpickle
import pandas as pd
import psutil
import pytest
from distributed import Client, Scheduler, SpecCluster

import clickforest
from clickforest import UserError
from clickforest.pipeline.beam import shuffle
from clickforest.pipeline.prepare import fit, prepare
from clickforest.pipeline.runner import BeamSettings, Runner
from clickforest.pipeline.stored.shards import Shards
from clickforest.runtime import storage
from clickforest.runtime.threads import in_threads

BARRIER = threading.Barrier(2)
FEATURES = {"user": "categorical", "item": "categorical", "price": "numeric"}


@pytest.fixture
def parts(log_file, tmp_path):
    frame = pd.read_csv(log_file)
    frame = frame.assign(t=frame.index, visit=frame.index // 300)
    for i in range(8):
        frame[i * 1000 : (i + 1) * 1000].to_csv(tmp_path / f"part{i:02}.csv.gz", index=False)
    job = {"data": {"train": str(tmp_path / "part*")}, "label": "click", "features": FEATURES}
    return job | {"time": "t", "session": "visit"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with SpecCluster(scheduler={"cls": Scheduler, "options": options}) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0"]
        folder = tmp_path_factory.mktemp("workers")
        workers = [
            subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) for _ in range(2)
        ]
        try:
            with Client(scheduler.scheduler_address) as client:
                client.wait_for_workers(2, timeout=120)
            yield scheduler.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture(params=["local", "dask"])
def runner(request, tmp_path):
    options = dask_options(request.getfixturevalue("cluster")[0]) if request.param == "dask" else []
    return Runner(BeamSettings(options=options, workers=2), str(tmp_path / "scratch"))


def dask_options(address):
    return ["--runner=DaskRunner", f"--dask_client_address={address}"]


def test_dask_gives_the_local_result_even_when_a_worker_is_killed(
    parts, cluster, tmp_path, monkeypatch
):
    (address, workers), scratch = cluster, tmp_path / "scratch"
    expected = clickforest.prepare(parts, tmp_path / "local").manifest.files
    beam = {"options": dask_options(address), "scratch": str(scratch)}
    # Vocabularies in several partitions, and shuffles of two rounds.
    monkeypatch.setattr(fit, "TOKENS_PER_PARTITION", 2000)
    monkeypatch.setattr(shuffle, "FAN_OUT", 6)

    def kill_one_during_a_shuffle():
        deadline = time.monotonic() + 120
        while not list(scratch.glob("*/*/runs/*.run")) and time.monotonic() < deadline:
            time.sleep(0.002)
        workers[0].kill()

    threading.Thread(target=kill_one_during_a_shuffle, daemon=True).start()
    assert (
        clickforest.prepare(parts | {"beam": beam}, tmp_path / "killed").manifest.files == expected
    )
    assert [worker.poll() for worker in workers] == [-9, None]


def test_a_passing_network_error_is_retried(runner, tmp_path):
    def flaky(mark, task):
        if task == 1 and not mark.exists():
            mark.touch()
            raise OSError(errno.EIO, "connection reset", "s3://logs/day.csv")
        return task

    assert runner.map("", Portable(flaky), tmp_path / "failed", range(3)) == [0, 1, 2]
    assert (tmp_path / "failed").exists()


def test_a_lasting_network_error_stays_an_os_error(runner):
    def unreachable(*_):
        raise OSError(errno.EIO, "connection reset", "s3://logs/day.csv")

    with pytest.raises(OSError, match="connection reset") as raised:
        runner.map("", Portable(unreachable), None, [0])
    assert raised.value.filename == "s3://logs/day.csv"


def test_the_first_mistake_is_raised_and_not_retried(runner, tmp_path):
    def wrong(folder, task):
        with (folder / f"{task}.calls").open("a") as calls:
            calls.write("x")
        if task > 1:
            raise UserError(f"task {task} is wrong")

    with pytest.raises(UserError, match=r"^task 2 is wrong$"):
        runner.map("", Portable(wrong), tmp_path, range(6))
    assert (tmp_path / "2.calls").read_text() == "x"


class Portable:
    """A function that Dask's workers can unpickle without importing this module."""

    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        return self.function(*arguments)

    def __reduce__(self):
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)


@pytest.mark.parametrize("ending", [".arrow", ".run", ".tfrecord"])
def test_a_full_disk_is_reported_as_it_is(parts, tmp_path, monkeypatch, capfd, ending):
    create = storage.create

    def full(path):
        if path.endswith(ending):
            raise OSError(errno.ENOSPC, "No space left on device", path)
        return create(path)

    monkeypatch.setattr(storage, "create", full)
    job = parts | {"data": {"train": str(tmp_path / "part00*")}, "time": None, "session": None}
    with pytest.raises(OSError, match="No space") as raised:
        clickforest.prepare(job, tmp_path / "run")
    assert raised.value.filename.endswith(ending)
    assert not capfd.readouterr().err
    assert not list(tmp_path.glob("run/*records*"))


@pytest.mark.parametrize(
    ("options", "is_remote"),
    [
        (dask_options("tcp://scheduler.invalid:8786"), True),
        (dask_options("192.0.2.1:8786"), True),
        (["--runner=FlinkRunner"], True),
        (["--runner=DataflowRunner"], True),
        (["--runner=FlinkRunner", "--environment_type=LOOPBACK"], False),
        (dask_options("tcp://127.0.0.1:8786"), False),
        (dask_options("localhost:8786"), False),
        (dask_options("tcp://[::1]:8786"), False),
        (["--runner=DaskRunner"], False),
    ],
)
def test_a_remote_runner_needs_a_scratch_url(options, is_remote, tmp_path):
    """No pipeline is started."""
    settings = BeamSettings(options=options)
    Runner(settings, "s3://logs/scratch/1")
    refused = pytest.raises(UserError, match=r"cannot reach a scratch .* `beam\.scratch`")
    with refused if is_remote else nullcontext():
        Runner(settings, str(tmp_path / "1"))


def test_an_unknown_runner_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Beam refuses its options: .*Dusk"):
        Runner(BeamSettings(options=["--runner=Dusk"]), str(tmp_path))


def _meet(shared, task):
    BARRIER.wait(timeout=60)
    return [c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]


def test_local_workers_run_at_once_and_open_no_port(tmp_path):
    before = [c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
    runner = Runner(BeamSettings(workers=2), str(tmp_path))
    assert runner.map("Meeting", _meet, None, range(2)) == [before, before]


def test_threads_keep_the_order_and_look_only_a_little_ahead():
    tasks = iter(range(100))
    results = in_threads(lambda n: (BARRIER.wait(timeout=60) if n < 2 else 0, n)[1], tasks, 2)
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    assert next(tasks) < 10


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The folder that bucket:// stands for, and the URLs that were opened."""
    root, opened = tmp_path / "bucket", []

    def redirect(name):
        function = getattr(storage, name)

        def redirected(path):
            if name == "open_file":
                opened.append(path)
            return function(path.replace("bucket://", f"{root}/"))

        monkeypatch.setattr(storage, name, redirected)

    for name in ("open_file", "create", "remove_tree"):
        redirect(name)
    return root, opened


def test_shards_with_a_remote_scratch_folder(parts, bucket, tmp_path):
    (root, opened), job = bucket, clickforest.load_job(parts)
    remote = BeamSettings(scratch="bucket://scratch")

    def shards(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.tfrecord")}

    prepare(job, tmp_path / "local", BeamSettings(), "")
    expected = shards(tmp_path / "local")
    assert {path.parent.name for path in expected} == {"", "refit"}

    prepare(job, tmp_path / "kept", remote, "", shards="bucket://shards/")
    assert shards(root / "shards") == expected
    assert not shards(tmp_path / "kept")
    assert not [url for url in opened if url.endswith(".tfrecord")]
    assert Shards(tmp_path / "kept").location == "bucket://shards"
    assert Shards(tmp_path / "kept" / "refit").location == "bucket://shards/refit"

    prepare(job, tmp_path / "fetched", remote, "")
    assert shards(tmp_path / "fetched") == expected
    assert not list((root / "scratch").iterdir())
