"""A distributed KV-cache store for LLM inference.

Importing this package starts nothing. The engine loads when the first Store or Master is made,
so a process may fork freely until then.
"""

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
