"""Finds the records that a scorer was trained on, which later rows are compared with."""

from pathlib import Path

from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.mirror import shown
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError
from clickforest.serving.scorer import Scorer

_SCHEMA_FILES = ("schema/schema.json", "schema/data.npy", "schema/offsets.npy")


def run_folder(scorer: Scorer) -> Path:
    return scorer.folder.absolute().parent.parent


def training_records(scorer: Scorer, notes: list[str], consequence: str) -> Records | None:
    """Without records that have the scorer's schema, it notes the `consequence` and the reason."""
    folder = run_folder(scorer) / "records"
    reason = f"{folder} is not there"
    if (folder / manifest.NAME).exists():
        try:
            records = Records(folder)
            records = records.refit or records
            if all(records.manifest.files[n] == scorer.manifest.files[n] for n in _SCHEMA_FILES):
                return records
            reason = f"{folder} holds other data than version {scorer.version} was trained on"
        except UserError as error:
            reason = str(error)
    notes.append(consequence + shown(reason))
    return None
