"""Measures how soon a node with --memory_path serves a million objects, 4 GiB, after kill -9.

python tests/benchmarks/takeover.py [DIRECTORY]

The next node is started by turns at once, and after the master has swept the last one's entries.
The directory, /dev/shm by default, must have 5 GiB free.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import CLI, LOOPBACK, Cluster, eventually, http_get, metric

COUNT, BATCH, SIZE, KILLS = 1_000_000, 10_000, 4296, 5
TARGET_SECONDS = 2


def batches():
    for first in range(0, COUNT, BATCH):
        numbers = range(first, first + BATCH)
        keys = [f"meta-llama-Llama-3.1-8B-Instruct_{i:063x}_0_k" for i in numbers]
        yield keys, [i.to_bytes(8, "little") * (SIZE // 8) for i in numbers]


def start_node(cluster, directory):
    """Returns once the master lists all that the node has."""
    flags = [f"--master_server_address={cluster.address}", f"--host={LOOPBACK}", "--port=0"]
    flags += ["--global_segment_size=4400MB", f"--memory_path={directory}"]
    node = cluster.spawn([*CLI, "node", *flags], stderr=subprocess.PIPE)
    for line in node.stderr:
        print(line, end="", file=sys.stderr)
        if "the node is serving" in line:
            return node
    raise SystemExit("the node did not start")


def key_count(cluster):
    return metric(http_get(cluster.http_address, "/metrics")[1], "master_key_count")


def main(parent="/dev/shm"):
    with tempfile.TemporaryDirectory(dir=parent) as directory, contextlib.ExitStack() as stack:
        cluster = Cluster(stack)
        cluster.start_master()
        node, store = start_node(cluster, directory), cluster.store()
        for keys, values in batches():
            store.batch_put(keys, values)
        time.sleep(1)  # for the node to hear that the last puts have ended

        def restart(after_sweep):
            nonlocal node
            node.kill()
            node.wait()
            if after_sweep:
                assert eventually(lambda: key_count(cluster) == 0)
            start = time.perf_counter()
            node = start_node(cluster, directory)
            seconds = time.perf_counter() - start
            assert key_count(cluster) == COUNT
            for keys, values in batches():
                assert store.batch_get(keys) == values
            return seconds

        turns = [(restart(False), restart(True)) for _ in range(KILLS)]

    print(f"{COUNT:,} objects, {COUNT * SIZE / 2**30:.2f} GiB (target: {TARGET_SECONDS} s)")
    cases = {"at once": [turn[0] for turn in turns], "after the sweep": [turn[1] for turn in turns]}
    for when, times in cases.items():
        each = ", ".join(f"{seconds:.2f}" for seconds in times)
        print(f"started {when}: back after a median of {statistics.median(times):.2f} s ({each})")
    sys.exit(max(map(statistics.median, cases.values())) > TARGET_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
