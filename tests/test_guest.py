"""The store inside someone else's process: threads, fork, signals and exit."""

import contextlib
import os
import random
import resource
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mooncake_go as mg
from support import KIB, LOOPBACK, eventually, freeze, is_listening, python, run


def test_threads_share_a_store(remote):
    def work(seed):
        rng = random.Random(seed)
        for turn in range(60):
            value = rng.randbytes(rng.randint(1, 200 * KIB))
            assert remote.put(f"{seed}-{turn}", value)
            assert remote.get(f"{seed}-{turn}") == value
            remote.upsert("shared", bytes([seed]) * (seed + 1) * 20 * KIB)
            shared = remote.get("shared")
            assert shared == shared[:1] * (shared[0] + 1) * 20 * KIB

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_a_call_holds_what_it_borrows(cluster):
    master = cluster.start_master()
    store = cluster.store(segment_size="64MB")
    buffer = bytearray(b"a" * 1000)
    keys, values = ["".join(["k", "ey"])], [[buffer, b"b" * len(buffer) * 1000]]

    def is_borrowed():
        with contextlib.suppress(BufferError):
            buffer[:] = [*buffer, 0]
            del buffer[-1]
            return False
        return True

    freeze(master)
    with ThreadPoolExecutor(1) as thread:
        put = thread.submit(store.batch_put, keys, values)
        assert eventually(is_borrowed)  # This thread runs, so the call has released the GIL.
        for borrowed in (values[0], values, keys):
            borrowed.clear()
        master.send_signal(signal.SIGCONT)
        assert put.result() == [True]
    assert store.get("key").replace(b"\0", b"") == b"a" * 1000 + b"b" * 1_000_000


def test_close_ends_other_threads_calls(store):
    store.put("key", bytes(64 * KIB))
    started = threading.Barrier(4)

    def read():
        started.wait()
        while True:
            assert store.get("key") in (bytes(64 * KIB), None)

    with ThreadPoolExecutor(3) as threads:
        readers = [threads.submit(read) for _ in range(3)]
        started.wait()
        store.close()
        assert [type(reader.exception()) for reader in readers] == [mg.ClosedError] * 3


def test_a_store_that_is_dropped_closes():
    address = mg.Store(segment_size="1MB", host=LOOPBACK).master_address
    assert not is_listening(address)


def test_exit_is_quiet_while_daemon_threads_read():
    script = """
        import threading
        store = mg.Store(segment_size="8MB", host="127.0.0.1")
        store.put("key", bytes(100_000))
        def read():
            try:
                while True:
                    store.get("key")
            except mg.ClosedError:
                pass
        for _ in range(3):
            threading.Thread(target=read, daemon=True).start()
        time.sleep(0.1)
    """
    done = run(python(script))
    assert (done.stdout, done.stderr) == ("", "")


def test_fork_before_first_use():
    script = """
        mg.ReplicateConfig(), mg.MooncakeDistributedStore().close()
        assert "libmooncake_go" not in open("/proc/self/maps").read()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        with mg.Store(segment_size="8MB", host="127.0.0.1") as store:
            store.put("key", b"value")
            print(store.get("key").decode())
    """
    assert run(python(script)).stdout.split() == ["value", "value"]


def test_fork_after_first_use():
    script = """
        with mg.Store(segment_size="8MB", host="127.0.0.1") as store:
            store.put("key", b"value")
            if os.fork() == 0:
                for call in (lambda: store.get("key"), store.cache_stats, mg.Master):
                    try:
                        call()
                    except mg.ForkedError as error:
                        print(error)
                sys.exit()  # Through __exit__ and the exit hooks, which must spare the parent.
            assert os.wait()[1] == 0
            print(store.get("key").decode())
    """
    *errors, value = run(python(script)).stdout.splitlines()
    assert ["fork" in error and "spawn" in error for error in errors] == [True] * 3
    assert value == "value"


