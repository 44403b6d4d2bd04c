"""Asks for more than /tmp holds."""

import os

os.posix_fallocate(os.open("/tmp/big", os.O_CREAT | os.O_WRONLY), 0, 600 << 20)
