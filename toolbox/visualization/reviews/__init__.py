"""What predictions show about a model. Each task's module registers its type of truth with `review`."""

from toolbox.visualization.parts import Review
from toolbox.visualization.reviews import classification, detection, recognition
from toolbox.visualization.reviews.base import review

__all__ = ["Review", "classification", "detection", "recognition", "review"]
