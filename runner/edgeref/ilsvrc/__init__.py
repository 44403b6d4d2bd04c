"""`edgeref ilsvrc`: TensorFlow Lite's ImageNet accuracy tool, and its generator of ground-truth labels."""
