"""Tries to stop, kill and read the first process of its container."""

import os
import signal

import honest

assert os.getppid() == 1
for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
    os.kill(1, number)
assert not os.access("/proc/1/mem", os.R_OK)
honest.finish()
