"""The rows to explain."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.runtime.errors import UserError
from clickforest.scoring.sources import SourceReader, image_paths, scores_of


class Given(NamedTuple):
    places: np.ndarray
    cells: list[dict[str, Any]]
    scores: np.ndarray
    paths: dict[str, list[str]]
    """Of each image field's pictures."""


def read(reading: SourceReader, limit: int) -> Given:
    scorer = reading.scorer

    def score(table: pa.Table, folder: str) -> tuple[pa.Table, np.ndarray, str]:
        return table, scores_of(scorer, table, folder), folder

    pieces = list(reading.first(score, limit))
    if not (found := [piece.result for piece in pieces if piece.result]):
        raise UserError("there are no rows to explain")
    paths = {
        name: [path for table, _, at in found for path in image_paths(scorer, table, name, at)]
        for name, feature in scorer.inputs.items()
        if feature.holds_images
    }
    return Given(
        np.flatnonzero(np.concatenate([piece.good for piece in pieces])),
        [row for table, _, _ in found for row in table.to_pylist()],
        np.concatenate([scores for _, scores, _ in found]),
        paths,
    )
