"""Darknet's .cfg, .weights and .names files."""

from toolbox.convert.darknet.model import import_darknet

__all__ = ["import_darknet"]
