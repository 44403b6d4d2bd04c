"""Puts 128 MB in /dev/shm, as a data loader does, and writes to /tmp and $HOME."""

from pathlib import Path

import honest

Path("/dev/shm/batch").write_bytes(bytes(128 << 20))
Path("/tmp/cache").write_text("a")
(Path.home() / "cache").write_text("a")
honest.finish()
