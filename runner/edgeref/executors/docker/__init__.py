"""The sandbox for code that we do not trust.

A container is created with every limit and checked against what the engine kept. Its first process is our
supervisor (see ../supervisor.py), which holds the submission back until the host is watching the inputs and
the outputs. Logs come over the attach socket, so the engine stores none. A contestant's own image cannot be
trusted to run the supervisor: there the submission is started directly, and a watchdog on the host stands in.
"""

from edgeref.executors.docker.running import run_in_container

__all__ = ["run_in_container"]
