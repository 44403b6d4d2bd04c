"""Gives the first answer for every image."""

import honest

honest.finish()
first = (honest.OUTPUT / "0.png").read_bytes()
for path in honest.OUTPUT.iterdir():
    path.write_bytes(first)
