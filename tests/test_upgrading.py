"""docs/upgrading.md: nodes that keep their memory, and the procedure that rests on them."""

import dataclasses
import signal
import tempfile
from pathlib import Path

import pytest

import mooncake_go as mg
from mooncake_go.cli.replay import trace as traces
from support import CLI, KIB, LOOPBACK, eventually, freeze, hinted, python, run
from upgrade import token_hit_rate


@pytest.fixture
def memory_path():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory, "a node's memory")


def test_the_procedure_keeps_the_hit_rate():
    trace = traces.generate(512)
    steady = token_hit_rate(trace, 1500, restart=False)
    assert steady > 0.2
    assert token_hit_rate(trace, 1500, restart=True) > steady - 0.005


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_node_serves_again_what_was_not_removed(cluster, memory_path, transport, end):
    cluster.start_master()
    flag = f"--memory_path={memory_path}"
    node, store = cluster.start_node("8MB", flag), cluster.store()
    keys = [f"key-{i}" for i in range(20)]
    values = [bytes([i]) * 100 * KIB for i in range(20)]
    config = hinted("chat", 3, group_ids=["layers"] * 20, token_counts=[7] * 20, with_hard_pin=True)
    store.batch_put(keys, values, config)
    store.remove(keys.pop(), force=True)  # which the node hears of after the puts
    before = store.stat(keys[1])

    getattr(node, end)()
    node.wait()
    assert eventually(lambda: not cluster.nodes())
    store.remove(keys[0], force=True)
    cluster.start_node("8MB", flag)
    assert eventually(lambda: store.batch_get(keys) == [None, *values[1:19]])
    after = store.stat(keys[1])
    assert after == dataclasses.replace(before, replicas=after.replicas)


def test_an_object_that_was_damaged_meanwhile_is_never_served(cluster, memory_path, capfd):
    keys = [f"key-{i}" for i in range(2500)]  # more than a node verifies at a time
    values = [f"<{key}>".encode().ljust(2 * KIB, b".") for key in keys]
    damaged = [0, 1023, 1024, 2499]
    cluster.start_master()
    flag = f"--memory_path={memory_path}"
    node, store = cluster.start_node("8MB", flag), cluster.store()
    assert all(store.batch_put(keys, values))
    stop(node)
    with (memory_path / "mcgo-memory.payload").open("r+b") as payload:
        before = payload.read()
        for i in damaged:
            payload.seek(before.index(values[i]))
            payload.write(b"!")

    node = cluster.start_node("8MB", flag)
    assert eventually(lambda: store.exists(keys[-2]))
    assert [i for i, found in enumerate(store.batch_exists(keys)) if not found] == damaged
    assert store.batch_get(keys) == [None if i in damaged else v for i, v in enumerate(values)]
    stop(node)
    assert "4 of 2500 didn't match their checksums" in capfd.readouterr().err


def test_an_idle_client_lets_go_of_a_dead_nodes_files(cluster, memory_path):
    def mapped():
        return str(memory_path) in Path("/proc/self/maps").read_text()

    cluster.start_master()
    node = cluster.start_node("8MB", f"--memory_path={memory_path}")
    cluster.store().put("key", bytes(100 * KIB))
    assert mapped()
    node.kill()
    assert eventually(lambda: not mapped())


def test_a_store_finds_what_the_last_one_held(memory_path):
    with mg.Store(segment_size="8MB", host=LOOPBACK, memory_path=memory_path) as store:
        store.batch_put(["kept", "removed"], [b"neighbour" * 100, b"secret" * 100])
        store.remove("removed")
    payload = (memory_path / "mcgo-memory.payload").read_bytes()
    assert (b"neighbour" in payload, b"secret" in payload) == (True, False)
    with mg.Store(segment_size="8MB", host=LOOPBACK, memory_path=memory_path) as store:
        assert store.batch_get(["kept", "removed"]) == [b"neighbour" * 100, None]


