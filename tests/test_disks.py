"""The SSD and shared-filesystem tiers, through real nodes and files."""

import random

import pytest

import mooncake_go as mg
from support import (
    KIB,
    MIB,
    eventually,
    file_contents,
    file_stats,
    hinted,
    http_get,
    metric,
    python,
    run,
)
from test_ranges import PART, check_ranges_against_slicing

SHORT_LEASES = "--default_kv_lease_ttl=1ms"


def value_of(key, size=64 * KIB):
    return random.Random(key).randbytes(size)


def tiers(store, key):
    stat = store.stat(key)
    return [replica.tier for replica in stat.replicas] if stat else []


def start_ssd_node(cluster, path, size):
    return cluster.start_node(size, f"--ssd_path={path}")


def master_metric(cluster, name):
    return metric(http_get(cluster.http_address, "/metrics")[1], name)


def push_out_of_memory(store, keys, pool_bytes):
    """Takes all of the memory for a moment. It needs a master with short leases."""
    store.put("filler", bytes(pool_bytes))
    store.remove("filler")
    assert not any("memory" in tiers(store, key) for key in keys)


@pytest.fixture(params=["ssd", "dfs"])
def disk(request, cluster, tmp_path):
    """A cluster with one node of 40 MiB, and one tier behind it."""
    if request.param == "ssd":
        cluster.start_master(SHORT_LEASES, "--promotion_on_hit=false")
        start_ssd_node(cluster, tmp_path, "40MB")
    else:
        cluster.start_master(SHORT_LEASES, f"--root_fs_dir={tmp_path}")
        cluster.start_node("40MB")
    return request.param


def test_ranged_reads_from_disk_equal_slicing(cluster, disk, transport):
    store = cluster.store()
    values = {f"../{size}": value_of(size, size) for size in (1, 4097, 3 * PART + 17, MIB)}
    store.batch_put(list(values), list(values.values()), hinted("chat", 2))
    push_out_of_memory(store, values, 40 * MIB)
    check_ranges_against_slicing(store, values)
    stats = store.cache_stats()
    assert stats.hits_by_tier[disk] == stats.hits > 0
    assert store.stat("../1").workload_hints == mg.WorkloadHints("chat", 2)


