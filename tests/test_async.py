"""Calls that are submitted: AsyncStore, Mooncake's async class and the queue beneath both."""

import asyncio
import inspect
import os
import random
import select
import signal
from pathlib import Path

import numpy as np
import pytest

import mooncake_go as mg
from mooncake_go import raw
from mooncake_go.compat.async_store import MooncakeDistributedStoreAsync
from support import LOOPBACK, MIB, eventually, freeze, hinted, python, run


def threads():
    return len(list(Path("/proc/self/task").iterdir()))


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_it_has_the_calls_and_arguments_of_store():
    for name, method in inspect.getmembers(mg.Store, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            twin = getattr(mg.AsyncStore, name)
            signature = str(inspect.signature(twin)).replace("AsyncIterator", "Iterator")
            assert signature == str(inspect.signature(method))
            is_async = inspect.iscoroutinefunction(twin) or inspect.isasyncgenfunction(twin)
            assert is_async == (name != "__init__")


def test_every_call_gives_what_stores_does(shared_cluster, transport):
    value = random.Random(1).randbytes(3 * MIB)

    async def main():
        async with mg.AsyncStore(shared_cluster.address, tenant=transport) as store:
            assert store.master_address == shared_cluster.address
            assert await store.put("k", value, hinted("chat", token_counts=[10]))
            assert await store.batch_put(["k", "j"], [b"other", [b"a", b"b"]]) == [False, True]
            await store.upsert("j", b"new")
            assert await store.get("k") == value
            assert await store.get("k", ranges=[(5, 3), (0, 1)]) == value[5:8] + value[:1]
            assert await store.get("k", ranges=[]) == b""
            assert await store.batch_get(["j", "absent"]) == [b"new", None]
            buffer = bytearray(len(value))
            await store.register_buffer(buffer)
            assert await store.get_into("k", buffer) == len(value)
            await store.unregister_buffer(buffer)
            assert buffer == value
            assert await store.batch_get_into(["absent"], [buffer]) == [None]
            assert await store.batch_exists(["k", "absent"], lease=False) == [True, False]
            assert await store.match_prefix(["k", "j", "absent", "k"]) == 2
            assert (await store.stat("k")).tokens == 10
            assert await store.stat("absent") is None
            await store.report_request(10, store_hit_tokens=5)
            assert (await store.cache_stats()).requests >= 1
            assert (await store.session_stats("chat")).objects == 1
            assert await store.release_session("chat") == 1
            assert "mooncake_client" in await store.metrics()
            with pytest.raises(mg.LeasedError):
                await store.remove("k")
            with pytest.raises(ValueError, match="too small"):
                await store.get_into("k", bytearray(1))
            with pytest.raises(TypeError):
                await store.put("k", "text")
            assert await store.remove("k", force=True)
            assert await store.remove_all() == 1
        with pytest.raises(mg.ClosedError):
            await store.get("k")

    asyncio.run(main())


def test_one_store_serves_several_loops_and_leaves_no_descriptor(shared_cluster):
    asyncio.run(mg.AsyncStore(shared_cluster.address).close())  # which starts the runtime
    before = descriptors()
    store = mg.AsyncStore(shared_cluster.address)
    assert [asyncio.run(store.exists("absent")) for _ in range(2)] == [False, False]
    asyncio.run(store.close())
    assert eventually(lambda: descriptors() <= before)


def test_the_loop_runs_while_the_store_opens(cluster):
    master = cluster.start_master()
    freeze(master)

    async def main():
        store = mg.AsyncStore(cluster.address)
        lookup = asyncio.create_task(store.exists("k"))
        await asyncio.sleep(0.1)
        assert not lookup.done()
        master.send_signal(signal.SIGCONT)
        assert not await lookup
        await store.close()
        with pytest.raises(mg.UnreachableError):
            async with mg.AsyncStore(f"{LOOPBACK}:1"):
                pass

    asyncio.run(main())


@pytest.fixture
def stalled(cluster, monkeypatch):
    """Returns a value, stored as "k", and what freezes the node that serves it over TCP."""
    monkeypatch.setenv("MC_FORCE_TCP", "1")
    cluster.start_master()
    node = cluster.start_node()
    value = random.Random(2).randbytes(MIB)
    cluster.store().put("k", value)
    return value, node


def test_calls_overlap_with_no_thread_for_each(cluster, stalled):
    value, node = stalled

    async def main():
        async with mg.AsyncStore(cluster.address) as store:
            before = threads()
            freeze(node)
            reads = [asyncio.create_task(store.get("k", [(i, 8)])) for i in range(100)]
            await asyncio.sleep(0.5)
            assert await store.exists("k")  # which needs no node
            assert not any(read.done() for read in reads)
            assert threads() - before < 30 + os.cpu_count()
            node.send_signal(signal.SIGCONT)
            assert await asyncio.gather(*reads) == [value[i : i + 8] for i in range(100)]
            many = await asyncio.gather(*(store.get("k", [(i, 8)]) for i in range(2000)))
            assert many == [value[i : i + 8] for i in range(2000)]

    asyncio.run(main())


@pytest.mark.parametrize("api", ["ours", "Mooncake's"])
def test_a_cancelled_read_never_touches_its_buffer_again(cluster, stalled, api):
    value, node = stalled
    buffer = bytearray(len(value))

    async def main():
        if api == "ours":
            store = mg.AsyncStore(cluster.address)
            close, read = store.close, lambda: store.get_into("k", buffer)
        else:
            store = MooncakeDistributedStoreAsync()
            await store.async_setup(LOOPBACK, "P2PHANDSHAKE", 0, 0, "tcp", "", cluster.address)
            close = store.async_close

            def read():
                return store.async_get_into("k", *raw.address_of(buffer))

        assert await read() == len(value)
        freeze(node)
        task = asyncio.create_task(read())
        await asyncio.sleep(0.2)
        for _ in range(2):  # a second cancellation must not cut the wait short
            task.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        buffer[:] = bytes(len(value) + 1)  # which fails while anything still borrows it
        node.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.3)
        assert not any(buffer)
        assert await read() == len(value)
        await close()

    asyncio.run(main())


