"""Samplers choose the few anchors or proposals that a two-stage detector learns from."""

from toolbox.models.samplers.base import Chosen, Sampler, take
from toolbox.models.samplers.random import RandomSampler

__all__ = ["Chosen", "RandomSampler", "Sampler", "take"]
