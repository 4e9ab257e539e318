import errno
import importlib.util
import sys
import tempfile

import numba
import pytest

SOURCE = """
from clickforest.runtime.jit import compiled

@compiled
def double(x):
    return 2 * x
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports the kernel afresh, as a new process would."""
    (tmp_path / "package").mkdir()
    (tmp_path / "package/kernel.py").write_text(SOURCE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def imported():
        spec = importlib.util.spec_from_file_location("kernel", tmp_path / "package/kernel.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernel", module)
        spec.loader.exec_module(module)
        return module.double

    return imported


def make_read_only(folder, monkeypatch):
    """Numba tests a folder with a temporary file. Permissions would not stop root."""
    real = tempfile.TemporaryFile

    def trial(dir):
        if dir.startswith(str(folder)):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", trial)


@pytest.mark.parametrize("read_only", ["", "package"])
@pytest.mark.parametrize("cache_dir", [False, True])
def test_a_warm_cache_is_read(imported, tmp_path, monkeypatch, read_only, cache_dir):
    if cache_dir:
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "package/cache"))
    imported()(1)
    make_read_only(tmp_path / read_only, monkeypatch)
    double = imported()
    assert double(4) == 8
    assert (double.stats.cache_hits.total(), double.stats.cache_misses.total()) == (1, 0)
    assert double(0.5) == 1


def test_no_cache_is_needed(imported, tmp_path, monkeypatch):
    make_read_only(tmp_path, monkeypatch)
    assert imported()(4) == 8
