"""Models that read the text in an image."""

from toolbox.models.recognisers.crnn import CRNN

__all__ = ["CRNN"]