def test_a_forked_child_keeps_nothing_of_its_parent_alive(cluster):
    cluster.start_master("--client_ttl=600")
    script = """
        store = mg.Store(sys.argv[1], segment_size="8MB", host="127.0.0.1")
        own = mg.Master()
        store.put("key", b"value")
        if os.fork() == 0:
            segments = open("/proc/self/maps").read().count("memfd:")
            print(segments, store.name, own.address, own.http_address, flush=True)
        sys.stdin.read()
    """
    parent = cluster.spawn(
        python(script, cluster.address), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    segments, *addresses = parent.stdout.readline().split()
    assert segments == "0"
    assert all(map(is_listening, addresses))
    parent.kill()
    assert eventually(lambda: not cluster.nodes())
    assert eventually(lambda: not any(map(is_listening, addresses)))


def test_a_signal_ends_a_copy_that_keeps_moving(remote):
    remote.put("key", bytes(32 << 20))
    script = """
        import signal, threading
        store = mg.Store(sys.argv[1], timeout=600)
        keys, memory = ["key"] * 20_000, bytearray(32 << 20)
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            store.batch_get_into(keys, [memory] * len(keys))
        except KeyboardInterrupt:
            print(store.cache_stats().hits)
    """
    hits = remote.cache_stats().hits
    assert int(run(python(script, remote.master_address)).stdout) - hits < 10_000


@pytest.mark.parametrize(
    ("handler", "outcome"),
    [
        ("signal.default_int_handler", "KeyboardInterrupt"),
        ("lambda *_: store.close()", "ClosedError"),
    ],
)
@pytest.mark.parametrize("call", ['store.get("key")', 'store.put("key", b"x")'])
def test_a_signal_ends_a_blocked_call(cluster, call, handler, outcome):
    master = cluster.start_master()
    script = f"""
        import signal, threading
        store = mg.Store(sys.argv[1], timeout=600)
        signal.signal(signal.SIGINT, {handler})
        print("connected", flush=True)
        input()
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            {call}
        except BaseException as error:
            print(type(error).__name__)
    """
    client = cluster.spawn(
        python(script, cluster.address), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert client.stdout.readline() == "connected\n"
    freeze(master)
    assert client.communicate("\n", timeout=20)[0] == f"{outcome}\n"


def test_what_loading_the_runtime_does_to_the_process():
    script = """
        import faulthandler, resource
        from mooncake_go.compat import MooncakeDistributedStore
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        faulthandler.enable()
        with mg.Store(segment_size="2MB") as lender:
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= hard - 1
            store, address = MooncakeDistributedStore(), lender.master_address
            assert store.setup("localhost", "P2PHANDSHAKE", 0, 0, "tcp", "", address) == 0
            assert store.put_from("key", 1 << 46, 1 << 20) == -600
    """
    assert "Fatal" not in run(python(script)).stderr


@pytest.mark.parametrize(("limit", "room"), [(1024, 1024), (17_000, 16_384)])
def test_the_table_of_descriptors_grows_before_a_call_needs_it(limit, room):
    if limit > resource.getrlimit(resource.RLIMIT_NOFILE)[1]:
        pytest.skip(f"it needs a hard limit on open files (ulimit -Hn) of {limit}")
    script = f"""
        import pathlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))
        with mg.Master():
            while "FDSize:\\t{room}\\n" not in pathlib.Path("/proc/self/status").read_text():
                time.sleep(0.01)
            print(max(map(int, os.listdir("/proc/self/fd"))))
    """
    assert int(run(python(script)).stdout) < 100


def test_only_the_runtimes_monitor_thread_gives_way_to_the_hosts():
    script = """
        import collections, os
        from concurrent.futures import ThreadPoolExecutor
        with mg.Store(segment_size="32MB") as store:
            with ThreadPoolExecutor(8) as threads:  # for which the monitor starts workers
                list(threads.map(lambda i: store.upsert(str(i % 8), bytes(1 << 20)), range(200)))
            policies = collections.Counter()
            for thread in os.listdir("/proc/self/task"):
                try:
                    policies[os.sched_getscheduler(int(thread))] += 1
                except ProcessLookupError:
                    pass
            assert os.sched_getscheduler(0) == os.SCHED_OTHER
            print(policies[os.SCHED_BATCH])
    """
    if os.sched_getscheduler(0) != os.SCHED_OTHER:
        pytest.skip("a policy that was chosen for the process is left alone")
    # It has the usual policy for a moment, whenever it starts a worker.
    assert eventually(lambda: run(python(script)).stdout == "1\n")
