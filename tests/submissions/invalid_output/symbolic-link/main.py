"""Links an output to another."""

import honest

honest.finish()
(honest.OUTPUT / "1.png").unlink()
(honest.OUTPUT / "1.png").symlink_to("0.png")
