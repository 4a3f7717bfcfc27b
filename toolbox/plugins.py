"""The installed plugins: packages with an entry point in the group `toolbox.plugins`. Nothing here imports one."""

import functools
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from itertools import takewhile

GROUP = "toolbox.plugins"
CORE = "det-toolbox"
"""Our own distribution."""


@dataclass(eq=False)
class Plugin:
    entry: EntryPoint
    package: str  # the distribution, as pip knows it
    version: str
    tried: bool = False  # whether its import has begun
    failure: str = ""  # why that failed

    @property
    def module(self) -> str:
        return self.entry.value.partition(":")[0].strip()

    @property
    def top_level(self) -> str:
        """The name before `::` in `_base_`."""
        return self.module.partition(".")[0]


@functools.cache
def installed_plugins() -> list[Plugin]:
    """In an order that does not depend on the file system."""
    plugins = []
    for entry in entry_points(group=GROUP):
        metadata = entry.dist.metadata.json if entry.dist else {}
        plugins.append(Plugin(entry, str(metadata.get("name", entry.name)), str(metadata.get("version", ""))))
    return sorted(plugins, key=lambda plugin: (plugin.package, plugin.entry.name))


def plugin_of(module: str) -> Plugin | None:
    """The plugin that `module` is part of. Of several in one package, that whose own module is nearest."""

    def nearness(plugin: Plugin) -> tuple[int, int]:
        pairs = zip(plugin.module.split("."), module.split("."), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), -len(plugin.module)

    related = [plugin for plugin in installed_plugins() if plugin.top_level == module.partition(".")[0]]
    return max(related, key=nearness, default=None)