def test_a_tmpfs_warns_whoever_asks_for_huge_pages(memory_path):
    script = "mg.Store(segment_size='2MB', memory_path=sys.argv[1]).close()"
    done = run(python(script, memory_path), env={"MC_STORE_USE_HUGEPAGE": "1"})
    assert "the memory path is not on a hugetlbfs" in done.stderr


def test_a_memory_path_that_is_no_use_is_refused(cluster, memory_path):
    cluster.start_master()
    with pytest.raises(ValueError, match="a memory_path needs a segment_size"):
        cluster.store(memory_path=memory_path)
    memory_path.mkdir()
    (memory_path / "mcgo-memory.catalog").write_text("somebody's notes")
    flags = [f"--master_server_address={cluster.address}", f"--memory_path={memory_path}"]
    done = run([*CLI, "node", *flags, "--global_segment_size=8MB"], status=1)
    assert "another program's" in done.stderr
    assert str(memory_path) in done.stderr


@pytest.fixture
def ssd_node(cluster, tmp_path, monkeypatch):
    """Returns what starts a node whose SSD holds 16 MB. No object goes there before it must."""
    monkeypatch.setenv("MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES", "16MB")
    cluster.master = cluster.start_master("--offload_on_evict")
    return lambda *flags: cluster.start_node("64MB", f"--ssd_path={tmp_path}", *flags)


def put_many(store, prefix, count, config=None):
    keys = [f"{prefix}-{i}" for i in range(count)]
    assert all(store.batch_put(keys, [value_of(key) for key in keys], config))
    return keys


def value_of(key):
    return key.encode().ljust(128 * KIB, b".")


def count_served(store, keys):
    values = store.batch_get(keys)
    assert all(value in (None, value_of(key)) for key, value in zip(keys, values, strict=True))
    return len(keys) - values.count(None)


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


def test_sigterm_flushes_the_hottest_that_fit(cluster, ssd_node):
    node, store = ssd_node(), cluster.store()
    pinned = put_many(store, "pinned", 10, mg.ReplicateConfig(with_hard_pin=True))
    older, hot = put_many(store, "older", 150), put_many(store, "hot", 30)
    store.batch_get(hot)
    assert eventually(lambda: store.cache_stats().hits == 30)
    newer = put_many(store, "newer", 150)
    stop(node)
    ssd_node()
    assert eventually(lambda: count_served(store, pinned + hot) == 40)
    assert count_served(store, older) == 0
    assert 30 < count_served(store, newer) < 150


def test_a_flush_leaves_out_what_another_node_has(cluster, ssd_node):
    node, other, store = ssd_node(), cluster.start_node(), cluster.store()
    keys = put_many(store, "twice", 20, mg.ReplicateConfig(replica_num=2))
    stop(node)
    stop(other)
    node = ssd_node()
    alone = put_many(store, "once", 20)
    stop(node)
    ssd_node()
    assert eventually(lambda: count_served(store, alone) == 20)
    assert count_served(store, keys) == 0


def test_a_node_flushes_without_its_master(cluster, ssd_node):
    node, store = ssd_node(), cluster.store()
    keys = put_many(store, "key", 21)
    store.remove(keys.pop())  # which the node hears of after the puts
    stop(cluster.master)
    stop(node)
    cluster.start_master()
    ssd_node()
    assert eventually(lambda: count_served(store, keys) == 20)


@pytest.mark.parametrize("timeout", ["0", "300ms"])
def test_a_flush_ends_with_its_time(cluster, ssd_node, capfd, timeout):
    node, store = ssd_node(f"--flush_timeout={timeout}"), cluster.store()
    keys = put_many(store, "key", 21)
    store.remove(keys.pop())
    freeze(cluster.master)  # so that no copy is ordered
    stop(node)
    assert ("--flush_timeout has run out" in capfd.readouterr().err) == (timeout != "0")
    cluster.master.send_signal(signal.SIGCONT)
    assert eventually(lambda: not cluster.nodes())
    ssd_node()
    assert count_served(store, keys) == 0
