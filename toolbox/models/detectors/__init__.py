"""Whole detectors, assembled from registered parts."""

from toolbox.models.detectors.base import Detector
from toolbox.models.detectors.refined import RefinedDetector
from toolbox.models.detectors.selection import Selection
from toolbox.models.detectors.single_stage import SingleStageDetector
from toolbox.models.detectors.two_stage import TwoStageDetector

__all__ = ["Detector", "RefinedDetector", "Selection", "SingleStageDetector", "TwoStageDetector"]
