"""ReplicateConfig(ttl=...) and --default_ttl, through real processes."""

import asyncio
import math
import time

import numpy as np
import pytest

import mooncake_go as mg
from mooncake_go.settings import BackendSettings
from support import CLI, LOOPBACK, eventually, http_get, metric, run
from test_disks import tiers


def sleep_until(deadline):
    time.sleep(max(0, deadline - time.monotonic()))


def test_an_object_is_a_miss_at_its_limit_whatever_pins_or_reads_it(remote):
    remote.put("lasting", b"v", mg.ReplicateConfig(ttl=np.int64(3600)))
    remote.put("unlimited", b"v")
    assert not remote.put("lasting", b"v", mg.ReplicateConfig(ttl=0.001))
    earliest_limit = time.monotonic() + 1.5
    remote.put("brief", b"v", mg.ReplicateConfig(ttl=1.5, with_hard_pin=True))
    limit = time.monotonic() + 1.5
    assert remote.get("brief") == b"v" or time.monotonic() > earliest_limit  # on a busy machine
    sleep_until(limit - 0.3)
    remote.get("brief")  # Its location is cached now.
    sleep_until(limit)
    assert remote.batch_get(["brief", "lasting", "unlimited"]) == [None, b"v", b"v"]
    assert sorted(remote.keys()) == ["lasting", "unlimited"]
    assert 3500 < remote.stat("lasting").ttl < 3599
    assert remote.stat("unlimited").ttl is None
    assert remote.put("brief", b"again")


def test_the_masters_default_is_for_writes_that_name_no_limit(cluster):
    cluster.start_master("--default_ttl=4s")  # which the upsert must come well within
    store = cluster.store(segment_size="1MB")
    store.batch_put(["default", "replaced"], [b"v"] * 2)
    store.upsert("replaced", b"v", mg.ReplicateConfig(ttl=3600))

    def count(name):
        return metric(http_get(cluster.http_address, "/metrics")[1], name)

    assert eventually(lambda: count("mooncake_expirations_total") == 1)  # Nobody asked for it.
    assert count("master_key_count") == 1
    assert list(store.keys()) == ["replaced"]


def test_a_limit_holds_for_async_puts_and_put_sessions(store):
    config, value = mg.ReplicateConfig(ttl=3600), np.ones(8, np.uint8)

    async def put():
        async with mg.AsyncStore(store.master_address, host=LOOPBACK) as awaited:
            await awaited.put("async", value, config)

    asyncio.run(put())
    store.raw.put_session_start(["ranges"], [8], config)
    store.raw.put_session_write(["ranges"], [[value.ctypes.data]], [[8]], [[0]])
    store.raw.put_session_end(["ranges"], commit=True)
    assert [round(store.stat(key).ttl, -2) for key in ("async", "ranges")] == [3600, 3600]


@pytest.mark.parametrize("snapshots", [False, True])
def test_limits_hold_on_disks_and_across_restarts(cluster, tmp_path, monkeypatch, snapshots):
    monkeypatch.setenv("MOONCAKE_SNAPSHOT_LOCAL_PATH", str(tmp_path / "master"))
    (tmp_path / "shared").mkdir()
    flags = [f"--root_fs_dir={tmp_path}/shared", f"--enable_snapshot={snapshots}"]

    def start():
        master = cluster.start_master(*flags, f"--enable_snapshot_restore={snapshots}")
        return cluster.start_node("16MB", f"--ssd_path={tmp_path}/ssd"), master

    daemons, store = start(), cluster.store()
    store.put("lasting", b"v", mg.ReplicateConfig(ttl=3600, dfs_replica_num=1))
    store.put("brief", b"v", mg.ReplicateConfig(ttl=2, dfs_replica_num=1))
    limit = time.monotonic() + 2
    for daemon in daemons:
        daemon.terminate()
        assert daemon.wait() == 0
    sleep_until(limit)
    start()
    assert eventually(lambda: tiers(store, "lasting") == ["ssd", "dfs"])
    assert store.batch_get(["lasting", "brief"]) == [b"v", None]
    assert 3500 < store.stat("lasting").ttl < 3599
    assert eventually(lambda: len(list(tmp_path.glob("shared/**/*-*.mcgo1"))) == 1)


@pytest.mark.parametrize("ttl", [0, -1, math.nan, math.inf, 2**70, "60", True, [1]], ids=str)
def test_a_limit_that_is_no_positive_number_is_refused(ttl):
    with pytest.raises(ValueError if type(ttl) in (int, float) else TypeError, match="ttl"):
        mg.ReplicateConfig(ttl=ttl)
    with pytest.raises(ValueError, match="ttl"):
        BackendSettings.read({"ttl": ttl})


@pytest.mark.parametrize("ttl", ["0", "-1", "nan", ""])
def test_so_is_such_a_default(cluster, ttl):
    done = run([*CLI, "master", *cluster.master_flags, f"--default_ttl={ttl}"], status=1)
    assert "default_ttl" in done.stderr
