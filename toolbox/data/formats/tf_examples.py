"""TFRecord files of `tf.train.Example`, without TensorFlow."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from functools import cache
from io import BufferedIOBase
from itertools import count
from pathlib import Path
from typing import Any

import google_crc32c

from toolbox.data.limits import MAX_IMAGE_LABEL_BYTES, check_bytes
from toolbox.errors import InputError, one_line

# A map is written as a list of pairs. TensorFlow's three kinds of list each hold their values in field 1.
_SCHEMA = {
    "Example": [("features", "Features", False)],
    "Features": [("entries", "Entry", True)],
    "Entry": [("key", "bytes", False), ("feature", "Feature", False)],
    "Feature": [("texts", "Texts", False), ("floats", "Floats", False), ("integers", "Integers", False)],
    "Texts": [("values", "bytes", True)],
    "Floats": [("values", "float", True)],
    "Integers": [("values", "int64", True)],
}


def read_examples(file: Path) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    """The place of each record, and its lists of bytes, floats or integers by key."""
    from google.protobuf.message import DecodeError

    for place, record in _records(file):
        try:
            entries = _example_class().FromString(record).features.entries
        except DecodeError:
            raise InputError(f"{place}: not a tf.train.Example. Export the records again.") from None
        features = ((entry.key.decode(errors="replace"), entry.feature) for entry in entries)
        yield place, {key: [*each.texts.values, *each.floats.values, *each.integers.values] for key, each in features}


def _records(file: Path) -> Iterator[tuple[str, bytes]]:
    """A record is its length, that length's checksum, its bytes and their checksum."""
    try:
        with file.open("rb") as plain:
            start = plain.peek(12)[:12]
            zipped = start.startswith(b"\x1f\x8b") and _checksum(start[:8]) != start[8:]
            stream = gzip.GzipFile(fileobj=plain) if zipped else plain
            for index in count(1):
                if not stream.peek(1):
                    return
                place = f"{file}, record {index}"
                (length,) = struct.unpack("<Q", _checked(stream, 8, place))
                check_bytes(length, MAX_IMAGE_LABEL_BYTES, place)
                yield place, _checked(stream, length, place)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{file}: {one_line(error)}.") from None


def _checked(stream: BufferedIOBase, length: int, place: str) -> bytes:
    data, checksum = stream.read(length), stream.read(4)
    if len(checksum) < 4:
        raise InputError(f"{place}: the file is cut short. Copy or export it again.")
    if checksum != _checksum(data):
        raise InputError(f"{place}: its checksum is wrong, so it is damaged or no TFRecord. Copy or export it again.")
    return data


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    schema = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message, fields in _SCHEMA.items():
        described = schema.message_type.add(name=message)
        for position, (name, kind, repeated) in enumerate(fields, 1):
            described.field.add(
                name=name,
                number=position,
                label="LABEL_REPEATED" if repeated else "LABEL_OPTIONAL",
                **(
                    {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
                ),
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
