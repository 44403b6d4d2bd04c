# Temporal's dynamic configuration.

# Priorities put a dead worker's job at the front of the queue.
matching.useNewMatcher:
  - value: true

# One partition keeps a queue in order. More would only help with thousands of jobs a second.
matching.numTaskqueueReadPartitions:
  - value: 1
matching.numTaskqueueWritePartitions:
  - value: 1
