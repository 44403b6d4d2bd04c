"""Leaves one image out."""

import honest

honest.finish()
(honest.OUTPUT / "1.png").unlink()
