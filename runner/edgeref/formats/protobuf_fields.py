"""Writes Protocol Buffers fields. Two tiny messages do not need the library and its generated code."""

import struct

_VARINT, _LENGTH_DELIMITED, _FIXED_32 = 0, 2, 5


def field(number: int, value: int | float | str | bytes) -> bytes:
    """One field of a message. An int is not negative, a float has 32 bits, and bytes may be a message."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | _FIXED_32) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
