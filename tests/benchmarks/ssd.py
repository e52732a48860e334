"""Measures the SSD tier through a real master and node, beside fio on the same disk.

    python tests/benchmarks/ssd.py DIRECTORY [throughput] [restart]

It needs fio, and about 10 GB in DIRECTORY, which it leaves as it found it.
"""

import contextlib
import itertools
import json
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

PASS_BYTES, BATCH_BYTES, ROUNDS = 3072 * MIB, 64 * MIB, 11
CALL_BYTES, PAGE = (64 * MIB, 256 * MIB), 4096


def chunks(items, count):
    return [items[at : at + count] for at in range(0, len(items), count)]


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


def views(memory, size):
    return [memoryview(memory)[at : at + size] for at in range(0, len(memory), size)]


def offload(cluster, store, batches, values):
    """GB/s of objects made durable, under the puts that bring them."""
    start, size = time.perf_counter(), len(values[0])
    for keys in batches:
        store.batch_put(keys, values)
    while on_ssd(cluster) * size < PASS_BYTES - BATCH_BYTES:  # The last few wait for company.
        time.sleep(0.005)
    return on_ssd(cluster) * size / (time.perf_counter() - start) / 1e9


def read_back(store, keys, source, size):
    """GB/s for calls of each of CALL_BYTES, which take turns. The disk idles between calls."""
    target, seconds = bytearray(max(CALL_BYTES)), dict.fromkeys(CALL_BYTES, 0.0)
    buffers = views(target, size)
    for turn, call_bytes in zip(chunks(keys, len(buffers)), itertools.cycle(CALL_BYTES)):
        target[::PAGE] = bytes(len(target) // PAGE)  # Touched, as an engine's pool is.
        count, start = call_bytes // size, time.perf_counter()
        for some, into in zip(chunks(turn, count), chunks(buffers, count), strict=True):
            assert store.batch_get_into(some, into) == [size] * count
        seconds[call_bytes] += time.perf_counter() - start
        assert all(target.startswith(source, at) for at in range(0, len(target), len(source)))
    assert store.cache_stats().hits_by_tier["memory"] == 0
    return [PASS_BYTES / len(seconds) / spent / 1e9 for spent in seconds.values()]


def one_pass(parent, size):
    """Returns GB/s, ours and fio's, for offloads and for each kind of read."""
    with cluster_in(parent) as (cluster, directory, node):
        cluster.start_node("512MB", command=node)
        store, source = cluster.store(), random.Random(1).randbytes(BATCH_BYTES)
        keys = [str(i) for i in range(PASS_BYTES // size)]

        def empty_memory():
            store.put("filler", bytes(512 * MIB))
            assert eventually(lambda: len(store.stat("filler").replicas) == 2)  # The disk is idle.
            store.remove("filler")
            drop_from_page_cache(directory)

        empty_memory()  # which also commits the segment's pages
        fio_write = fio(directory, "write")
        written = offload(cluster, store, chunks(keys, BATCH_BYTES // size), views(source, size))
        empty_memory()
        fio_read, reads = fio(directory, "read"), read_back(store, keys, source, size)
        return [(written, fio_write), *((read, fio_read) for read in reads)]


def throughput(parent):
    names = ["offload", *(f"cold read, {size // MIB} MiB a call" for size in CALL_BYTES)]
    for size in (256 * 1024, 4 * MIB):
        passes = [one_pass(parent, size) for _ in range(ROUNDS)]
        for name, pairs in zip(names, zip(*passes, strict=True), strict=True):
            ours, fios = map(statistics.median, zip(*pairs, strict=True))
            ratios = sorted(ours / fios for ours, fios in pairs)
            print(
                f"{size >> 10:5} KiB {name:26} {ours:.2f} GB/s, fio {fios:.2f}: "
                f"{statistics.median(ratios):.0%} ({ratios[0]:.0%} to {ratios[-1]:.0%})"
            )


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
    os.environ["MOONCAKE_GO_LOG"] = "error"
    for name in sys.argv[2:] or ("throughput", "restart"):
        {"throughput": throughput, "restart": restart}[name](sys.argv[1])
