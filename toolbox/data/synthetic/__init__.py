"""Made-up scenes with exact labels, for the demo and the tests."""

from toolbox.data.synthetic.dataset import write_scenes

__all__ = ["write_scenes"]
