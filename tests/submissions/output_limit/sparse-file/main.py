"""Leaves a long file that takes no room."""

import honest

honest.finish()
with (honest.OUTPUT / "hole").open("wb") as file:
    file.truncate(400 << 20)
