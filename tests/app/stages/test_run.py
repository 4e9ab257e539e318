"""A run folder: what is skipped, what is redone, and what is never touched."""

import os
import shutil

import pandas as pd
import pytest

import clickforest
from clickforest import UserError
from clickforest.repository.lock import claimed

STAGES = ("records", "network", "savedmodel", "forest")


def stamps(folder):
    return {
        stage: max(p.stat().st_mtime_ns for p in (folder / stage).rglob("*.json"))
        for stage in STAGES
    }


def test_only_stale_stages_run_again(job, log_file, tmp_path):
    log, folder = tmp_path / "log.csv", tmp_path / "run"
    frame = pd.read_csv(log_file)[:2000]
    frame.to_csv(log, index=False)
    job = job | {"data": {"train": str(log)}, "model": "lr", "gate": False}

    def redone(*changes):
        before = stamps(folder)
        clickforest.run(job, folder, changes)
        return [stage for stage, stamp in stamps(folder).items() if stamp != before[stage]]

    clickforest.run(job, folder)
    assert redone() == []
    log.touch()
    assert redone() == ["records"]
    assert redone("forest.trees=3") == ["forest"]
    assert redone("seed=1") == list(STAGES[1:])
    next(folder.glob("records/train-*")).write_bytes(b"damaged")
    assert redone("seed=1") == ["records"]
    dated = log.stat()  # other content with the same size and date
    frame.assign(click=1 - frame.click).to_csv(log, index=False)
    os.utime(log, ns=(dated.st_atime_ns, dated.st_mtime_ns))
    assert redone("seed=1") == list(STAGES)


def test_a_changed_picture_makes_the_records_stale(tmp_path):
    log = clickforest.simulate(tmp_path / "log.csv", 200, kind="images")
    job = {"data": {"train": log}, "label": "click", "features": {"picture": "image"}}
    before = clickforest.prepare(job, tmp_path / "run").manifest.files
    shutil.copy(*sorted((tmp_path / "pictures").iterdir())[:2])
    assert clickforest.prepare(job, tmp_path / "run").manifest.files != before


def test_a_folder_that_is_not_ours_is_left_alone(job, tmp_path):
    (tmp_path / "records").mkdir()
    with pytest.raises(UserError, match="not from clickforest"):
        clickforest.run(job, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["records"]


def test_one_run_at_a_time(job, tmp_path):
    with claimed(tmp_path), pytest.raises(UserError, match="another run is using"):
        clickforest.prepare(job, tmp_path)


def test_a_run_killed_between_two_renames_gets_its_folder_back(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    (folder / "network").rename(folder / ".network.old")
    (folder / "forest" / ".2.draft").mkdir()
    with claimed(folder):
        assert (folder / "network" / "manifest.json").exists()
        assert not [*folder.glob(".*.old"), *folder.glob("forest/.*")]


def test_one_class_in_a_split_is_undefined_and_no_crash(job, log_file, tmp_path):
    frame = pd.read_csv(log_file)[:1000]
    data = {"train": frame, "valid": frame[frame.click == 0], "test": frame[frame.click == 1]}
    summary = clickforest.run(job | {"data": data, "model": "lr"}, tmp_path)
    for engine in summary["engines"].values():
        assert engine["test"]["auc"] is engine["valid"]["gauc"] is None
        assert 0 < engine["test"]["log_loss"] < 5


def test_a_warm_start_keeps_the_meaning_of_the_label(job, log_file, tmp_path):
    frame = pd.read_csv(log_file)[:3000]
    job = job | {"model": "lr", "train": job["train"] | {"warm_start": str(tmp_path)}}
    words = frame.assign(click=frame.click.map({0: "left", 1: "bought"}))
    clickforest.run(job | {"data": {"train": words}}, tmp_path)
    mostly_bought = pd.concat([words[:500], *[words[words.click == "bought"]] * 2])
    clickforest.run(job | {"data": {"train": mostly_bought}, "gate": False}, tmp_path)
    scorer = clickforest.load(tmp_path, "savedmodel")
    assert (scorer.version, scorer.manifest.label.positive) == (2, ["bought"])
