"""Keeps the contract."""

import honest

honest.finish()
