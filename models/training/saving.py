"""Writes trained networks to the folder that `Trained.load` opens."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clickforest.models.counts.tower import CountTower
from clickforest.models.manifest import NetworkManifest
from clickforest.models.network import Network
from clickforest.models.trained import build_network
from clickforest.models.training.trainer import Member
from clickforest.pipeline.measures.task import Calibration
from clickforest.pipeline.stored import learned
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import atomic


def network_of(member: Member, records: Records) -> Network:
    return build_network(member.record, member.weights, records.schema, records.task)


def save(
    members: Sequence[Member],
    calibration: Calibration,
    records: Records,
    target: Path,
    key: str = "",
    records_key: str = "",
    tower: CountTower | None = None,
) -> None:
    with atomic.publishing(target) as draft:
        records.schema.save(draft / "schema")
        for number, member in enumerate(members):
            np.savez(draft / f"weights-{number}.npz", *member.weights)
            np.savez(draft / f"state-{number}.npz", *member.state)
        if learned.FILE in records.manifest.files:  # format 1 has none
            shutil.copyfile(records.folder / learned.FILE, draft / learned.FILE)
        if tower:
            tower.save(draft)
        NetworkManifest(
            key=key,
            records=records_key,
            members=[member.record for member in members],
            label=records.label,
            calibration=calibration,
            tower=tower.design if tower else None,
        ).write(draft)
