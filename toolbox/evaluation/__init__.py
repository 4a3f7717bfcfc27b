"""Scores for predictions, and the files that predictions travel in."""

from toolbox.evaluation.metrics import CocoMetric, Metric, VOCMetric
from toolbox.evaluation.table import metrics_table

__all__ = ["CocoMetric", "Metric", "VOCMetric", "metrics_table"]