def test_half_of_each_layer_reads_half_from_disk(cluster, tmp_path):
    cluster.start_master(SHORT_LEASES)
    start_ssd_node(cluster, tmp_path, "40MB")
    store, value = cluster.store(), value_of("kv", 32 * MIB)
    store.put("kv", value)
    push_out_of_memory(store, ["kv"], 40 * MIB)
    got = store.get("kv", [(n * MIB, MIB // 2) for n in range(32)])
    assert got == b"".join(value[n * MIB :][: MIB // 2] for n in range(32))
    assert eventually(lambda: master_metric(cluster, "mooncake_ssd_read_bytes_total") >= 16 * MIB)
    assert master_metric(cluster, "mooncake_ssd_read_bytes_total") < 0.55 * 32 * MIB


@pytest.mark.parametrize("on_evict", [False, True])
def test_ten_times_the_memory_is_kept_and_survives_a_kill(cluster, tmp_path, on_evict):
    master = cluster.start_master(f"--offload_on_evict={on_evict}")
    node = start_ssd_node(cluster, tmp_path, "4MB")
    store, keys = cluster.store(), [f"k{i}" for i in range(640)]
    for first in range(0, len(keys), 20):
        batch = keys[first : first + 20]
        assert all(store.batch_put(batch, [value_of(key) for key in batch], hinted("chat")))
    assert all(store.get(key) == value_of(key) for key in keys)

    offloaded = [key for key in keys if "ssd" in tiers(store, key)]
    assert len(offloaded) >= 640 - 64
    removed, removed_while_away, *kept = offloaded
    store.remove(removed, force=True)
    node.kill()
    node.wait()
    store.remove(removed_while_away, force=True)
    for restart_master in (False, True):
        if restart_master:  # which forgets the tombstones: the disk itself must know
            store.remove_prefix("anything")  # returns once the node has erased what it was told
            for process in (node, master):
                process.kill()
                process.wait()
            cluster.start_master()
        node = start_ssd_node(cluster, tmp_path, "4MB")
        assert eventually(lambda: all(store.batch_exists(kept)))
        assert store.batch_get(kept) == [value_of(key) for key in kept]
        assert store.batch_get([removed, removed_while_away]) == [None, None]
        assert store.session_stats("chat").objects >= len(kept)


def test_a_closed_store_leaves_its_objects_on_its_ssd(tmp_path):
    keys = [f"key{n}" for n in range(20)]
    for key in keys:  # Each store closes before its node has heard that the put is complete.
        with mg.Store(segment_size="4MB", ssd_path=tmp_path) as store:
            store.put(key, b"value")
    with mg.Store(segment_size="4MB", ssd_path=tmp_path) as store:
        assert store.batch_get(keys) == [b"value"] * len(keys)


def test_a_closed_store_leaves_its_objects_on_the_shared_filesystem(cluster, tmp_path):
    cluster.start_master(f"--root_fs_dir={tmp_path}")
    reader, keys = cluster.store(), [f"key{n}" for n in range(20)]
    for key in keys:
        with mg.Store(cluster.address, segment_size="4MB") as store:
            store.put(key, b"value")
    cluster.start_node()
    assert eventually(lambda: reader.batch_get(keys) == [b"value"] * len(keys))


def test_repeated_hits_bring_an_object_back_into_memory(cluster, tmp_path):
    cluster.start_master(SHORT_LEASES)
    start_ssd_node(cluster, tmp_path, "4MB")
    store = cluster.store()
    store.put("hot", value_of("hot"))
    push_out_of_memory(store, ["hot"], 4 * MIB)
    store.put("another filler", bytes(4 * MIB - 32 * KIB))  # so that room must be made
    assert store.get("hot") == value_of("hot")
    assert tiers(store, "hot") == ["ssd"]
    assert eventually(lambda: store.get("hot") and tiers(store, "hot") == ["memory", "ssd"])
    assert store.get("hot") == value_of("hot")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(value_of("key")[:64]) + 100] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda p: p.write_bytes(b""), lambda p: p.unlink()])
def test_a_damaged_file_is_a_miss_and_the_key_can_be_put_again(cluster, disk, tmp_path, damage):
    store = cluster.store()
    store.put("key", value_of("key"))
    push_out_of_memory(store, ["key"], 40 * MIB)
    (path,) = (path for path, data in file_contents(tmp_path) if value_of("key")[:64] in data)
    damage(path)
    assert store.get("key") is None
    names = ("mooncake_client_checksum_failures_total", "mooncake_client_file_failures_total")
    assert eventually(
        lambda: (
            sum(metric(store.metrics(), name) for name in names)
            or master_metric(cluster, "mooncake_ssd_errors_total")
        )
    )
    assert eventually(lambda: store.put("key", b"again"))
    assert store.get("key") == b"again"


@pytest.mark.parametrize("tier", ["ssd", "dfs"])
def test_files_stay_within_the_quota_and_the_newest_stay(cluster, tmp_path, monkeypatch, tier):
    foreign = tmp_path / "1.bucket"
    foreign.write_bytes(b"Mooncake's")
    if tier == "ssd":
        monkeypatch.setenv("MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES", str(8 * MIB))
        cluster.start_master(SHORT_LEASES)
        start_ssd_node(cluster, tmp_path, "1MB")
    else:
        cluster.start_master(SHORT_LEASES, f"--root_fs_dir={tmp_path}", "--quota_bytes=8MB")
        cluster.start_node("1MB")
    store, keys = cluster.store(), [f"k{i}" for i in range(640)]
    for i, key in enumerate(keys):
        store.put(key, value_of(key))
        assert i < 40 or store.stat(keys[i - 40]), "a new object was thrown away"
    push_out_of_memory(store, keys, MIB)

    def on_disk():
        return sum(stat.st_size for stat in file_stats(tmp_path.rglob("*")))

    assert 4 * MIB < on_disk() <= 8 * MIB
    offered = [key for key in keys if store.stat(key)]
    assert keys[0] not in offered
    assert store.batch_get(offered) == [value_of(key) for key in offered]
    assert foreign.read_bytes() == b"Mooncake's"


def test_shared_files_outlive_their_writer_and_their_master(cluster, tmp_path):
    flags = [f"--root_fs_dir={tmp_path}"]
    master = cluster.start_master(*flags)
    writer = cluster.start_node()
    store, keys = cluster.store(), ["kept", "removed", "removed with no node"]
    store.batch_put(keys, [value_of(key) for key in keys], hinted("chat", dfs_replica_num=1))
    assert tiers(store, "kept") == ["memory", "dfs"]
    store.remove("removed")
    writer.kill()
    assert eventually(lambda: tiers(store, "kept") == ["dfs"])
    assert store.get("kept") == value_of("kept")
    store.remove("removed with no node")

    cluster.start_node()  # which adopts the files
    assert eventually(lambda: sum(path.is_file() for path in tmp_path.rglob("*")) == 1)
    master.kill()
    master.wait()
    cluster.start_master(*flags)
    assert eventually(lambda: store.get("kept")) == value_of("kept")
    assert store.stat("kept").workload_hints.session_id == "chat"
    assert store.batch_exists(keys[1:]) == [False, False]


def test_a_client_out_of_descriptors_costs_no_file(cluster, tmp_path):
    cluster.start_master(SHORT_LEASES, f"--root_fs_dir={tmp_path}")
    cluster.start_node("1MB")
    store = cluster.store()
    store.put("kept", b"value", mg.ReplicateConfig(dfs_replica_num=1))
    push_out_of_memory(store, ["kept"], MIB)
    script = """
        import resource
        with mg.Store(sys.argv[1]) as store:
            assert store.get("kept") == b"value"
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
            assert store.get("kept") is None
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    """
    run(python(script, cluster.address))
    assert store.get("kept") == b"value"


def test_a_shared_replica_needs_a_shared_directory(store):
    with pytest.raises(ValueError, match="--root_fs_dir"):
        store.put("key", b"x", mg.ReplicateConfig(dfs_replica_num=1))
