"""Images with one class each: from class folders, or cut out of a detection dataset."""

from toolbox.data.classification.dataset import ClassificationDataset
from toolbox.data.classification.folders import class_folder_splits
from toolbox.data.classification.labels import ClassLabels

__all__ = ["ClassLabels", "ClassificationDataset", "class_folder_splits"]
