"""The documents that cross a boundary: manifests, jobs, executions and results. schemas/ comes from these."""
