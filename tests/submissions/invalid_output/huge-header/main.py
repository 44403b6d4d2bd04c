"""Writes a tiny PNG that declares 10 billion pixels."""

import struct

import honest

honest.finish()
with (honest.OUTPUT / "1.png").open("r+b") as file:
    file.seek(16)
    file.write(struct.pack(">II", 100_000, 100_000))
