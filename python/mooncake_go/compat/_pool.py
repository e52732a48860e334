"""Registered memory, lent out for a while and then reused."""

from __future__ import annotations

import ctypes
import mmap
import operator
import threading
import weakref
from typing import NamedTuple

from ._memory import address_of, map_memory
from ._store import MooncakeDistributedStore


class _Region(NamedTuple):
    memory: mmap.mmap
    address: int
    size: int


class BufferPool:
    """Lends buffers to use with a store's pointer calls. Its failures are RuntimeErrors.

    Leases may add up to twice the store's `local_buffer_size`, or with `max_bytes`, to the larger
    of that and the local buffer. A buffer is aligned to `alignment` or, if that is less, to its
    size class: the next power of two from `min_size_class` up. Since pages cost nothing until
    they are touched, `max_size_class` and prewarming have no effect.
    """

    def __init__(
        self,
        store: MooncakeDistributedStore,
        max_bytes: int = 0,
        min_size_class: int = 64 << 10,
        max_size_class: int | None = None,
        alignment: int = 8 << 20,
        block_on_exhaustion: bool = True,
        default_timeout: float | None = None,
        max_regions: int | None = None,
        prewarm_size: int | None = None,
        prewarm_count: int = 0,
    ) -> None:
        if min_size_class <= 0 or alignment <= 0:
            raise RuntimeError("min_size_class and alignment must be positive")
        if alignment < 8 or alignment.bit_count() != 1:
            raise RuntimeError(f"alignment must be a power of two and at least 8, not {alignment}")
        if not isinstance(store, MooncakeDistributedStore) or store._handle is None:
            raise RuntimeError("MooncakeDistributedStore is not initialized")
        if not (local_bytes := store._local_buffer_size):
            raise RuntimeError("BufferPool requires a store configured with a local buffer")
        self._store = store
        self._capacity = max(max_bytes, local_bytes) if max_bytes else 2 * local_bytes
        self._min_size_class, self._alignment = min_size_class, alignment
        self._block, self._timeout, self._max_leases = (
            block_on_exhaustion,
            default_timeout,
            max_regions,
        )
        self._changed = threading.Condition()  # Reentrant: a collected lease may return any time.
        self._leases = self._leased_bytes = 0
        self._idle: list[_Region] = []  # the latest last
        self._closed = False
        self._release_idle = weakref.finalize(self, _drop_idle, store, self._idle, 0)

    def acquire(
        self, size: int, block: bool | None = None, timeout: float | None = None
    ) -> BufferLease:
        """Lends `size` bytes. It may wait for other leases to end, by default without limit."""
        if operator.index(size) < 0:
            raise TypeError(f"size is negative: {size}")
        if size > self._capacity:
            raise RuntimeError("requested buffer size exceeds pool capacity")

        def decided() -> bool:
            too_many = self._max_leases is not None and self._leases >= self._max_leases
            return self._closed or not (too_many or self._leased_bytes + size > self._capacity)

        with self._changed:
            if not decided() and not (self._block if block is None else block):
                raise RuntimeError("buffer pool is exhausted")
            if not self._changed.wait_for(decided, self._timeout if timeout is None else timeout):
                raise RuntimeError("timed out waiting for buffer")
            if self._closed:
                raise RuntimeError("buffer pool is closed")
            region = self._region_for(size)
            self._leases += 1
            self._leased_bytes += size
        return BufferLease(self, region, size)

    buffer = acquire

    def prewarm(self, size: int, count: int) -> None:
        """Does nothing, as in Mooncake."""

    def close(self) -> None:
        with self._changed:
            if self._leases:
                raise RuntimeError("cannot close buffer pool with active leases")
            self._closed = True
            self._release_idle()
            self._changed.notify_all()

    def _region_for(self, size: int) -> _Region:
        size_class = 1 << (max(size, self._min_size_class) - 1).bit_length()
        for region in reversed(self._idle):
            if region.size == size_class:
                self._idle.remove(region)
                return region
        _drop_idle(self._store, self._idle, self._capacity - self._leased_bytes - size)
        alignment = min(self._alignment, size_class)
        memory = map_memory(size_class + alignment - 1)
        start = address_of(memory)
        region = _Region(memory, start + -start % alignment, size_class)
        if self._store.register_buffer(region.address, region.size):
            raise RuntimeError("can't register a buffer: the store is closed")
        return region

    def _take_back(self, region: _Region, size: int) -> None:
        with self._changed:
            self._leases -= 1
            self._leased_bytes -= size
            self._idle.append(region)
            self._changed.notify_all()


def _drop_idle(store: MooncakeDistributedStore, idle: list[_Region], keep_bytes: int) -> None:
    excess = sum(region.size for region in idle) - keep_bytes
    while idle and excess > 0:
        region = idle.pop(0)
        store.unregister_buffer(region.address)
        excess -= region.size


class BufferLease:
    """A buffer that is the caller's until `release`, the end of a `with` block, or collection."""

    def __init__(self, pool: BufferPool, region: _Region, size: int) -> None:
        self._region, self._size = region, size
        self._views: weakref.WeakSet[BufferLeaseView] = weakref.WeakSet()
        self._give_back = weakref.finalize(self, pool._take_back, region, size)

    @property
    def ptr(self) -> int:
        if not self._give_back.alive:
            raise RuntimeError("buffer lease is closed")
        return self._region.address

    @property
    def size(self) -> int:
        return self._size

    @property
    def buffer(self) -> memoryview:
        """The bytes. The lease can't be released while this view, or one made from it, lives."""
        if not self._give_back.alive:
            raise BufferError("buffer lease is closed")
        exporter = (ctypes.c_ubyte * self._size).from_address(self._region.address)
        exporter.view = view = BufferLeaseView(self)  # type: ignore[attr-defined]
        self._views.add(view)
        return memoryview(exporter).cast("B") if self._size else memoryview(bytearray())

    def release(self) -> None:
        if self._views:
            raise RuntimeError("cannot release buffer while exported views exist")
        self._give_back()

    def __enter__(self) -> BufferLease:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class BufferLeaseView:
    """Lives as long as one exported view of a lease does, and keeps the lease alive."""

    def __init__(self, lease: BufferLease) -> None:
        self._lease = lease

    @property
    def buffer(self) -> memoryview:
        return self._lease.buffer
