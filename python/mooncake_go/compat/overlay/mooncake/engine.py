"""Mooncake's transfer engine if its wheel is installed, and otherwise enough to start a store."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from mooncake_go.compat._transfer_engine import TransferEngine, recording

__all__ = ["TransferEngine"]


def _yield_to_mooncake() -> None:
    """Puts Mooncake's module, if there is one, in this one's place."""
    # Skips every overlay, since `run` may be nested.
    places = [path for path in sys.modules["mooncake"].__path__ if not _is_overlay(Path(path))]
    spec = PathFinder.find_spec(__name__, places)
    if spec is None or spec.loader is None:
        return
    sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if theirs := vars(module).get("TransferEngine"):
        vars(module)["TransferEngine"] = recording(theirs)


def _is_overlay(path: Path) -> bool:
    return path.parts[-4:] == Path(__file__).parent.parts[-4:]


_yield_to_mooncake()
