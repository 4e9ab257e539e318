from clickforest.serving.server import worker
from clickforest.serving.server.options import Options
from tests.serving.server.doors import Recorder


def test_no_version_is_loaded_with_leave_to_read_files(tmp_path, monkeypatch):
    def load_folder(folder, engine, read_files=True):
        allowed.append(read_files)
        return Recorder(int(folder.name))

    allowed = []
    monkeypatch.setattr(worker, "load_folder", load_folder)
    serving = worker.Worker(Options(tmp_path, "savedmodel", "m"), tmp_path / "board")
    for version in "1", "2":
        (tmp_path / "savedmodel" / version).mkdir(parents=True)
        serving._follow()
    assert allowed == [False, False]
