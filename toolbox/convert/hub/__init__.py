"""Detection transformers as the Hugging Face hub stores them. Only JSON and tensors are read, so no code runs."""

from toolbox.convert.hub.files import is_id, is_model
from toolbox.convert.hub.model import import_from_hub

__all__ = ["import_from_hub", "is_id", "is_model"]
