"""Measures the SSD tier through a real master and node, beside fio on the same disk.

    python tests/benchmarks/ssd.py DIRECTORY [throughput] [restart]

It needs fio, and about 10 GB in DIRECTORY, which it leaves as it found it.
"""

import contextlib
import json
import mmap
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import CLI, MIB, Cluster, eventually, http_get

PASS_BYTES, BATCH_BYTES, ROUNDS = 3072 * MIB, 64 * MIB, 5


def drop_from_page_cache(directory):
    os.sync()
    for path in (path for path in directory.rglob("*") if path.is_file()):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fio(directory, mode):
    """GB/s of large sequential direct I/O, sixteen requests deep."""
    options = f"--name=t --rw={mode} --bs=1M --size={PASS_BYTES} --direct=1 --end_fsync=1"
    options += " --ioengine=libaio --iodepth=16 --refill_buffers=0 --output-format=json"
    report = subprocess.check_output(["fio", *options.split(), "--filename=fio"], cwd=directory)
    return json.loads(report)["jobs"][0][mode]["bw_bytes"] / 1e9


def on_ssd(cluster):
    return json.loads(http_get(cluster.http_address, "/api/v1/status")[1])["tiers"][1]["objects"]


@contextlib.contextmanager
def cluster_in(parent):
    with tempfile.TemporaryDirectory(dir=parent) as directory, contextlib.ExitStack() as stack:
        cluster = Cluster(stack)
        cluster.start_master("--default_kv_lease_ttl=1ms")
        yield cluster, Path(directory), (*CLI, "node", f"--ssd_path={directory}/ssd")


def one_pass(parent, size):
    """Returns GB/s: fio's writes, objects made durable under puts, fio's reads, gets from SSD."""
    with cluster_in(parent) as (cluster, directory, node):
        cluster.start_node("512MB", command=node)
        store, per_batch = cluster.store(), BATCH_BYTES // size
        source, target = random.Random(1).randbytes(BATCH_BYTES), mmap.mmap(-1, BATCH_BYTES)
        values, buffers = (
            [memoryview(memory)[at : at + size] for at in range(0, BATCH_BYTES, size)]
            for memory in (source, target)
        )
        batches = [[f"{n}-{i}" for i in range(per_batch)] for n in range(PASS_BYTES // BATCH_BYTES)]

        def empty_memory():
            store.put("filler", bytes(512 * MIB))
            store.remove("filler")

        empty_memory()  # which also commits the segment's pages
        fio_write, fio_read = fio(directory, "write"), fio(directory, "read")
        (directory / "fio").unlink()
        drop_from_page_cache(directory)
        start = time.perf_counter()
        for keys in batches:
            store.batch_put(keys, values)
        while on_ssd(cluster) * size < PASS_BYTES - BATCH_BYTES:  # The last few wait for company.
            time.sleep(0.005)
        offload = on_ssd(cluster) * size / (time.perf_counter() - start) / 1e9

        empty_memory()
        drop_from_page_cache(directory)
        seconds = 0.0
        for keys in batches:
            start = time.perf_counter()
            assert store.batch_get_into(keys, buffers) == [size] * per_batch
            seconds += time.perf_counter() - start
        assert target[:] == source
        assert store.cache_stats().hits_by_tier["memory"] == 0
        return fio_write, offload, fio_read, PASS_BYTES / seconds / 1e9


def throughput(parent):
    for size in (256 * 1024, 4 * MIB):
        passes = [one_pass(parent, size) for _ in range(ROUNDS)]
        for name, fios, ours in (("offload", 0, 1), ("cold read", 2, 3)):
            rates = " ".join(f"{p[ours]:.2f}/{p[fios]:.2f}" for p in passes)
            ratio = statistics.median(p[ours] / p[fios] for p in passes)
            print(f"{size >> 10:5} KiB {name:10} {ratio:4.0%} of fio (ours/fio, GB/s: {rates})")


def restart(parent, count=1_000_000):
    def key(i):
        return f"meta-llama-Llama-3.1-8B-Instruct_{i:063x}_0_k"

    with cluster_in(parent) as (cluster, directory, command):
        node, store = cluster.start_node("64MB", command=command), cluster.store()
        for first in range(0, count, 10_000):
            store.batch_put([key(first + i) for i in range(10_000)], [b"x" * 256] * 10_000)
        assert eventually(lambda: on_ssd(cluster) == count, 120)
        node.kill()
        assert eventually(lambda: on_ssd(cluster) == 0)
        drop_from_page_cache(directory)
        start = time.perf_counter()
        node = cluster.start_node("64MB", command=command)
        assert eventually(lambda: on_ssd(cluster) == count, 120)
        assert store.get(key(count - 1)) == b"x" * 256
        seconds = time.perf_counter() - start
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.pid}/status").read_text())[1])
        print(f"{count:,} objects served in {seconds:.1f} s; peak RSS {peak / 977:.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[2:] or ("throughput", "restart"):
        {"throughput": throughput, "restart": restart}[name](sys.argv[1])