def test_closing_ends_the_calls_in_flight(cluster, stalled):
    async def main():
        async with mg.AsyncStore(cluster.address) as store:
            freeze(stalled[1])
            reads = asyncio.gather(*(store.get("k") for _ in range(200)), return_exceptions=True)
            await asyncio.sleep(0.1)
        assert {type(result) for result in await reads} == {mg.ClosedError}

    asyncio.run(main())


def test_a_process_exits_quietly_with_calls_in_flight(cluster, stalled):
    freeze(stalled[1])
    script = """
        queue = mg.raw.Queue(mg.Store(sys.argv[1]).raw)
        calls = [queue.submit(mg.raw.Client.get, ["k"]) for _ in range(200)]
        queue.poll(timeout=1)
    """
    assert "Traceback" not in run(python(script, cluster.address)).stderr


def test_a_queue_is_polled_through_its_descriptor(store):
    pages = np.arange(4 * 4096, dtype=np.int32).reshape(4, -1)
    target = np.zeros_like(pages)
    order = np.array([2, 0, 3, 1])
    sizes = np.full(4, pages[0].nbytes)

    def ended(call):
        while not call.done():
            assert select.select([queue], [], [], 30)[0]
            queue.poll()
        assert not select.select([queue], [], [], 0)[0]
        return call.result()

    with raw.Queue(store.raw) as queue:
        put = queue.submit(raw.Client.put_from, ["k"], [pages.ctypes.data + order * sizes], [sizes])
        assert not put.cancel()
        assert ended(put) == (raw.OK, [raw.OK], "")
        pointers = [target.ctypes.data, target.ctypes.data, 0]
        keys, room = ["k", "absent", "k"], [pages.nbytes] * 3
        got = ended(queue.submit(raw.Client.get_to, keys, pointers, room, flags=raw.UNCOUNTED))
    assert got.results == [pages.nbytes, raw.NOT_FOUND, raw.INVALID]
    assert got.code == raw.INVALID
    assert (target == pages[order]).all()
    assert store.cache_stats().hits == 0
    with pytest.raises(mg.ClosedError):
        queue.submit(raw.Client.ping)
