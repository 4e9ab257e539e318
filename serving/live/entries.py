"""A journal's entries. They hold rows as they were given, so that any version can read them."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from clickforest.pipeline.values.arrays import as_stream, raw_columns
from clickforest.pipeline.values.canonical import canonicalize
from clickforest.runtime.errors import UserError
from clickforest.serving.fields import Row


class Entry(msgspec.Struct, array_like=True):
    arrived: float
    """Seconds since 1970."""
    rows: list[dict[str, Any]] | bytes
    """Dicts, or columns as an Arrow stream."""
    table: str = ""
    replaced: list[int] = []
    """For a table's rows: the CRC of each one's row in the version's own table, or 0."""

    def columns(self) -> dict[str, pa.Array]:
        return raw_columns(pa.ipc.open_stream(self.rows).read_all())


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return list(value)
    if isinstance(value, np.integer | np.float64 | np.bool_):
        return value.item()
    return dict(value) if isinstance(value, Mapping) else canonicalize(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode
decode = msgspec.msgpack.Decoder(Entry).decode


def encode(entry: Entry) -> bytes:
    try:
        return _encode(entry)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise UserError(f"the rows hold a value that cannot be stored: {error}") from None


def stored_rows(batch: Sequence[Row] | dict[str, pa.Array]) -> Any:
    """For `Entry.rows`."""
    return as_stream(pa.table(batch)) if isinstance(batch, dict) else batch
