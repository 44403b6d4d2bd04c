"""Executors turn a job into an execution. They never see the truth."""
