"""The same pipeline on a real Dask cluster, and on a file system that is not the local one."""

import os
import subprocess
import sys
import threading
import time

import pandas as pd
import psutil
import pytest
from apache_beam.io.localfilesystem import LocalFileSystem
from distributed import Client, Scheduler, SpecCluster

import clickforest
from clickforest.pipeline.runner import BeamSettings, Runner
from clickforest.runtime.threads import in_threads

BARRIER = threading.Barrier(2)
FEATURES = {"user": "categorical", "item": "categorical", "price": "numeric"}


@pytest.fixture
def parts(log_file, tmp_path):
    frame = pd.read_csv(log_file)
    for i in range(20):
        frame[i * 1000 : (i + 1) * 1000].to_csv(tmp_path / f"part{i:02}.csv.gz", index=False)
    return {"data": {"train": str(tmp_path / "part*")}, "label": "click", "features": FEATURES}


@pytest.fixture
def cluster(tmp_path):
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with SpecCluster(scheduler={"cls": Scheduler, "options": options}) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0"]
        workers = [
            subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) for _ in range(2)
        ]
        try:
            with Client(scheduler.scheduler_address) as client:
                client.wait_for_workers(2, timeout=120)
            yield scheduler.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_dask_gives_the_local_result_even_when_a_worker_is_killed(parts, cluster, tmp_path):
    (address, workers), scratch = cluster, tmp_path / "scratch"
    expected = clickforest.prepare(parts, tmp_path / "local").manifest.files
    beam = {
        "options": ["--runner=DaskRunner", f"--dask_client_address={address}"],
        "scratch": str(scratch),
    }
    assert (
        clickforest.prepare(parts | {"beam": beam}, tmp_path / "whole").manifest.files == expected
    )

    def kill_one_while_rows_are_read():
        deadline = time.monotonic() + 120
        while not list(scratch.glob("*/*.arrow")) and time.monotonic() < deadline:
            time.sleep(0.002)
        workers[0].kill()

    threading.Thread(target=kill_one_while_rows_are_read, daemon=True).start()
    assert (
        clickforest.prepare(parts | {"beam": beam}, tmp_path / "killed").manifest.files == expected
    )
    assert [worker.poll() for worker in workers] == [-9, None]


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


class Bucket(LocalFileSystem):
    """bucket:///a/b stands for /a/b. Like an object store, it can only be reached through Beam."""

    @classmethod
    def scheme(cls):
        return "bucket"

    def _path_open(self, path, *arguments, **options):
        return super()._path_open(local(path), *arguments, **options)

    def create(self, path, *arguments, **options):
        return super().create(local(path), *arguments, **options)

    def rename(self, sources, targets):
        super().rename(list(map(local, sources)), list(map(local, targets)))

    def delete(self, paths):
        super().delete(list(map(local, paths)))

    def exists(self, path):
        return os.path.exists(local(path))

    def metadata(self, path):
        found = super().metadata(local(path))
        found.path = path
        return found

    def _url_dirname(self, url):
        return "bucket://" + os.path.dirname(local(url))

    def _list(self, prefix):
        for folder, _, names in os.walk(local(prefix)):
            for name in names:
                if not name.endswith(".partial"):
                    yield self.metadata(f"bucket://{folder}/{name}")


def local(path):
    return path.removeprefix("bucket://")


def test_any_file_system_that_beam_knows(parts, tmp_path):
    expected = clickforest.prepare(parts, tmp_path / "local").manifest.files
    remote = {
        "data": {"train": f"bucket://{tmp_path}/part*"},
        "beam": {"scratch": f"bucket://{tmp_path}/scratch"},
    }
    assert clickforest.prepare(parts | remote, tmp_path / "remote").manifest.files == expected
    assert not [path for path in (tmp_path / "scratch").rglob("*") if path.is_file()]
