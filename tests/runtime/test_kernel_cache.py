import errno
import importlib
import sys
import tempfile

import numba
import pytest

SOURCES = {
    "__init__": "",
    "kernel": """
from clickforest.runtime.jit import compiled
from package import callee

@compiled
def double(x):
    return callee.scaled(x)

@compiled
def first(pair):
    return pair[0]
""",
    "callee": """
from clickforest.runtime.jit import inlined
from .constants import (
    FACTOR,
)

@inlined
def scaled(x):
    return FACTOR * x
""",
    "constants": """
import collections

FACTOR = 2
Pair = collections.namedtuple("Pair", "a b")
""",
    "cli": "from package import kernel\n",
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports the package afresh, as a new process would, and gives its kernel module."""
    (tmp_path / "package").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / f"package/{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "package"]:
            del sys.modules[name]

    def imported():
        forget()
        return importlib.import_module("package.cli").kernel

    yield imported
    forget()


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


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
    imported().double(1)
    make_read_only(tmp_path / read_only, monkeypatch)
    double = imported().double
    assert double(4) == 8
    assert (double.stats.cache_hits.total(), double.stats.cache_misses.total()) == (1, 0)
    assert double(0.5) == 1


def test_no_cache_is_needed(imported, tmp_path, monkeypatch):
    make_read_only(tmp_path, monkeypatch)
    assert imported().double(4) == 8


@pytest.mark.parametrize(
    ("file", "old", "new"), [("callee", "FACTOR * x", "3 * x"), ("constants", "= 2", "= 3")]
)
def test_an_edit_to_an_imported_file_recompiles(imported, tmp_path, file, old, new):
    assert imported().double(4) == 8
    edit(tmp_path / f"package/{file}.py", old, new)
    assert imported().double(4) == 12
    assert sorted(path.suffix for path in tmp_path.rglob("*.nb?")) == [".nbc", ".nbi"]


def test_an_edit_after_the_import_is_not_taken_for_compiled(imported, tmp_path):
    double = imported().double
    edit(tmp_path / "package/constants.py", "= 2", "= 3")
    assert double(4) == 8
    assert imported().double(4) == 12


def test_an_edit_to_another_file_does_not_recompile(imported, tmp_path):
    imported().double(4)
    edit(tmp_path / "package/cli.py", "kernel", "callee, kernel")
    double = imported().double
    assert double(4) == 8 and double.stats.cache_hits.total() == 1


def test_an_index_that_names_a_renamed_class_is_not_opened(imported, tmp_path):
    assert imported().first(sys.modules["package.constants"].Pair(1, 2)) == 1
    edit(tmp_path / "package/constants.py", "Pair", "Couple")
    assert imported().first(sys.modules["package.constants"].Couple(3, 4)) == 3
