"""The scoring commands, where only the packages of requirements/forest.txt can be imported."""

import importlib.metadata
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import clickforest

COMMAND = """
import json, sys
from importlib.machinery import PathFinder

absent, find_spec = json.loads(sys.argv.pop(1)), PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in absent else find_spec(name, *rest)
from clickforest.cli import main
main()
"""


@pytest.fixture(scope="module")
def command():
    lines = (Path(__file__).parents[1] / "requirements/forest.txt").read_text().split()
    installed = {"clickforest", *(line.split("==")[0] for line in lines)}
    absent = [
        module
        for module, owners in importlib.metadata.packages_distributions().items()
        if installed.isdisjoint(re.sub("[_.]", "-", owner).lower() for owner in owners)
    ]
    start = [sys.executable, "-c", COMMAND, json.dumps(absent)]
    return lambda *words: subprocess.run([*start, *words], capture_output=True, text=True)


def test_evaluate_gives_the_full_installs_figures(command, trained, log_file):
    done = command("evaluate", trained, log_file, "--json")
    assert done.returncode == 0, done.stderr
    found, expected = json.loads(done.stdout), clickforest.evaluate(trained, log_file)
    assert found["metrics"] == pytest.approx(expected.metrics)
    assert found["fields"][0]["drift"] == pytest.approx(expected.fields[0].drift)


def test_bench_measures_the_forest(command, trained, log_file, tmp_path):
    done = command("bench", trained, log_file, "--batch", "1", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert [r["engine"] for r in json.loads((tmp_path / "bench.json").read_text())] == ["forest"]


def test_a_command_that_needs_more_says_so(command, trained, log_file, tmp_path):
    done = command("predict", trained, log_file, "--engine=savedmodel", "--out", tmp_path / "out")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "'tensorflow'" in done.stderr
