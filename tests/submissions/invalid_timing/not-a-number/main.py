"""Prints NaN."""

import honest

honest.answer()
print("Total inference time: nan")
