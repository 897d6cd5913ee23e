"""phaseboard: agents that are safe to trust with money and stock.

The names load on first use, so that commands which only talk to a server start fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phaseboard._names import *  # noqa: F403
    from phaseboard.agents.llm import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Python also asks here before it imports a submodule, and those are all lower case.
        if name[0].isupper() or name in ("tool", "backed_by", "batch_tool", "__all__"):
            for home in ("phaseboard._names", "phaseboard.agents.llm"):
                if hasattr(module := import_module(home), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'phaseboard' has no attribute {name!r}")
