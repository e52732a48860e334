"""Mooncake's buffer pool, served by mooncake_go."""

from mooncake_go.compat import BufferPool, RegisteredBufferPool

__all__ = ["BufferPool", "RegisteredBufferPool"]
