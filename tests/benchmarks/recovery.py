"""Measures how soon a million keys on three nodes are served again after their master is lost.

    python tests/benchmarks/recovery.py [restart] [killed] [frozen]

The last two are failovers, and need `make etcd`.
"""

import contextlib
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mooncake_go as mg

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import CLI, LOOPBACK, ROOT, Cluster, eventually, free_port, http_get, metric

COUNT, BATCH, NODES = 1_000_000, 10_000, 3


def batches():
    for first in range(0, COUNT, BATCH):
        numbers = range(first, first + BATCH)
        keys = [f"meta-llama-Llama-3.1-8B-Instruct_{i:063x}_0_k" for i in numbers]
        yield keys, [i.to_bytes(256, "little") for i in numbers]


def fill(stack, cluster, address):
    for _ in range(NODES):
        flags = [f"--master_server_address={address}", f"--host={LOOPBACK}", "--port=0"]
        cluster.spawn([*CLI, "node", *flags, "--global_segment_size=256MB"])
    assert eventually(lambda: len(cluster.nodes()) == NODES)
    store = stack.enter_context(mg.Store(address))
    for keys, values in batches():
        store.batch_put(keys, values)
    time.sleep(1)  # for the nodes to hear that the last puts have ended
    return store


def report(name, start, store, master):
    """Times until a put succeeds and all keys are back, then reads every one."""

    def serves():
        with contextlib.suppress(OSError, AssertionError, mg.StoreError):
            if metric(http_get(master.http_address, "/metrics")[1], "master_key_count") >= COUNT:
                store.put("after", b"x")
                return True
        return False

    assert eventually(serves, 60)
    seconds = time.perf_counter() - start
    for keys, values in batches():
        assert store.batch_get(keys) == values
    print(f"{name}: all {COUNT:,} keys served after {seconds:.1f} s")


def restart(stack):
    cluster = Cluster(stack)
    master = cluster.start_master()
    store = fill(stack, cluster, cluster.address)
    master.kill()
    master.wait()
    start = time.perf_counter()
    cluster.start_master()
    report("restart", start, store, cluster)


def failover(stack, name, number):
    first, second, etcd = Cluster(stack), Cluster(stack), f"{LOOPBACK}:{free_port()}"
    peer = f"http://{LOOPBACK}:{free_port()}"
    flags = [f"--{kind}-client-urls=http://{etcd}" for kind in ("listen", "advertise")]
    flags += [f"--{kind}-peer-urls={peer}" for kind in ("listen", "initial-advertise")]
    flags += [f"--initial-cluster=default={peer}"]
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    first.spawn([ROOT / ".tools/etcd", *flags], cwd=directory, stderr=subprocess.DEVNULL)
    leader = first.start_master("--enable_ha", f"--etcd_endpoints={etcd}")
    assert eventually(lambda: http_get(first.http_address, "/role")[1] == "leader")
    second.start_master("--enable_ha", f"--etcd_endpoints={etcd}")
    store = fill(stack, first, f"etcd://{etcd}")

    leader.send_signal(number)
    report(f"leader {name}", time.perf_counter(), store, second)
    if number == signal.SIGSTOP:
        leader.send_signal(signal.SIGCONT)
        assert http_get(first.http_address, "/role")[1] == "standby"
        report("leader thawed", time.perf_counter(), store, second)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("restart", "killed", "frozen"):
        with contextlib.ExitStack() as stack:
            if name == "restart":
                restart(stack)
            else:
                failover(stack, name, {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}[name])
