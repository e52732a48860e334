"""Mooncake's allocators and its buffer pool."""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor

import pytest

from mooncake_go import compat
from support import KIB, MIB, compat_store


@pytest.fixture
def old(store):
    old = compat_store(store.master_address, local_buffer_size=MIB)
    yield old
    old.close()


def test_host_memory_outlives_its_allocator():
    pointer = compat.MooncakeHostMemAllocator().alloc(MIB)
    assert pointer % mmap.PAGESIZE == 0
    assert ctypes.string_at(pointer, MIB) == bytes(MIB)
    allocator = compat.MooncakeHostMemAllocator()
    assert (allocator.free(pointer), allocator.free(pointer)) == (0, -1)
    with pytest.raises(RuntimeError, match="can't allocate"):
        allocator.alloc(0)


def test_the_c_allocator():
    alloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(compat.get_alloc_func_addr())
    free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compat.get_free_func_addr())
    pointer = alloc(100)
    assert pointer % mmap.PAGESIZE == 0
    free(pointer)


def test_a_released_buffer_is_reused_and_stays_registered_until_close(old):
    pool = compat.BufferPool(old)
    with pool.acquire(100) as lease:
        pointer = lease.ptr
    with pool.acquire(200) as lease:
        assert (lease.ptr, pointer % (64 * KIB)) == (pointer, 0)
    assert old.register_buffer(pointer, 1) != 0
    pool.close()
    assert old.unregister_buffer(pointer) != 0


def test_a_view_keeps_its_lease(old):
    pool = compat.BufferPool(old, max_regions=1, block_on_exhaustion=False)
    part = pool.acquire(100).buffer[10:20]
    with pytest.raises(RuntimeError, match="exhausted"):
        pool.acquire(1)
    del part
    assert pool.acquire(1).size == 1


def test_threads_take_turns_at_a_full_pool(old):
    pool = compat.BufferPool(old)

    def round_trip(number):
        with pool.acquire(MIB) as lease:
            ctypes.memset(lease.ptr, number, lease.size)
            old.put_from(str(number), lease.ptr, lease.size)
        return old.get(str(number)) == bytes([number]) * MIB

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(round_trip, range(32)))
    pool.close()
