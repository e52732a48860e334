"""Stands in front of Mooncake's package on the PYTHONPATH that `mooncake-go run` sets.

The modules in this directory are ours. Any other comes from Mooncake's wheel, if it is installed.
"""

import importlib.util
import pkgutil
import sys
from pathlib import Path

__path__ = [*pkgutil.extend_path(__path__, __name__), str(Path(__file__).with_name("_absent"))]


def __getattr__(name: str) -> object:
    """Serves what Mooncake's package imports into itself."""
    if name in ("store", "buffer_pool"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in ("BufferPool", "RegisteredBufferPool"):
        return getattr(importlib.import_module(f"{__name__}.buffer_pool"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _import_our_package() -> None:
    """Imports the mooncake_go around this file, and nothing else from its environment."""
    source = Path(__file__).parents[3] / "__init__.py"
    spec = importlib.util.spec_from_file_location("mooncake_go", source)
    if spec is None or spec.loader is None:
        raise ImportError(f"can't load {source}")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


# The command may run a Python other than the one that mooncake_go is installed in.
if importlib.util.find_spec("mooncake_go") is None:
    _import_our_package()
