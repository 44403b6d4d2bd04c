"""Touches four times its memory."""

hoard = b"x" * (256 << 20)
