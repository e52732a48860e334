"""A master stays up, and keeps its promises, at its limits and across its restarts."""

import contextlib
import http.client
import resource

from support import CLI, MIB, eventually, http_get, is_listening, metric


def test_a_master_at_its_memory_limit_forgets_the_coldest_keys_and_says_so(cluster, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))
        # Each thread's stack counts too, and how many there are is up to the scheduler.
        resource.setrlimit(resource.RLIMIT_STACK, (MIB, MIB))

    log = tmp_path / "master.log"
    with log.open("w") as stderr:
        command = [*CLI, "master", *cluster.master_flags]
        command = ["env", "GOMAXPROCS=2", *command]  # so that the host's cores don't matter
        master = cluster.spawn(command, stderr=stderr, preexec_fn=limit)
    assert eventually(lambda: is_listening(cluster.http_address))
    cluster.start_node("64MB")
    store, count = cluster.store(), 140_000  # whose keys alone take more than the limit

    def key(number):
        """The master stores what keys have in common only once, so these differ throughout."""
        return (f"{number}-" * 2000)[:4000]

    for first in range(0, count, 1000):
        assert all(store.batch_put([key(first + i) for i in range(1000)], [b"x"] * 1000))
    assert master.poll() is None
    assert (store.get(key(0)), store.get(key(count - 1))) == (None, b"x")
    assert eventually(lambda: "near its memory limit" in log.read_text())
    text = http_get(cluster.http_address, "/metrics")[1]
    assert metric(text, "mooncake_index_limit_bytes") < 512 * MIB
    assert metric(text, "mooncake_evictions_total") == count - metric(text, "master_key_count")


def stop(process):
    process.terminate()
    process.wait()


def store_on_an_ssd_and_stop_its_node(cluster, path, tenant):
    node = cluster.start_node("16MB", f"--ssd_path={path}")
    store = cluster.store(tenant=tenant)
    store.put("key", b"old")
    assert eventually(lambda: len(store.stat("key").replicas) == 2)
    store.close()
    stop(node)


def await_inventory(cluster):
    """A node takes writes only once the master has its whole inventory."""
    store = cluster.store(tenant="probe")
    assert eventually(lambda: store.put("probe", b"x"))


def test_removing_everything_reaches_a_tenant_that_the_master_has_not_met(cluster, tmp_path):
    master = cluster.start_master()
    store_on_an_ssd_and_stop_its_node(cluster, tmp_path, "unmet")
    stop(master)
    cluster.start_master()
    with contextlib.closing(http.client.HTTPConnection(cluster.http_address, timeout=20)) as api:
        api.request("POST", "/api/v1/remove_all")
        assert api.getresponse().status == 200
    cluster.start_node("16MB", f"--ssd_path={tmp_path}")
    await_inventory(cluster)
    assert cluster.store(tenant="unmet").get("key") is None
