"""A run that dies at a bad moment. benchmarks/crashes.py does the same at many random ones."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import yaml

import clickforest
from clickforest.pipeline.stored.records import RecordsManifest

ROW = {"user": "u1", "item": "i2", "price": 9.5}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_prepare_leaves_the_old_run_whole(trained, job, tmp_path, stop):
    folder = shutil.copytree(trained, tmp_path / "run")
    log = clickforest.simulate(tmp_path / "next.csv", 50_000, seed=1)
    job = job | {"data": {"train": str(log)}, "beam": {"options": ["--runner=DirectRunner"]}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    before = RecordsManifest.read(folder / "records")
    command = [
        sys.executable,
        "-m",
        "clickforest",
        "prepare",
        tmp_path / "job.yaml",
        "--out",
        folder,
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while process.poll() is None and not list(folder.glob(".records.draft/*/*.arrow")):
            time.sleep(0.005)
        process.send_signal(stop)
        said = process.communicate()[1]
    assert (process.returncode, said) in [(-signal.SIGKILL, ""), (130, "Error: interrupted\n")]
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert RecordsManifest.read(folder / "records") == before
    assert sum(clickforest.prepare(job | {"beam": {}}, folder).rows.values()) == 50_000
    assert not list(folder.glob(".*.draft"))


def test_a_full_disk_publishes_nothing(trained, job, tmp_path, monkeypatch):
    folder = shutil.copytree(trained, tmp_path / "run")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        clickforest.forest(job, folder, {"forest.trees": 5})
    assert [path.name for path in (folder / "forest").iterdir()] == ["1"]
    assert clickforest.load(folder).score(ROW) == clickforest.load(trained).score(ROW)
