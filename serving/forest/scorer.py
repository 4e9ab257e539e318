"""The forest scorer. It imports neither TensorFlow, Beam nor LightGBM."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema, mapped
from clickforest.pipeline.label_set import label_folder
from clickforest.pipeline.layout.vocabulary import VocabularyTable
from clickforest.runtime.errors import UserError, nearest, quoted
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


class LabelForest(NamedTuple):
    stack: Stack
    trees: Trees

    @classmethod
    def open(cls, folder: Path, schema: Schema, stack: Stack) -> "LabelForest":
        """`stack` has the table, and nothing fitted yet."""
        with np.load(folder / "trees.npz") as arrays:
            trees = Trees(dict(arrays))
        projections, base = (np.load(folder / f"{n}.npy") for n in ("projections", "base"))
        if not (
            projections.dtype == base.dtype == np.float32
            and projections.shape[1:] == (len(stack.base),)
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
        return cls(stack, trees)

    def arguments(
        self, encoded: Encoded
    ) -> tuple[Stack, np.ndarray, Encoded, np.ndarray, np.ndarray, np.ndarray]:
        """For `_scores`."""
        rows = len(encoded.ids)
        scratch, block = self.stack.buffers(min(rows, BLOCK))
        return self.stack, self.trees.tables, encoded.frozen(), scratch, block, np.empty(rows)

    def scores(self, encoded: Encoded) -> np.ndarray:
        """For a label that comes after another, those where that one has happened."""
        arguments = self.arguments(encoded)
        _scores(*arguments)
        return arguments[-1]


class ForestScorer(Scorer):
    """It knows an image by its name, and gives a new one the mean vector of those it knows."""

    engine = "forest"

    def __init__(
        self,
        folder: Path,
        schema: Schema,
        manifest: VersionManifest,
        forests: Sequence[LabelForest],
    ) -> None:
        """There is a forest for each label. They share one table."""
        super().__init__(folder, schema, manifest)
        self.forests, (self.stack, self.trees) = forests, forests[0]
        self._row_encoder, self._thread = self.encoder.row_encoder(), threading.local()

    @classmethod
    def open(cls, folder: Path, manifest: VersionManifest) -> "ForestScorer":
        schema, table = Schema.load(folder / "schema"), mapped(folder / "table.npy")
        if not (
            (table.dtype, table.ndim, len(table)) == (np.float32, 2, schema.rows)
            and 0 <= manifest.weight_columns <= table.shape[1]
        ):
            raise _misfit()
        stack, numbers = (
            Stack.over(schema, table, manifest.weight_columns),
            range(len(manifest.labels)),
        )
        forests = [LabelForest.open(label_folder(folder, n), schema, stack) for n in numbers]
        return cls(folder, schema, manifest, forests)

    def __reduce__(self) -> tuple[object, ...]:
        return (
            _from_parts,
            (self.folder, self.schema, self.manifest, self.forests),
            self._settings(),
        )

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
            score = self._one_row_score(encoded)
            self._thread.one_row = encode, encoded, score
        if len(data) > ROW_BYTES or encode(data) < 0:
            return None
        if self.lookup_counts:
            self.lookup_counts.add(encoded)
        return score()

    def _one_row_score(self, encoded: Encoded) -> Callable[[], float]:
        """Of whatever row `encoded` holds when it is called."""
        labels = self.labels
        each = [
            bound(_scores, *forest.arguments(encoded)) if is_needed else float
            for forest, is_needed in zip(self.forests, labels.in_score, strict=True)
        ]
        if labels.is_plain:
            return each[0]
        return lambda: labels.score(labels.overall([score() for score in each]))

    def score_encoded(self, encoded: Encoded) -> np.ndarray:
        """The main label's scores."""
        return self.forests[0].scores(encoded)

    def scores_of(self, encoded: Encoded, every_label: bool) -> np.ndarray:
        """As `_score`."""
        labels, pairs = self.labels, zip(self.forests, self.labels.in_score, strict=True)
        if labels.is_plain and not every_label:
            return self.score_encoded(encoded)
        own = [
            forest.scores(encoded) if is_needed or every_label else np.zeros(1)
            for forest, is_needed in pairs
        ]
        overall = labels.overall(own)
        return np.column_stack(overall) if every_label else labels.score(overall)

    def _score(self, batch: RawBatch, context: Row | None, every_label: bool = False) -> np.ndarray:
        return self.scores_of(self._encode(batch, context), every_label)

    def embed(self, rows: Rows, label: str | None = None) -> np.ndarray:
        names = self.labels.names
        if label is not None and label not in names:
            raise UserError(f"no label {quoted(label)}; {nearest(label, names)}")
        stack = self.forests[0 if label is None else names.index(label)].stack
        return self._in_chunks(lambda batch, _: stack.embed(self._encode(batch)), rows)

    def warm_up(self) -> None:
        super().warm_up()
        self.embed([{}])


def _misfit() -> UserError:
    return UserError("its tables do not fit each other")


def _from_parts(
    folder: Path, schema: Schema, manifest: VersionManifest, forests: Sequence[LabelForest]
) -> ForestScorer:
    """A pickle loses what the kernels need of the arrays: being read-only, aligned and padded."""
    schema.vocabulary_table = VocabularyTable(*map(frozen, schema.vocabulary_table))
    schema.folding = frozen(schema.folding)
    restored = []
    for (table, plan, projections, base, counts, linear, hidden), trees in forests:
        counts = CountTable(*map(frozen, counts))
        stack = Stack(
            frozen(table), frozen(plan), projections, base, counts, *map(frozen, (linear, hidden))
        )
        restored.append(LabelForest(stack.fitted(projections, base), trees))
    return ForestScorer(folder, schema, manifest, restored)
