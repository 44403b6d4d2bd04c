"""Prints milliseconds without saying so."""

import honest

honest.answer()
print(600000)
