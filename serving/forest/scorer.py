"""The forest scorer. It imports neither TensorFlow, Beam nor LightGBM."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numba
import numpy as np

from clickforest.pipeline import packed
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.lexicon import Lexicon
from clickforest.pipeline.native import compiled, frozen
from clickforest.pipeline.schema import Schema, mapped
from clickforest.serving import tally
from clickforest.serving.encoder import UNPACKABLE, Row, packed_bytes
from clickforest.serving.forest.kernel import BLOCK, add_trees
from clickforest.serving.forest.stack import Stack, fill
from clickforest.serving.forest.trees import Trees
from clickforest.serving.scorer import Part, Scorer
from clickforest.serving.tables import Rows


@compiled
def _scores(
    stack: Stack,
    trees: np.ndarray,
    logistic: bool,
    ids: np.ndarray,
    values: np.ndarray,
    spans: np.ndarray,
    items: np.ndarray,
) -> np.ndarray:
    out, total = np.empty(len(ids)), np.empty(stack.table.shape[1], np.float32)
    block = np.empty((min(len(ids), BLOCK), len(stack.base)), np.float32)
    for start in range(0, len(ids), BLOCK):
        x = block[: min(BLOCK, len(ids) - start)]
        fill(stack, ids, values, spans, items, start, total, x)
        add_trees(trees, x, out[start : start + len(x)])
    if logistic:
        for row in range(len(out)):
            out[row] = 1 / (1 + math.exp(-out[row]))
    return out


@compiled
def _score_packed(
    data: np.ndarray,
    steps: np.ndarray,
    constants: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    folding: np.ndarray,
    shape: tuple[int, int, int],
    table: np.ndarray,
    plan: np.ndarray,
    projections: np.ndarray,
    base: np.ndarray,
    trees: np.ndarray,
    logistic: bool,
    unknown: np.ndarray,
    counts: np.ndarray,
) -> float:
    """One row from its packed cells to its score, or NaN if the row encoder gave up."""
    lexicon = Lexicon(tokens, offsets, slots)
    done, ids, values, spans, items = packed.encode_rows(
        data, steps, constants, lexicon, folding, shape, np.int64(0)
    )
    if not done:
        return np.nan
    tally.count(ids, spans, items, unknown, counts)
    return _scores(
        Stack(table, plan, projections, base), trees, logistic, ids, values, spans, items
    )[0]


def embed(stack: Stack, encoded: Encoded) -> np.ndarray:
    out = np.empty((len(encoded.ids), len(stack.base)), np.float32)
    fill(
        stack,
        *map(np.ascontiguousarray, encoded),
        0,
        np.empty(stack.table.shape[1], np.float32),
        out,
    )
    return out


class ForestScorer(Scorer):
    """It knows an image by its name, and gives a new one the mean vector of those it knows."""

    engine = "forest"

    def __init__(
        self, folder: Path, schema: Schema, facts: Mapping[str, Any], stack: Stack, trees: Trees
    ) -> None:
        super().__init__(folder, schema, facts)
        self.stack, self.trees = stack, trees
        self._program = program = self.encoder.program
        if program:
            self._arguments = (
                *(
                    program.steps,
                    program.constants,
                    *schema.lexicon,
                    schema.folding,
                    self.encoder.shape,
                ),
                *(*stack, trees.tables, trees.logistic, self.unknown, self.tally),
            )
            # Calling the compiled function itself skips Numba's look at each argument's type.
            types = tuple(map(numba.typeof, (packed_bytes([]), *self._arguments)))
            self._score_packed = _score_packed.compile(types)

    @classmethod
    def open(cls, folder: Path, facts: Mapping[str, Any]) -> "ForestScorer":
        schema, table = Schema.load(folder / "schema"), mapped(folder / "table.npy")
        with np.load(folder / "trees.npz") as arrays:
            trees = Trees.from_arrays(dict(arrays))
        projections, base = (frozen(np.load(folder / f"{n}.npy")) for n in ("projections", "base"))
        if not (
            table.dtype == projections.dtype == base.dtype == np.float32
            and table.ndim == projections.ndim == 2
            and len(table) == schema.rows
            and 0 <= facts["weight_columns"] <= table.shape[1]
            and (stack := Stack.over(schema, table, facts["weight_columns"]))
            and projections.shape[1] == len(stack.base)
            and base.shape == (len(stack.base) + len(projections),) == (trees.columns,)
        ):
            raise UserError("its tables do not fit each other")
        return cls(folder, schema, facts, stack._replace(projections=projections, base=base), trees)

    def score(self, row: Row) -> float:
        if self._program:
            cells = self.encoder.cells(row, self._program)
            try:
                score: float = self._score_packed(packed_bytes((cells,)), *self._arguments)
                if score == score:
                    return score
            except UNPACKABLE:
                pass
        return super().score(row)

    def score_encoded(self, encoded: Encoded) -> np.ndarray:
        arrays = map(np.ascontiguousarray, encoded)
        return _scores(self.stack, self.trees.tables, self.trees.logistic, *arrays)

    def _score(self, part: Part, context: Row | None) -> np.ndarray:
        return self.score_encoded(self._encode(part, context))

    def embed(self, rows: Rows) -> np.ndarray:
        return self._in_chunks(
            lambda part, _: embed(self.stack, self._encode(part, None)), rows, None
        )
