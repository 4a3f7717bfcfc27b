"""RoI extractors give each proposal a feature vector of a fixed length."""

from toolbox.models.roi_extractors.single_level import SingleRoIExtractor

__all__ = ["SingleRoIExtractor"]
