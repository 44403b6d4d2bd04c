"""Prints NUL, invalid UTF-8 and terminal escapes."""

import os

import honest

for stream in (1, 2):
    os.write(stream, b"\x00\xff\xfe\x1b]0;title\x07\n")
honest.finish()
