"""Python-file configs: reading, overriding and writing them. A config is a dict of plain data."""

from toolbox.config.files import import_custom_modules, load_config, shipped_configs
from toolbox.config.overrides import apply_overrides, parse_overrides
from toolbox.config.text import config_text, differences

__all__ = [
    "apply_overrides",
    "config_text",
    "differences",
    "import_custom_modules",
    "load_config",
    "parse_overrides",
    "shipped_configs",
]
