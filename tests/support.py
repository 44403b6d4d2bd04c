"""Calls edgeref as a user does."""

import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GOLDEN = ROOT / "tests" / "golden"
EDGEREF = [sys.executable, "-m", "edgeref"]


def edgeref(*arguments, **options):
    """Run the command line. Whatever it is given, it must never show a traceback."""
    ended = subprocess.run([*EDGEREF, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback (most recent call last)" not in ended.stderr, ended.stderr
    return ended


def edgeref_json(*arguments, **options):
    ended = edgeref(*arguments, "--json", **options)
    assert ended.stdout, ended.stderr
    return json.loads(ended.stdout)


def call(*command, **options):
    """The stdout of any command, which must succeed."""
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def wait_until(condition, what="the condition", timeout_s=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.05)
    return value
