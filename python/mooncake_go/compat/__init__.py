"""The names of `mooncake.store`, with Mooncake's signatures and return codes.

Under `mooncake-go run`, `import mooncake.store` gives these.
"""

from .._config import ObjectDataType, ReplicateConfig, SoftPinAction, WorkloadHints
from ._buffers import BufferHandle
from ._store import MooncakeDistributedStore

__all__ = [
    "BufferHandle",
    "MooncakeDistributedStore",
    "ObjectDataType",
    "ReplicateConfig",
    "SoftPinAction",
    "WorkloadHints",
]
