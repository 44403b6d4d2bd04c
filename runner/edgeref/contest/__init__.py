"""A whole contest: its store, queue, judges and server. This imports nothing: a worker has no server extra."""
