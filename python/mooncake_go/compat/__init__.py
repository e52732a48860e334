"""The names of `mooncake.store`, with Mooncake's signatures and return codes.

Under `mooncake-go run`, `import mooncake.store` gives these.
"""

from .._config import ObjectDataType, ReplicateConfig, SoftPinAction, WorkloadHints
from ._memory import BufferHandle, MooncakeHostMemAllocator
from ._numa import bind_to_numa_node
from ._replicas import (
    Descriptor,
    DiskDescriptor,
    MemoryDescriptor,
    ReplicaDescriptor,
    ReplicaStatus,
)
from ._store import MooncakeDistributedStore

__all__ = [
    "BufferHandle",
    "Descriptor",
    "DiskDescriptor",
    "MemoryDescriptor",
    "MooncakeDistributedStore",
    "MooncakeHostMemAllocator",
    "ObjectDataType",
    "ReplicaDescriptor",
    "ReplicaStatus",
    "ReplicateConfig",
    "SoftPinAction",
    "WorkloadHints",
    "bind_to_numa_node",
]
