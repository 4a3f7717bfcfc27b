"""Scores for predictions, and the files that predictions travel in."""

from toolbox.evaluation.classification import ClassificationMetric
from toolbox.evaluation.metrics import CocoMetric, Metric, VOCMetric
from toolbox.evaluation.reading import read_predictions
from toolbox.evaluation.table import metrics_table
from toolbox.evaluation.text import TextMetric
from toolbox.evaluation.writing import dota_image_names, prediction_record, write_coco_results, write_dota_submission

__all__ = [
    "ClassificationMetric",
    "CocoMetric",
    "Metric",
    "TextMetric",
    "VOCMetric",
    "dota_image_names",
    "metrics_table",
    "prediction_record",
    "read_predictions",
    "write_coco_results",
    "write_dota_submission",
]
