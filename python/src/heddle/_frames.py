"""The worker protocol's framing: docs/reference/workers.md."""

import struct
from typing import BinaryIO

from heddle._errors import Error

MAX_BODY = 4 << 20
_LENGTH = struct.Struct(">I")


def join(*fields: bytes) -> bytes:
    """Puts its length before each field. A frame is `join(join(*fields))`."""
    return b"".join([part for field in fields for part in (_LENGTH.pack(len(field)), field)])


def split(body: bytes) -> list[bytes]:
    fields, at = [], 0
    while at < len(body):
        start = at + _LENGTH.size
        at = start + int.from_bytes(body[at:start], "big")
        if at > len(body):
            raise Error("a field runs past the end of its frame")
        fields.append(body[start:at])
    return fields


def read(pipe: BinaryIO) -> tuple[bytes, list[tuple[bytes, bytes]]] | None:
    """The next frame's kind and its names and values, or None if the pipe has been closed."""
    head = pipe.read(_LENGTH.size)
    if not head:
        return None
    length = int.from_bytes(head, "big")
    if length > MAX_BODY:
        raise Error(f"a frame of {length} bytes is larger than 4 MiB")
    body = pipe.read(length)
    if len(head) < _LENGTH.size or len(body) < length:
        raise Error("a frame is cut short")
    fields = split(body)
    if len(fields) % 2 == 0:
        raise Error("a frame lacks its kind, or a value")
    return fields[0], list(zip(fields[1::2], fields[2::2], strict=True))


def write(pipe: BinaryIO, *fields: bytes) -> None:
    pipe.write(join(join(*fields)))
    pipe.flush()
