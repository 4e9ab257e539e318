"""Writes trained networks to the folder that `Trained.load` opens."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clickforest.models.manifest import NetworkManifest, OtherLabel
from clickforest.models.network import Network
from clickforest.models.trained import LabelOutput, build_network
from clickforest.models.training.trainer import Member
from clickforest.pipeline.label_set import label_folder
from clickforest.pipeline.stored import learned
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import atomic


def network_of(member: Member, records: Records) -> Network:
    return build_network(member.record, member.weights, records.schema, records.task)


def save(
    members: Sequence[Member],
    outputs: Sequence[LabelOutput],
    records: Records,
    target: Path,
    key: str = "",
    records_key: str = "",
) -> None:
    with atomic.publishing(target) as draft:
        records.schema.save(draft / "schema")
        for number, member in enumerate(members):
            np.savez(draft / f"weights-{number}.npz", *member.weights)
            np.savez(draft / f"state-{number}.npz", *member.state)
        if learned.FILE in records.manifest.files:  # format 1 has none
            shutil.copyfile(records.folder / learned.FILE, draft / learned.FILE)
        by_label = []
        for number, (calibration, tower) in enumerate(outputs):
            label, design = records.labels.labels[number], tower and tower.design
            by_label.append(OtherLabel(label=label, calibration=calibration, tower=design))
            if tower:
                label_folder(draft, number).mkdir(parents=True, exist_ok=True)
                tower.save(label_folder(draft, number))
        NetworkManifest(
            key=key,
            records=records_key,
            members=[member.record for member in members],
            others=by_label[1:],
            **dict(by_label[0]),
        ).write(draft)
