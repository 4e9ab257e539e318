"""The command, as a process."""

import subprocess
import sys

import pytest
import yaml

COMMAND = [sys.executable, "-m", "clickforest"]


def command(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    code = (
        "import sys, clickforest.cli; print(*{'numpy', 'pyarrow', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_what_is_hidden_from_keras_can_be_imported_afterwards():
    code = """if True:
        import contextlib, sys, clickforest.cli, clickforest.runtime.imports
        with contextlib.suppress(SystemExit):
            clickforest.cli.main()
        clickforest.runtime.imports.tensorflow().keras.Model
        assert "scipy.signal" not in sys.modules
        import scipy.signal
    """
    subprocess.run([sys.executable, "-c", code, "--help"], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("label=klick", "did you mean 'click'"),
        ("data.train=nowhere.csv", "nowhere.csv"),
        ("features.\x1b[2Jx=numeric", "\\x1b[2Jx"),
    ],
)
def test_a_mistake_is_one_line_and_no_traceback(job, tmp_path, change, message):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    done = command("run", tmp_path / "job.yaml", "--out", tmp_path / "run", "--set", change)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert message in done.stderr


def test_a_missing_job_file_is_named(tmp_path):
    done = command("prepare", tmp_path / "job.yaml", "--out", tmp_path / "run")
    assert (done.returncode, done.stderr) == (
        1,
        f"Error: {tmp_path}/job.yaml: No such file or directory\n",
    )
