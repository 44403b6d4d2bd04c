"""Raises an error with terminal escapes in it."""

raise ValueError("\x1b[2Jno weights")
