"""Picks fields out of a protobuf by their numbers, without its schema and without copying what is skipped."""

import mmap
from collections.abc import Iterator

MAX_FIELDS = 2_000_000
MAX_TEXT_BYTES = 1024


class Wire:
    """A message is its range of bytes in `content`. Damage, or passing a limit, raises `ValueError`."""

    def __init__(self, content: mmap.mmap | bytes) -> None:
        self.root = range(len(content))
        self._content = content
        self._fields_left = MAX_FIELDS

    def children(self, message: range, field: int) -> Iterator[range]:
        return (value for value in self._values(message, field) if isinstance(value, range))

    def child(self, message: range, field: int) -> range:
        """The first. An absent message is an empty one, as in protobuf itself."""
        return next(self.children(message, field), range(0))

    def text(self, message: range, field: int) -> str:
        span = self.child(message, field)
        if len(span) > MAX_TEXT_BYTES:
            raise ValueError("a name is too long")
        return self._content[span.start : span.stop].decode()

    def number(self, message: range, field: int) -> int:
        """An unsigned varint, or 0 where it is absent."""
        return next((value for value in self._values(message, field) if isinstance(value, int)), 0)

    def _values(self, message: range, field: int) -> Iterator[int | range]:
        position = message.start
        while position < message.stop:
            self._fields_left -= 1
            tag, position = self._varint(position)
            value: int | range = 0
            if tag & 7 == 0:
                value, position = self._varint(position)
            elif tag & 7 == 2:
                size, start = self._varint(position)
                value, position = range(start, start + size), start + size
            else:
                position += {1: 8, 5: 4}.get(tag & 7, message.stop)
            if position > message.stop or self._fields_left < 0:
                raise ValueError("a field overruns its message, or there are too many")
            if tag >> 3 == field:
                yield value

    def _varint(self, position: int) -> tuple[int, int]:
        value = 0
        for count, byte in enumerate(self._content[position : position + 10]):
            value |= (byte & 127) << 7 * count
            if byte < 128:
                return value, position + count + 1
        raise ValueError("a number has no end")
