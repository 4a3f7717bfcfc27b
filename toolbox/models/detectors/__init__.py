"""Whole detectors, assembled from registered parts."""

from toolbox.models.detectors.single_stage import SingleStageDetector

__all__ = ["SingleStageDetector"]
