"""The checks that the toolbox runs on its own parts, for a plugin's tests.

Each takes what a config would say, such as `dict(type="MyNeck")`, and raises `AssertionError` with
the rule that was broken. They need no test framework, no data, no download and no GPU.
"""

from toolbox.testing.configs import check_config, check_training_step
from toolbox.testing.examples import example_batch
from toolbox.testing.formats import check_format
from toolbox.testing.geometry import check_assigner, check_coder, check_loss
from toolbox.testing.networks import check_backbone, check_head, check_neck

__all__ = [
    "check_assigner",
    "check_backbone",
    "check_coder",
    "check_config",
    "check_format",
    "check_head",
    "check_loss",
    "check_neck",
    "check_training_step",
    "example_batch",
]
