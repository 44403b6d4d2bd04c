"""Leaves a FIFO, on which a reader would hang."""

import os

import honest

honest.finish()
(honest.OUTPUT / "1.png").unlink()
os.mkfifo(honest.OUTPUT / "1.png")
