"""Versions to swap between, made from one trained forest."""

import shutil
from pathlib import Path

import numpy as np

from clickforest.runtime import atomic
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.manifest import VersionManifest

TABLE = "table.npy"


def variant(version: Path, target: Path) -> Path:
    """A sound version with other scores: its embeddings are halved."""
    shutil.copytree(version, target)
    np.save(target / TABLE, np.load(version / TABLE) / 2)
    stored = VersionManifest.read(version)
    samples = stored.samples
    samples.scores = ForestScorer.open(target, stored).score_many(samples.rows).tolist()
    stored.write(target)
    return target


def publish(version: Path, served: Path, number: int, whole: bool = True) -> Path:
    """Copies it into a served folder and returns its table, which is cut short unless `whole`."""
    with atomic.publishing(target := served / "forest" / str(number)) as draft:
        shutil.copytree(version, draft, dirs_exist_ok=True)
        if not whole:
            data = (version / TABLE).read_bytes()
            (draft / TABLE).write_bytes(data[: len(data) // 2])
    return target / TABLE
