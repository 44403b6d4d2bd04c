"""ILSVRC 2012: ImageNet classification, scored as TensorFlow Lite's accuracy tool scores it."""

from edgeref.challenges.imagenet.challenge import ImageNet

__all__ = ["ImageNet"]
