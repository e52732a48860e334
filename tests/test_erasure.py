"""What is removed or has expired leaves every file of a cluster, and its neighbours stay whole."""

import random
import tempfile
import time
from pathlib import Path

import pytest

import mooncake_go as mg
from support import KIB, MIB, eventually, file_contents, file_stats, hinted
from test_disks import SHORT_LEASES, master_metric, tiers, value_of

A_MINUTE, TTL = 60, 5
PIECE = 24
SIZES = (100, 5000, 70 * KIB + 17)  # within a page, across pages, and from a page's start


@pytest.fixture
def places(tmp_path):
    """Every directory that a cluster writes to."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        (tmp_path / "shared").mkdir()
        on_disk = {name: tmp_path / name for name in ("master", "ssd", "shared")}
        yield {"memory": Path(memory), **on_disk}


def lingering(places, values):
    """Returns the keys of which any piece is in a file, each with that file's place."""
    pieces = {
        key: [value[at : at + PIECE] for at in (0, len(value) // 2, len(value) - PIECE)]
        for key, value in values.items()
    }
    found = set()
    for place, directory in places.items():
        for _, data in file_contents(directory):
            data = data.replace(bytes(4 * KIB), b"")  # Most of a sparse file.
            found |= {(key, place) for key in values if any(piece in data for piece in pieces[key])}
    return found


def test_no_file_keeps_what_was_removed_or_has_expired(places, cluster, monkeypatch):
    monkeypatch.setenv("MOONCAKE_SNAPSHOT_LOCAL_PATH", str(places["master"]))
    shared = f"--root_fs_dir={places['shared']}"
    cluster.start_master(shared, "--enable_snapshot", "--snapshot_interval_seconds=1")
    ssd, memory = f"--ssd_path={places['ssd']}", f"--memory_path={places['memory']}"
    node = cluster.start_node("2MB", ssd, memory)
    store, other = cluster.store(), cluster.store(tenant="other")
    writers = {
        "removed": (store, None),
        "replaced": (store, None),
        "prefix": (store, None),
        "session": (store, hinted("chat")),
        "tenant": (other, None),
        "away": (store, None),
        "expired": (store, mg.ReplicateConfig(ttl=TTL, with_hard_pin=True)),
    }
    doomed, kept, first_limit = {}, {}, time.monotonic() + TTL
    for size in SIZES:
        for fate, (writer, config) in writers.items():
            key, neighbour = f"{fate}/{size}", f"beside {fate}/{size}"
            doomed[key], kept[neighbour] = value_of(key, size), value_of(neighbour, size)
            writer.put(key, doomed[key], config)
            store.put(neighbour, kept[neighbour])

    def keys(fate):
        return [f"{fate}/{size}" for size in SIZES]

    def copies(keys):
        return {(key, place) for key in keys for place in ("memory", "ssd", "shared")}

    def kill():
        node.kill()
        assert eventually(lambda: not cluster.nodes())

    def read_neighbours(tier):
        assert eventually(lambda: all(tiers(store, key)[:1] == [tier] for key in kept))
        with mg.Store(cluster.address) as reader:  # which has no location cached
            assert reader.batch_get(list(kept)) == list(kept.values())
            assert reader.cache_stats().hits_by_tier[tier] == len(kept)

    def unwritten():
        found = lingering(places, doomed)
        late = keys("expired") if time.monotonic() > first_limit else []  # on a very busy machine
        return copies(doomed.keys() - late) - found

    assert eventually(lambda: all(len(tiers(store, key)) == 3 for key in kept))
    assert eventually(lambda: not unwritten()), unwritten()

    store.batch_remove(keys("removed"))
    store.batch_upsert(keys("replaced"), [b"new"] * 3)
    assert store.remove_prefix("prefix/") == store.remove_session("chat") == other.remove_all() == 3
    assert eventually(lambda: lingering(places, doomed) == copies(keys("away")), A_MINUTE)
    assert master_metric(cluster, "mooncake_ssd_errors_total") == 0

    kill()
    store.batch_remove(keys("away"))
    node = cluster.start_node("2MB", ssd, memory)
    assert eventually(lambda: not lingering(places, doomed), A_MINUTE)

    read_neighbours("memory")
    kill()
    node = cluster.start_node("2MB", ssd)
    read_neighbours("ssd")
    kill()
    read_neighbours("dfs")


def test_the_space_of_removed_objects_is_usable_again(cluster, tmp_path, monkeypatch):
    """A survivor in each bucket would otherwise keep all of it, or be evicted with it."""
    monkeypatch.setenv("MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES", str(16 * MIB))
    cluster.start_master(SHORT_LEASES)
    cluster.start_node("64MB", f"--ssd_path={tmp_path}")
    store, value, kept = cluster.store(), random.Random(1).randbytes(128 * KIB), []

    def allocated():
        return sum(stat.st_blocks * 512 for stat in file_stats(tmp_path.glob("*.bucket")))

    def given_back():
        used = master_metric(cluster, "mooncake_ssd_used_bytes")
        return max(used, allocated()) < len(kept) * len(value) + MIB

    for turn in range(2):  # each takes three quarters of the quota
        keys = [f"{turn}/{i}" for i in range(96)]
        store.batch_put(keys, [value] * len(keys))
        kept += keys[::8]
        assert eventually(lambda keys=keys: all("ssd" in tiers(store, key) for key in keys))
        store.batch_remove([key for key in keys if key not in kept])
        assert eventually(given_back, A_MINUTE)
    assert all("ssd" in tiers(store, key) for key in kept)
