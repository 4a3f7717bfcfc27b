"""Translates other toolkits' models into our configs and weights. Nothing below this package knows their formats."""

from toolbox.convert.imported import Imported

__all__ = ["Imported"]
