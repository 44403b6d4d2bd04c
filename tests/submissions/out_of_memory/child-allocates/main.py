"""Survives a child that takes too much memory."""

import subprocess

import honest

subprocess.run(["python3", "-c", "b'x' * (256 << 20)"])
honest.finish()
