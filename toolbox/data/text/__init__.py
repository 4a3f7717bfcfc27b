"""Images of text for a recogniser: lists, file names, LMDB and an endless generator."""

from toolbox.data.text.dataset import TextDataset
from toolbox.data.text.labels import TextLabels
from toolbox.data.text.sources import text_splits

__all__ = ["TextDataset", "TextLabels", "text_splits"]
