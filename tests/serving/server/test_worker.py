import os
import tempfile

import pytest

from clickforest.serving.server import worker, worker_status
from clickforest.serving.server.options import Options
from tests.serving.server.fakes import Recorder


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="no shared memory folder")
def test_workers_report_through_shared_memory_if_there_is_no_temporary_folder(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    with worker_status.private_folder() as folder:
        assert os.path.dirname(folder) == "/dev/shm"


def test_no_version_is_loaded_with_leave_to_read_files(tmp_path, monkeypatch):
    def load_folder(folder, engine, read_files=True):
        allowed.append(read_files)
        return Recorder(int(folder.name))

    allowed = []
    monkeypatch.setattr(worker, "load_folder", load_folder)
    serving = worker.Worker(Options(tmp_path, "savedmodel", "m"), tmp_path / "status")
    for version in "1", "2":
        (tmp_path / "savedmodel" / version).mkdir(parents=True)
        serving._follow()
    assert allowed == [False, False]
