import functools
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import clickforest
from clickforest import UserError
from clickforest.cli import app
from clickforest.pipeline import files
from clickforest.pipeline.runner import BeamSettings
from tests.serving.test_loading import resealed


@pytest.fixture(scope="module")
def frame(log_file):
    return pd.read_csv(log_file)[:300]


def predict(*arguments):
    CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_one_score_per_row_in_order(trained, frame, tmp_path, engine):
    frame.drop(columns="click").iloc[:, ::-1].to_csv(tmp_path / "rows.csv", sep=";", index=False)
    predict(trained, tmp_path / "rows.csv", "--engine", engine, "--out", tmp_path / "scores.csv")
    found = pd.read_csv(tmp_path / "scores.csv")
    assert list(found) == ["score"]
    np.testing.assert_allclose(found.score, clickforest.predict(trained, frame, engine), atol=1e-7)


def test_many_files_as_a_beam_job(trained, frame, tmp_path):
    for i in range(3):
        frame[i * 100 : (i + 1) * 100].to_csv(tmp_path / f"part{i}.csv.gz", index=False)
    beam = BeamSettings(options=["--runner=DirectRunner"], scratch=str(tmp_path / "scratch"))
    found = clickforest.predict(trained, tmp_path / "part*", beam=beam)
    np.testing.assert_array_equal(found, clickforest.predict(trained, frame))
    assert not list((tmp_path / "scratch").iterdir())


def test_bad_rows_stop_it_or_keep_their_place(trained, frame, tmp_path):
    lines = frame.to_csv(index=False).splitlines()
    lines[3], lines[7] = "1,short", "1,u1,i1,s1,d1,cheap,1,0.5"
    (rows := tmp_path / "rows.csv").write_text("\n".join(lines))
    (out := tmp_path / "scores.csv").write_text("yesterday's")
    with pytest.raises(UserError, match=r"rows\.csv, line 4"):
        predict(trained, rows, "--out", out)
    assert out.read_text() == "yesterday's"
    resealed(lenient := shutil.copytree(trained / "forest" / "1", tmp_path / "1"), max_bad_rows=2)
    predict(lenient, rows, "--out", out)
    expected = clickforest.predict(trained, frame)
    expected[[2, 6]] = np.nan
    np.testing.assert_allclose(pd.read_csv(out).score, expected)
    assert len((tmp_path / "scores.csv.rejects.jsonl").read_text().splitlines()) == 2


def test_the_input_is_never_overwritten(trained, log_file):
    with pytest.raises(UserError, match="would be lost"):
        predict(trained, log_file, "--out", log_file)


def test_lines_that_training_skipped_cost_no_row(trained, frame, tmp_path):
    folder = shutil.copytree(trained / "forest" / "1", tmp_path / "1")
    resealed(folder, file_options={"columns": list(frame), "skip_lines": 2})
    frame.to_csv(rows := tmp_path / "rows.csv", index=False, header=False)
    with pytest.raises(UserError, match="line 1 looks like a row"):
        clickforest.predict(folder, rows)
    predict(folder, rows, "--skip-lines", 0, "--out", tmp_path / "scores.csv")
    expected = clickforest.predict(trained, frame)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv").score, expected)


def test_a_header_that_training_renamed_is_skipped_again(tmp_path):
    (log := tmp_path / "log.csv").write_text("u,c\n" + "a,1\nb,0\nb,1\n" * 100)
    data = {"train": log, "columns": ["user", "click"], "skip_lines": 1}
    job = {"data": data, "label": "click", "features": {"user": "categorical"}, "model": "fm"}
    clickforest.forest(job | {"train": {"epochs": 1, "search": False}}, tmp_path / "run")
    assert len(clickforest.predict(tmp_path / "run", log)) == 300


def test_batches_that_threads_score_stay_in_order(trained, log_file, monkeypatch):
    monkeypatch.setattr(files, "lazy_scan", functools.partial(files.lazy_scan, size=10_000))
    expected = clickforest.predict(trained, pd.read_csv(log_file))
    np.testing.assert_array_equal(clickforest.predict(trained, [log_file] * 2), [*expected] * 2)
