"""Prints no time."""

import honest

honest.answer()
