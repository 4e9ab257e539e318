"""Calibrates trained networks, and writes the folder that `Trained.load` opens."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clickforest.models.manifest import NetworkManifest
from clickforest.models.network import Network
from clickforest.models.teacher import Teacher
from clickforest.models.trained import Trained, build_network, save_arrays
from clickforest.models.training import calibrating
from clickforest.models.training.trainer import Member
from clickforest.pipeline.measures.task import Calibration
from clickforest.pipeline.stored import learned
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import atomic


def network_of(member: Member, records: Records) -> Network:
    return build_network(member.record, member.weights, records.schema, records.task)


def calibration_of(
    members: Sequence[Member], records: Records, earlier_slope: float | None = None
) -> Calibration:
    """For the members' mean logit."""
    if not members[0].record.train.calibrate:
        return Calibration()
    logits = np.mean([member.valid_logits for member in members], axis=0)
    return calibrating.on_validation_rows(records, logits, earlier_slope)


def calibration_of_refit(members: Sequence[Member], records: Records, slope: float) -> Calibration:
    if not members[0].record.train.calibrate:
        return Calibration()
    networks = [network_of(member, records) for member in members]
    teacher = Teacher(Trained(networks, Calibration()), records)
    return calibrating.after_refit(records, teacher.logits, slope)


def save(
    members: Sequence[Member],
    calibration: Calibration,
    records: Records,
    target: Path,
    key: str = "",
    records_key: str = "",
) -> None:
    with atomic.publishing(target) as draft:
        records.schema.save(draft / "schema")
        for number, member in enumerate(members):
            save_arrays(draft / f"weights-{number}.npz", member.weights)
            save_arrays(draft / f"state-{number}.npz", member.state)
        if learned.FILE in records.manifest.files:  # format 1 has none
            shutil.copyfile(records.folder / learned.FILE, draft / learned.FILE)
        NetworkManifest(
            key=key,
            records=records_key,
            members=[member.record for member in members],
            label=records.label,
            calibration=calibration,
        ).write(draft)
