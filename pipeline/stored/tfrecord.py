"""TFRecord files, written and read without TensorFlow."""

import functools
import struct
from collections.abc import Mapping
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from clickforest.runtime import jit

_MOST_FEATURES = 32
# The fields that we use of TensorFlow's example.proto and of TensorFlow Serving's
# prediction_log.proto, as (name, number, type, repeated). On the wire, a map is a list of entries.
_MESSAGES = {
    "BytesList": [("value", 1, "bytes", True)],
    "Feature": [("bytes_list", 1, "BytesList", False)],
    "Entry": [("key", 1, "string", False), ("value", 2, "Feature", False)],
    "Features": [("feature", 1, "Entry", True)],
    "Example": [("features", 1, "Features", False)],
    "ModelSpec": [("signature_name", 3, "string", False)],
    "Input": [("key", 1, "string", False), ("tensor", 2, "bytes", False)],
    "PredictRequest": [("model_spec", 1, "ModelSpec", False), ("inputs", 2, "Input", True)],
    "PredictLog": [("request", 1, "PredictRequest", False)],
    "PredictionLog": [("predict_log", 6, "PredictLog", False)],
}


@functools.cache
def message(name: str) -> Any:
    file, pool = (
        descriptor_pb2.FileDescriptorProto(name="records"),
        descriptor_pool.DescriptorPool(),
    )
    for title, fields in _MESSAGES.items():
        described = file.message_type.add(name=title)
        for key, number, kind, repeated in fields:
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            described.field.add(name=key, number=number, label=label, **typed)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _checksum(data: bytes | np.ndarray) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def pack(features: Mapping[str, bytes]) -> bytes:
    example = message("Example")()
    for key, value in features.items():
        example.features.feature.add(key=key).value.bytes_list.value.append(value)
    return frame(example.SerializeToString())


def locate(data: np.ndarray, start: int, end: int) -> dict[str, tuple[int, int]]:
    """Where in `data` each feature's bytes start and end, for a record that `pack` wrote.

    Protobuf's parser would copy them three times, while it keeps other threads waiting.
    """
    view = data.data
    if _checksum(data[start + 12 : end - 4]) != view[end - 4 : end]:
        raise ValueError("its checksum is wrong")
    bounds = np.empty((_MOST_FEATURES, 4), np.int64)
    if (count := _locate(data[: end - 4], start + 12, bounds)) < 0:
        raise ValueError("it is not a block of rows")
    return {str(view[a:b], "utf-8"): (c, d) for a, b, c, d in bounds[:count].tolist()}


@jit.inlined
def _enter(data: np.ndarray, at: int, depth: int) -> tuple[int, int]:
    """Where the content of `depth` nested fields starts and ends, if the outermost is at `at`.

    A field is a byte for its tag, its size in groups of seven bits, and its content.
    """
    for _ in range(depth):
        at += 1
        size = 0
        for shift in range(0, 56, 7):
            byte = data[at] if at < len(data) else 0
            size |= (byte & 127) << shift
            at += 1
            if byte < 128:
                break
    return at, at + size


@jit.cached(_nrt=False)  # too short to hand the interpreter's lock over for
def _locate(data: np.ndarray, start: int, bounds: np.ndarray) -> int:
    """Notes where each feature's name and bytes start and end. Gives their number, or else -1."""
    at, count = _enter(data, start, 1)[0], 0  # Features
    while at < len(data) and count < len(bounds):
        bounds[count, 0], bounds[count, 1] = _enter(data, at, 2)  # Entry, key
        bounds[count, 2], at = _enter(data, bounds[count, 1], 3)  # Feature, BytesList, value
        bounds[count, 3] = at
        count += 1
    return count if at == len(data) else -1
