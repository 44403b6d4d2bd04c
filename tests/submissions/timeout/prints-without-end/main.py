"""Floods both logs."""

import os

while True:
    os.write(1, b"x" * 65535 + b"\n")
    os.write(2, b"y" * 65536)
