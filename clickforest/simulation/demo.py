"""`demo`: runs the whole job on a simulated log."""

from pathlib import Path

import numpy as np
from pyarrow import csv

from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.measures.task import CLICK
from clickforest.repository.lock import claimed
from clickforest.runtime import progress
from clickforest.simulation.logs import simulate
from clickforest.stages import api
from clickforest.summary import Summary

JOB = """\
data:
  train: train.csv
  test: test.csv
label: click
features:
  user: categorical
  item: categorical
  site: categorical
  device: categorical
  price: numeric
  position: numeric
  site_x_device: {kind: cross, of: [site, device]}
model: deepfm
"""
EVENTS_JOB = """\
data:
  train: train.csv
  test: test.csv
  tables:
    items: {path: items.csv, key: item}
label: click
time: time
refit: false
features:
  user: categorical
  item: categorical
  topic: categorical
  item_counts: {kind: counter, by: item}
  user_counts: {kind: counter, by: user}
  taste_counts: {kind: counter, by: [user, topic]}
model: deepfm
train: {search: false}
"""


def demo(folder: Path, rows: int) -> tuple[Summary, Metrics]:
    """The run's summary, and the test metrics of the true probabilities."""
    progress.say(f"Simulating {rows:,} impressions in {folder}. This data is made up.")
    with claimed(folder):
        simulate(folder / "train.csv", rows, seed=0)
        simulate(folder / "test.csv", max(rows // 5, 1), seed=1)
        (folder / "job.yaml").write_text(JOB)
        summary = api.run(folder / "job.yaml", folder / "run")
    test = csv.read_csv(folder / "test.csv")
    click, chance = (test[name].to_numpy() for name in ("click", "probability"))
    return summary, CLICK.summarize(click, chance, np.ones(len(click)))


def events_demo(folder: Path, rows: int) -> dict[str, float]:
    """The forest's AUC on the next week of an event log, without and with its counters."""
    progress.say(f"Simulating {rows:,} events a week in {folder}.")
    with claimed(folder):
        for week, name in enumerate(("train.csv", "test.csv")):
            simulate(folder / name, rows, week, "events")
        job = folder / "job.yaml"
        job.write_text(EVENTS_JOB)
        removed = dict.fromkeys(f"features.{name}_counts" for name in ("item", "user", "taste"))
        summaries = {
            "on ids alone": api.forest(job, folder / "ids", removed | {"gate": False}),
            "with counters": api.forest(job, folder / "run"),
        }
    return {name: s["engines"]["forest"]["test"].get("auc") or 0.5 for name, s in summaries.items()}
