"""Calibrates trained networks, and writes the folder that `Trained.load` opens."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clickforest.models.network import Network
from clickforest.models.registry import parse_model
from clickforest.models.teacher import Teacher
from clickforest.models.trained import Trained, save_arrays, set_weights
from clickforest.models.training import calibrating
from clickforest.models.training.trainer import Member
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures.calibration import Calibration
from clickforest.pipeline.stored import learned, manifest
from clickforest.pipeline.stored.records import Records


def network_of(member: Member, schema: Schema) -> Network:
    """In float32 and on one device, however it was trained."""
    network = Network(schema, parse_model(member.facts["model"]), *member.facts["output"])
    set_weights([network.table, *network.layer_weights], member.weights)
    return network


def calibration_of(
    members: Sequence[Member], records: Records, slope: float | None = None
) -> Calibration:
    """For the members' mean logit. A refit is given the `slope` of the model that was measured."""
    if not members[0].facts["train"]["calibrate"]:
        return Calibration()
    if slope is None:
        logits = np.mean([member.valid_logits for member in members], axis=0)
        return calibrating.on_validation_rows(records, logits)
    networks = [network_of(member, records.schema) for member in members]
    teacher = Teacher(Trained(networks, Calibration(), {}), records)
    return calibrating.after_refit(records, teacher.logits, slope)


def save(
    members: Sequence[Member],
    calibration: Calibration,
    records: Records,
    target: Path,
    facts: Mapping[str, Any],
) -> None:
    with manifest.publishing(target) as draft:
        records.schema.save(draft / "schema")
        for number, member in enumerate(members):
            save_arrays(draft / f"weights-{number}.npz", member.weights)
            save_arrays(draft / f"state-{number}.npz", member.state)
        if learned.FILE in records.facts["files"]:  # format 1 has none
            shutil.copyfile(records.folder / learned.FILE, draft / learned.FILE)
        described = {
            "members": [member.facts for member in members],
            "label": records.facts["label"],
            "calibration": calibration,
        }
        manifest.write(draft, "network", {**facts, **described})
