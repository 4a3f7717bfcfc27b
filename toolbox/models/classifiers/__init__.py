"""Whole classifiers, assembled from registered parts."""

from toolbox.models.classifiers.image import ImageClassifier

__all__ = ["ImageClassifier"]
