"""The forest scorer. It imports neither TensorFlow, Beam nor LightGBM."""

import threading
from pathlib import Path

import numpy as np

from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema, mapped
from clickforest.pipeline.layout.vocabulary import VocabularyTable
from clickforest.runtime.errors import UserError
from clickforest.runtime.jit import bound, frozen, routine
from clickforest.serving.fields import Row
from clickforest.serving.forest.kernel import BLOCK, predict
from clickforest.serving.forest.simd.vectors import WIDTH
from clickforest.serving.forest.stack import Stack, fill
from clickforest.serving.forest.trees import Trees
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.row_encoder import ROW_BYTES
from clickforest.serving.scorer import RawBatch, Scorer
from clickforest.serving.tables import Rows


@routine
def _scores(
    stack: Stack,
    trees: np.ndarray,
    rows: Encoded,
    scratch: np.ndarray,
    block: np.ndarray,
    out: np.ndarray,
) -> float:
    """Fills `out`, and gives its first."""
    for start in range(0, len(out), BLOCK):
        x = block[: len(out) - start]
        fill(stack, rows, start, scratch, x)
        predict(trees, x, out[start : start + BLOCK])
    return out[0] if len(out) else np.nan


class ForestScorer(Scorer):
    """It knows an image by its name, and gives a new one the mean vector of those it knows."""

    engine = "forest"

    def __init__(
        self, folder: Path, schema: Schema, manifest: VersionManifest, stack: Stack, trees: Trees
    ) -> None:
        super().__init__(folder, schema, manifest)
        self.stack, self.trees = stack, trees
        self._row_encoder, self._thread = self.encoder.row_encoder(), threading.local()

    @classmethod
    def open(cls, folder: Path, manifest: VersionManifest) -> "ForestScorer":
        schema, table = Schema.load(folder / "schema"), mapped(folder / "table.npy")
        with np.load(folder / "trees.npz") as arrays:
            trees = Trees(dict(arrays))
        projections, base = (np.load(folder / f"{n}.npy") for n in ("projections", "base"))
        if not (
            table.dtype == projections.dtype == base.dtype == np.float32
            and table.ndim == projections.ndim == 2
            and len(table) == schema.rows
            and 0 <= manifest.weight_columns <= table.shape[1]
            and (stack := Stack.over(schema, table, manifest.weight_columns))
            and projections.shape[1] == len(stack.base)
            and base.shape == (len(stack.base) + len(projections),)
        ):
            raise _misfit()
        stack = stack.fitted(projections.T, base)
        if trees.columns > stack.columns:
            linear = frozen(np.load(folder / "linear.npy"))
            stack = stack._replace(counts=CountTable.load(folder, schema), linear=linear)
            if linear.dtype != np.float32 or linear.shape != (stack.columns,):
                raise _misfit()
            if (folder / "hidden.npy").exists():
                stack = stack._replace(hidden=frozen(np.load(folder / "hidden.npy")))
                shape = len(schema.values) + stack.counts.columns + 2, WIDTH
                if stack.hidden.dtype != np.float32 or stack.hidden.shape != shape:
                    raise _misfit()
        if trees.columns != stack.columns:
            raise _misfit()
        return cls(folder, schema, manifest, stack, trees)

    def __reduce__(self) -> tuple[object, ...]:
        parts = self.folder, self.schema, self.manifest, self.stack, self.trees
        return _from_parts, parts, self._settings()

    def score(self, row: Row) -> float:
        data = self._row_encoder and self._row_encoder.pack_one(row)
        score = self.score_packed(data) if data else None
        return super().score(row) if score is None else score

    def score_packed(self, data: bytes) -> float | None:
        """Of one row as the row encoder packs it. None if it has an unusual value."""
        try:
            encode, encoded, score = self._thread.one_row
        except AttributeError:
            assert self._row_encoder
            encode, encoded = self._row_encoder.for_one_row()
            score = bound(_scores, *self._arguments(encoded))
            self._thread.one_row = encode, encoded, score
        if len(data) > ROW_BYTES or encode(data) < 0:
            return None
        if self.lookup_counts:
            self.lookup_counts.add(encoded)
        return score()

    def _arguments(
        self, encoded: Encoded
    ) -> tuple[Stack, np.ndarray, Encoded, np.ndarray, np.ndarray, np.ndarray]:
        rows = len(encoded.ids)
        scratch, block = self.stack.buffers(min(rows, BLOCK))
        return self.stack, self.trees.tables, encoded.frozen(), scratch, block, np.empty(rows)

    def score_encoded(self, encoded: Encoded) -> np.ndarray:
        arguments = self._arguments(encoded)
        _scores(*arguments)
        return arguments[-1]

    def _score(self, batch: RawBatch, context: Row | None) -> np.ndarray:
        return self.score_encoded(self._encode(batch, context))

    def embed(self, rows: Rows) -> np.ndarray:
        return self._in_chunks(lambda batch, _: self.stack.embed(self._encode(batch)), rows)

    def warm_up(self) -> None:
        super().warm_up()
        self.embed([{}])


def _misfit() -> UserError:
    return UserError("its tables do not fit each other")


def _from_parts(
    folder: Path, schema: Schema, manifest: VersionManifest, stack: Stack, trees: Trees
) -> ForestScorer:
    """A pickle loses what the kernels need of the arrays: being read-only, aligned and padded."""
    schema.vocabulary_table = VocabularyTable(*map(frozen, schema.vocabulary_table))
    schema.folding = frozen(schema.folding)
    table, plan, projections, base, counts, linear, hidden = stack
    counts = CountTable(*map(frozen, counts))
    stack = Stack(
        frozen(table), frozen(plan), projections, base, counts, frozen(linear), frozen(hidden)
    )
    stack = stack.fitted(projections, base)
    return ForestScorer(folder, schema, manifest, stack, trees)
