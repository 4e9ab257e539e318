"""What each released format wrote still opens, and gives the scores that it gave then."""

import json
from pathlib import Path

import numpy as np
import pytest

import clickforest
from clickforest.models.trained import Teacher, Trained
from clickforest.pipeline import manifest
from clickforest.pipeline.records import Records

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=range(1, manifest.FORMAT + 1))
def run(request):
    return STORED / f"format-{request.param}"


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_versions(run, engine, monkeypatch):
    expected = json.loads((run / "expected.json").read_text())
    monkeypatch.chdir(run)
    found = clickforest.load(run, engine).score_many(expected["rows"])
    np.testing.assert_allclose(found, expected[engine], atol=1e-5)


def test_records_and_network(run):
    records = Records(run / "records")
    logits = Teacher(Trained.load(run / "network"), records).logits(records.sample("test").encoded)
    np.testing.assert_allclose(
        logits, json.loads((run / "expected.json").read_text())["test"], atol=1e-4
    )
