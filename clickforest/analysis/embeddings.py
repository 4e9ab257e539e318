"""`export_embeddings`: writes a run's embedding table as a Parquet file."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from clickforest.pipeline.encoding.schema import Schema, mapped
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import imports, storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.storage import Folder
from clickforest.serving import loading, versions
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.stores import accepts_url

_GROUP_ROWS = 65_536


def _table(directory: Path) -> tuple[Schema, np.ndarray, int]:
    """With its schema and its number of linear weights. The forest's copy needs no TensorFlow."""
    if versions.latest(directory, "forest") or not (directory / "network").exists():
        folder = loading.find(directory, "forest")
        manifest = VersionManifest.read(folder)
        if manifest.engine != "forest":
            raise UserError(f"{folder} is not a forest; give the run's folder")
        return Schema.load(folder / "schema"), mapped(folder / "table.npy"), manifest.weight_columns
    imports.tensorflow()
    from clickforest.models.teacher import Teacher
    from clickforest.models.trained import Trained

    trained = Trained.load(directory / "network")
    network = trained.networks[0]
    if not network.image_encoders:
        return trained.schema, network.table.numpy(), network.weight_columns
    records = Records(directory / "records")
    if records.schema.blocks != trained.schema.blocks:
        raise UserError(f"{records.folder} holds other pictures than the network was trained on")
    return trained.schema, Teacher(trained, records).table(), network.weight_columns


def _keys(schema: Schema, name: str) -> tuple[str, pa.Array]:
    if name in schema.vocabulary_sizes:
        return "token", schema.tokens(name)
    numbers = pa.array(np.arange(schema.blocks[name].size - RESERVED))
    if schema.blocks[name].hashed:
        return "hash", numbers
    names = schema.fields[name].feature.bucket_names(name)
    return "bucket", pa.array(names) if names else numbers


@accepts_url("forest", "network", "records")
def export_embeddings(directory: Folder, out: Folder) -> int:
    """Writes a row for each row of the embedding table, and gives their number.

    The columns are `field`, `token`, `kind`, and whichever of `embedding` and `weights` (linear
    ones) the model has. They are the newest forest's or, without one, the network's.
    """
    out = storage.url_of(out) or out
    if not os.fspath(out).endswith(".parquet"):
        raise UserError(f"{out} must end in .parquet")
    schema, table, weights = _table(Path(directory))
    spans = {"embedding": range(weights, table.shape[1]), "weights": range(weights)}
    spans = {name: span for name, span in spans.items() if span}
    columns = pa.schema(
        [(name, pa.string()) for name in ("field", "token", "kind")]
        + [(name, pa.list_(pa.float32(), len(span))) for name, span in spans.items()]
    )
    with storage.create(os.fspath(out)) as file, parquet.ParquetWriter(file, columns) as writer:
        for name, (first, size, _) in schema.blocks.items():
            kind, tokens = _keys(schema, name)
            tokens = pa.chunked_array([pa.nulls(RESERVED, tokens.type), tokens])
            for start in range(0, size, _GROUP_ROWS):
                rows = table[first + start : first + min(start + _GROUP_ROWS, size)]
                kinds = (["missing", "unknown"][start:] + [kind] * len(rows))[: len(rows)]
                vectors = [
                    pa.FixedSizeListArray.from_arrays(rows[:, span].ravel(), len(span))
                    for span in spans.values()
                ]
                keys = [[name] * len(rows), tokens.slice(start, len(rows)).cast(pa.string()), kinds]
                writer.write_table(pa.table([*keys, *vectors], schema=columns))
    return schema.rows
