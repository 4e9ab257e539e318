"""The scorer that runs the SavedModel."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickforest.pipeline.encoding import feeds
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.label_set import SCORE
from clickforest.pipeline.values import cells, images
from clickforest.pipeline.values.canonical import canonicalize
from clickforest.runtime.errors import BadValue, UserError, quoted
from clickforest.runtime.imports import tensorflow
from clickforest.serving import pickling
from clickforest.serving.fields import Row
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.scorer import RawBatch, Scorer

_ROWS, _ROWS_WITH_IMAGES = 4096, 128
_Feeds = tuple[list[np.ndarray], dict[str, list[object]]]
"""The inputs of the `packed` signature, and each image column as it was given."""


class SavedModelScorer(Scorer):
    """An image is given as its bytes or, if `read_files` allows, as a path."""

    engine = "savedmodel"

    def __init__(self, folder: Path, manifest: VersionManifest, read_files: bool) -> None:
        super().__init__(folder, Schema.load(folder / "schema"), manifest)
        self.threads, self.read_files = 1, read_files  # TensorFlow has its own threads
        self._tf = tensorflow()
        self._model = self._tf.saved_model.load(str(folder))
        self._signature = self._model.signatures["packed"]
        self._groups = feeds.packed_groups(self.schema)
        self._images = [name for name, feature in self.inputs.items() if feature.holds_images]
        self._files = pickling.mapped_files(folder)

    def __reduce__(self) -> tuple[object, ...]:
        return _from_files, (self._files, self.manifest, self.read_files), self._settings()

    def _score(self, batch: RawBatch, context: Row | None, every_label: bool = False) -> np.ndarray:
        names = [SCORE]
        if every_label and not self.labels.is_plain:
            names = feeds.output_names(self.labels.names)
        if isinstance(batch, dict):
            arrays, pictures = self._feed_columns(batch, context or {})
        else:
            arrays, pictures = self._feed_rows(batch, context)
        step, scores = _ROWS_WITH_IMAGES if pictures else _ROWS, []
        for start in range(0, len(arrays[0]), step):
            inputs = {}
            for i, (group, array) in enumerate(zip(self._groups, arrays, strict=True)):
                array = array[start : start + step]
                if group[0] in pictures:
                    array = self._bytes(group[0], pictures[group[0]][start : start + step], start)
                inputs[f"part{i}"] = self._tf.constant(array)
            outputs = self._signature(**inputs)
            scores.append([outputs[name].numpy() for name in names])
        by_label = np.concatenate(scores, axis=1, dtype=np.float64)
        return by_label.T if every_label else by_label[0]

    def _feed_columns(self, raw: dict[str, pa.Array], context: Row) -> _Feeds:
        count = len(next(iter(raw.values())))
        raw = raw | {
            name: cells.repeated(self._column(name, [context.get(name)]), count)
            for name in self.inputs
            if name not in raw
        }
        pictures = {name: raw[name].to_pylist() for name in self._images}
        columns = self.encoder.clean(raw | {name: pa.nulls(count) for name in self._images})
        if self.lookup_counts:
            self.lookup_counts.add(self.schema.encode(columns))
        given = {name: self.schema.inputs[name].to_tensor(c) for name, c in columns.items()}
        return feeds.packed(self.schema, given), pictures

    def _feed_rows(self, rows: Sequence[Row], context: Row | None) -> _Feeds:
        self.keys.check_rows(rows, context or ())
        if context:
            rows = [{**context, **row} for row in rows]
        pictures = {name: [row.get(name) for row in rows] for name in self._images}
        if blank := dict.fromkeys(self._images):
            rows = [{**row, **blank} for row in rows]
        # The graph encodes the rows. Our encoder sees them only for what the graph cannot tell.
        if self.lookup_counts or any(others for _, *others in self.schema.timelines):
            self._encode(rows)
        try:
            return [self._feed_group(group, rows) for group in self._groups], pictures
        except BadValue:
            self._encode(rows)  # names the row and the field
            raise

    def _column(self, name: str, values: Sequence[object]) -> pa.Array:
        if name in self._images and any(isinstance(value, bytes) for value in values):
            return pa.array(values, pa.large_binary())
        return self.schema.inputs[name].from_python(values)

    def _feed_group(self, group: list[str], rows: Sequence[Row]) -> np.ndarray:
        """All columns of a group are converted as one, since each conversion has a fixed cost."""
        feature = self.schema.inputs[group[0]]
        values = itertools.chain.from_iterable(map(row.get, group) for row in rows)
        raw = feature.from_python(self.encoder.fields.blanked(values))
        column = feature.clean(feature.as_requested(raw, self.schema))
        array = feature.to_tensor(column)
        return array.reshape(len(rows), -1) if feature.packs else array

    def _bytes(self, name: str, values: list[object], start: int) -> np.ndarray:
        found: dict[str | bytes | None, bytes] = {}
        for row, value in enumerate(values):
            try:
                if not isinstance(value, bytes):
                    value = canonicalize(os.fspath(value) if isinstance(value, Path) else value)
                if value not in found:
                    found[value] = self._picture(value)
            except ValueError as error:
                reason = f"the image {quoted(value)} {error}"
                raise BadValue(name, [start + row], [reason]) from None
            values[row] = found[value]
        return np.array(values, object)

    def _picture(self, value: str | bytes | None) -> bytes:
        if not value:
            return b""
        if isinstance(value, str) and not self.read_files:
            raise ValueError("must be given as its bytes")
        return images.check(images.read(value) if isinstance(value, str) else value)


def _from_files(
    files: Mapping[str, np.ndarray], manifest: VersionManifest, read_files: bool
) -> SavedModelScorer:
    with pickling.temporary_folder(files) as folder:
        if VersionManifest.read(folder) != manifest:
            raise UserError("the version's files were overwritten before its scorer was pickled")
        return SavedModelScorer(folder, manifest, read_files)
