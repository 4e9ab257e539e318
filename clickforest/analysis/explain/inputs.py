"""The rows to explain, the background rows that they are compared with, and their images."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.pipeline.stored.records import Records
from clickforest.pipeline.values import images
from clickforest.runtime.errors import UserError
from clickforest.scoring.sources import SourceReader, image_paths, label_scores_of

_BACKGROUND_ROWS = 128
ImageFiles = dict[str, list[bytes]]
"""For each image field, the file of each row: empty if it has none."""


class InputRows(NamedTuple):
    positions: np.ndarray
    """In the source, where bad rows count too."""
    cells: list[dict[str, object]]
    scores: np.ndarray
    image_paths: dict[str, list[str]]


def read(reading: SourceReader, limit: int) -> InputRows:
    scorer = reading.scorer

    def score(table: pa.Table, folder: str) -> tuple[pa.Table, np.ndarray, str]:
        return table, label_scores_of(scorer, table, folder)[:, 0], folder

    pieces = list(reading.first(score, limit))
    scored = [piece.result for piece in pieces if piece.result]
    if not scored:
        raise UserError("there are no rows to explain")
    paths = {
        name: [path for table, _, at in scored for path in image_paths(scorer, table, name, at)]
        for name, feature in scorer.inputs.items()
        if feature.holds_images
    }
    return InputRows(
        np.flatnonzero(np.concatenate([piece.good for piece in pieces])),
        [row for table, _, _ in scored for row in table.to_pylist()],
        np.concatenate([scores for _, scores, _ in scored]),
        paths,
    )


def background(records: Records | None, explained: Encoded) -> Encoded:
    """Training rows, with negatives in the share that they had before any were dropped.

    Without the records, the first of the explained rows.
    """
    if records is None:
        return explained.take(slice(_BACKGROUND_ROWS))
    sample = records.sample("train", 16 * _BACKGROUND_ROWS)
    odds = np.where(sample.label > 0, records.manifest.negative_rate, 1.0)
    order = np.argsort(np.random.default_rng(0).exponential(size=sample.rows) / odds)
    chosen = sample.encoded.take(order[:_BACKGROUND_ROWS])
    return chosen.compact()


def read_images(rows: InputRows, notes: list[str]) -> ImageFiles:
    """The forest scores an image by its name, so one that cannot be read only lacks its map."""
    files, faults = {}, []
    for path in dict.fromkeys(p for paths in rows.image_paths.values() for p in paths if p):
        try:
            files[path] = images.check(images.read(path))
        except ValueError as error:
            faults.append(f"{path} {error}")
    if faults:
        notes.append(f"{len(faults):,} images have no saliency map: {faults[0]}")
    return {name: [files.get(p, b"") for p in paths] for name, paths in rows.image_paths.items()}


def add_background_images(files: ImageFiles, records: Records | None, rows: Encoded) -> ImageFiles:
    """The explained rows' files, followed by those of the `rows` that `background` gave."""
    if records is None:
        return {name: own + own[:_BACKGROUND_ROWS] for name, own in files.items()}
    return {name: own + _stored_images(records, name, rows) for name, own in files.items()}


def _stored_images(records: Records, name: str, rows: Encoded) -> list[bytes]:
    first = records.schema.block(name).first
    numbers = (rows.ids[:, records.schema.fields[name].slot] - first - RESERVED).tolist()
    stored = images.stored(images.store_path(records.folder, first))
    numbered = zip(range(max(numbers) + 1), stored, strict=False)
    wanted = set(numbers)
    found = {number: data for number, data in numbered if number in wanted}
    return [found.get(number, b"") for number in numbers]
