"""The tensors of the Open Inference Protocol, in JSON or in binary, as columns."""

import math
import struct
from typing import Annotated, Generic, TypeVar

import msgspec
import numpy as np

from clickforest.pipeline.features.base import Feature
from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.server.json_bodies import Plain

Data = TypeVar("Data")

_NUMERIC = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
# From here on these floats skip whole numbers. Scorers cannot tell: they are handed doubles.
_FIRST_INEXACT = {"FP16": 2**11, "FP32": 2**24}
_LENGTH = struct.Struct("<I")


class Tensor(msgspec.Struct, Generic[Data], forbid_unknown_fields=True):
    name: str
    shape: list[Annotated[int, msgspec.Meta(ge=0)]]
    datatype: str
    data: Data | None = None
    parameters: dict[str, Plain] | None = None

    def refusal(self, reason: str) -> UserError:
        return UserError(f"field {quoted(self.name)}: {reason}")

    def binary_size(self) -> int | None:
        size = self.parameters.get("binary_data_size") if self.parameters else None
        if size is None or (type(size) is int and size >= 0):
            return size
        raise self.refusal(f"binary_data_size must be a count of bytes, not {quoted(size)}")


def column(
    tensor: Tensor[list[object]], binary: bytes | None, feature: Feature, most_rows: int
) -> list[object]:
    """One value per row. `most_rows` bounds a shape like [N, 0], which costs its sender nothing."""
    shape = tensor.shape
    if tensor.datatype != "BYTES" and tensor.datatype not in _NUMERIC:
        known = ", ".join(["BYTES", *_NUMERIC])
        raise tensor.refusal(f"datatype {quoted(tensor.datatype)} is not one of {known}")
    if not (len(shape) == 1 or (len(shape) == 2 and (feature.holds_lists or shape[1] == 1))):
        allowed = "[rows, items]" if feature.holds_lists else "[rows, 1]"
        raise tensor.refusal(f"the shape must be [rows] or {allowed}, not {quoted(shape)}")
    values = tensor.data if binary is None else _unpack(tensor, binary, feature)
    if values is None:
        raise tensor.refusal("it has neither 'data' nor a binary_data_size")
    if len(values) != math.prod(shape) or shape[0] > most_rows:
        raise tensor.refusal(f"{len(values)} values do not fill the shape {quoted(shape)}")
    if feature.holds_ids and (inexact := _FIRST_INEXACT.get(tensor.datatype)):
        for value in values:
            if isinstance(value, int | float) and abs(value) >= inexact:
                raise tensor.refusal(f"the id {quoted(value)} is too large for {tensor.datatype}")
    if len(shape) == 1 or not feature.holds_lists:
        return values
    rows, width = shape
    return [values[row * width : (row + 1) * width] for row in range(rows)]


def _unpack(tensor: Tensor[list[object]], binary: bytes, feature: Feature) -> list[object]:
    if (dtype := _NUMERIC.get(tensor.datatype)) is not None:
        if len(binary) % dtype.itemsize:
            raise tensor.refusal(f"{len(binary)} bytes are not whole {tensor.datatype} values")
        return np.frombuffer(binary, dtype).tolist()
    # Each value follows its length, which takes four bytes.
    values: list = []
    end = 0
    last = len(binary) - 4
    length_at = _LENGTH.unpack_from
    while end <= last:
        start = end + 4
        end = start + length_at(binary, end)[0]
        values.append(binary[start:end])
    if end != len(binary):
        raise tensor.refusal("its last BYTES value is cut short")
    # Scorers are quickest with text, and name the row of whatever is not.
    try:
        return values if feature.holds_images else list(map(bytes.decode, values))
    except UnicodeDecodeError:
        return values
