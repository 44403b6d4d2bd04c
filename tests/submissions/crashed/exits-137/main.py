"""Exits by itself with a status that a limit would give."""

import sys

import honest

honest.finish()
sys.exit(137)
