"""A distributed KV-cache store for LLM inference.

Importing this package starts nothing. The engine loads when the first Store or Master is made,
so a process may fork freely until then.
"""

import importlib
from typing import TYPE_CHECKING

from ._config import ObjectDataType, ReplicateConfig, SoftPinAction, WorkloadHints
from ._errors import (
    AccessDeniedError,
    ClosedError,
    DeadlineError,
    DiskError,
    ForkedError,
    InternalError,
    LeasedError,
    NoSpaceError,
    QuotaError,
    StoreError,
    TransferError,
    UnreachableError,
    UnsupportedError,
)
from ._master import Master
from ._stats import CacheStats, ObjectStat, Replica, SessionStats
from ._store import Store

if TYPE_CHECKING:
    from .compat import MooncakeDistributedStore

__version__ = "0.1.0"

__all__ = [
    "AccessDeniedError",
    "CacheStats",
    "ClosedError",
    "DeadlineError",
    "DiskError",
    "ForkedError",
    "InternalError",
    "LeasedError",
    "Master",
    "MooncakeDistributedStore",
    "NoSpaceError",
    "ObjectDataType",
    "ObjectStat",
    "QuotaError",
    "Replica",
    "ReplicateConfig",
    "SessionStats",
    "SoftPinAction",
    "Store",
    "StoreError",
    "TransferError",
    "UnreachableError",
    "UnsupportedError",
    "WorkloadHints",
]


def __getattr__(name: str) -> object:
    """Imports Mooncake's API on first use, since the daemons and most programs never need it."""
    if name not in ("compat", "MooncakeDistributedStore"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    compat = importlib.import_module(".compat", __name__)
    return compat if name == "compat" else compat.MooncakeDistributedStore
