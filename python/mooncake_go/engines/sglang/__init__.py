"""A HiCache storage backend for SGLang, and a hook that tells it about requests."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._backend import MooncakeGoStorage

__all__ = ["MooncakeGoStorage"]


def __getattr__(name: str) -> object:
    # Every SGLang imports this package for its plug-in, even one that the backend doesn't fit.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._backend import MooncakeGoStorage

    return MooncakeGoStorage
