"""Leaves its outputs with mode 000."""

import honest

honest.finish()
(honest.OUTPUT / "notes").mkdir()
(honest.OUTPUT / "notes" / "a.txt").touch()
for path in [*honest.OUTPUT.iterdir(), honest.OUTPUT]:
    path.chmod(0)
