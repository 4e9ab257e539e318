"""Remarks on a prepared log that its owner should see."""

import numpy as np

from clickforest.pipeline.layout.vocabulary import MISSING, UNKNOWN
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import quoted

_ROWS = 20_000


def column_notes(records: Records) -> list[str]:
    schema, label, notes = records.schema, records.label, []
    train = records.sample("train", _ROWS).encoded
    for name, local in schema.local_ids(train):
        field = schema.fields[name]
        column = quoted(field.feature.name)
        if (local == MISSING).all():
            notes.append(f"{column} is blank in the training rows, and adds nothing")
        elif np.mean(local[local != MISSING] == UNKNOWN) > 0.95:
            notes.append(f"{column} is nearly unique per row, so its values count as unknown")
        elif np.ptp(local) == 0 and (remark := field.feature.remark_if_constant(name)):
            notes.append(f"{column} {remark}")
    if label.positive and "1" not in label.positive:
        notes.append(f"the label {quoted(label.positive[0])} counts as a click (see `positive`)")
    if records.manifest.overlap:
        notes.append("the training rows are also the held-out rows, so the metrics flatter")
    if count := records.manifest.rejected:
        notes.append(f"{count:,} bad rows were set aside in {records.folder / 'rejects.jsonl'}")
    return list(dict.fromkeys(notes))
