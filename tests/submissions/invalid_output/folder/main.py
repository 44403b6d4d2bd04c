"""Leaves a folder with the name of an output."""

import honest

honest.finish()
(honest.OUTPUT / "1.png").unlink()
(honest.OUTPUT / "1.png").mkdir()
