"""Misses a speed bar that the caller set."""

import honest

honest.finish()
