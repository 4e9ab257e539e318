"""The records of a scorer's own run, which later rows are held against."""

from pathlib import Path

from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError
from clickforest.serving.scorer import Scorer

_SCHEMA_FILES = ("schema/schema.json", "schema/data.npy", "schema/offsets.npy")


def run_folder(scorer: Scorer) -> Path:
    return scorer.folder.absolute().parent.parent


def own_records(scorer: Scorer) -> Records | str:
    """The records whose features and vocabularies the scorer has, or why there are none."""
    folder = run_folder(scorer) / "records"
    if not (folder / manifest.NAME).exists():
        return f"{folder} is not there"
    try:
        records = Records(folder)
        records = records.refit or records
    except UserError as error:
        return str(error)
    if any(records.manifest.files[name] != scorer.manifest.files[name] for name in _SCHEMA_FILES):
        return f"{folder} holds other data than version {scorer.version} was trained on"
    return records
