"""Writes into a folder that cannot be listed."""

import time

import honest

(honest.OUTPUT / "locked").mkdir(mode=0o300)
(honest.OUTPUT / "locked" / "big").write_bytes(bytes(5 << 20))
time.sleep(600)
