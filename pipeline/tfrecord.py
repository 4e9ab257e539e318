"""TFRecord files of tf.train.Examples, written and read without TensorFlow."""

import struct
from collections.abc import Mapping
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# The part of tensorflow/core/example/example.proto that holds bytes. A map is a list of entries.
_PROTO = """
name: "example.proto" syntax: "proto3"
message_type { name: "BytesList" field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "Feature" field { name: "bytes_list" number: 1 type_name: "BytesList" } }
message_type { name: "Entry" field { name: "key" number: 1 type: TYPE_STRING }
               field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "feature" number: 1 type_name: "Entry" label: LABEL_REPEATED } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""  # noqa: E501
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_PROTO, descriptor_pb2.FileDescriptorProto()))
_Example: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Example"))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def pack(features: Mapping[str, bytes]) -> bytes:
    example = _Example()
    for key, value in features.items():
        example.features.feature.add(key=key).value.bytes_list.value.append(value)
    return frame(example.SerializeToString())


def unpack(record: bytes) -> dict[str, bytes]:
    payload = record[12:-4]
    if _checksum(payload) != record[-4:]:
        raise ValueError("its checksum is wrong")
    entries = _Example.FromString(payload).features.feature
    return {entry.key: entry.value.bytes_list.value[0] for entry in entries}
