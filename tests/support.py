"""Real daemons and scripts in child processes, all on loopback."""

import contextlib
import http.client
import itertools
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import mooncake_go as mg

ROOT = Path(__file__).parents[1]
LOOPBACK = "127.0.0.1"
KIB, MIB = 1 << 10, 1 << 20
CLI = [sys.executable, "-m", "mooncake_go"]


# The kernel lends ports from 32768 up to whoever asks, so a daemon could lose one of those before
# it starts, or while it restarts. Ascend's engines take theirs from 20000 up.
_PORT_BLOCKS = [range(first, first + 100) for first in range(22000, 32700, 100)]


def _own_ports():
    """Yields ports, a block at a time. A socket's name keeps other test processes off the block."""
    start = secrets.randbelow(len(_PORT_BLOCKS))
    for block in itertools.islice(itertools.cycle(_PORT_BLOCKS), start, None):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0mooncake_go tests, ports from {block.start}")
            except OSError:
                continue
            yield from block


_ports = _own_ports()


def free_port():
    while True:
        port = next(_ports)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            return port


def is_listening(address):
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def http_request(address, method, path, body=None, token=None, headers=None):
    """Returns the status and the body."""
    bearer = {"Authorization": f"Bearer {token}"} if token else {}
    with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request(method, path, body, bearer | (headers or {}))
        response = connection.getresponse()
        return response.status, response.read().decode()


def http_get(address, path, token=None):
    return http_request(address, "GET", path, token=token)


def eventually(condition, seconds=60):
    """Returns the first true result of `condition`, or its last result if time runs out."""
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


def freeze(process):
    """Returns once every thread of a child has stopped."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def kill_group(leader):
    """Kills a process group, and deletes the files in /dev/shm that it had mapped."""
    inodes = set()  # A semaphore is mapped under another name than it has.
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) == leader:
                mappings = (process / "maps").read_text().splitlines()
                inodes |= {int(line.split()[4]) for line in mappings if " /dev/shm/" in line}
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    for entry in os.scandir("/dev/shm"):
        if entry.inode() in inodes:
            Path(entry).unlink(missing_ok=True)


def file_stats(paths):
    """Leaves out directories, and the files that a daemon deletes meanwhile."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                yield path.stat()


def file_contents(directory):
    """Yields each file under `directory` with its bytes, unless a daemon deletes it meanwhile."""
    for path in directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            yield path, path.read_bytes()


def metric(text, name):
    """Sums a metric over its labels."""
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    values = [float(value) for series, value in samples if series.partition("{")[0] == name]
    assert values, f"{name} is not exported"
    return sum(values)


def hinted(session_id="", priority=0, **fields):
    return mg.ReplicateConfig(workload_hints=mg.WorkloadHints(session_id, priority), **fields)


def compat_store(master, segment_size=0, local_buffer_size=0, **keywords):
    """Returns a store with Mooncake's API that has joined a cluster."""
    store, sizes = mg.MooncakeDistributedStore(), (segment_size, local_buffer_size)
    assert store.setup(LOOPBACK, "P2PHANDSHAKE", *sizes, "tcp", "", master, **keywords) == 0
    return store


def python(source, *args):
    """Returns the command that runs a script, with the package imported as `mg`."""
    prelude = "import os, sys, time\nimport mooncake_go as mg\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(source), *map(str, args)]


def run(command, *, env=None, status=0, timeout=90, **options):
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Cluster:
    """Starts processes and stores, and ends them all when the test does."""

    def __init__(self, stack):
        self._stack = stack
        self._ports = free_port(), free_port()
        self.address, self.http_address = (f"{LOOPBACK}:{port}" for port in self._ports)
        self.master_flags = [
            f"--rpc_address={LOOPBACK}",
            f"--rpc_port={self._ports[0]}",
            f"--metrics_host={LOOPBACK}",
            f"--metrics_port={self._ports[1]}",
        ]

    def spawn(self, command, **options):
        process = self._stack.enter_context(subprocess.Popen(command, text=True, **options))
        self._stack.callback(process.kill)
        return process

    def start_master(self, *flags, command=(*CLI, "master")):
        process = self.spawn([*command, *self.master_flags, *flags])
        assert eventually(lambda: is_listening(self.address) and is_listening(self.http_address))
        return process

    def start_node(self, size="64MB", *flags, command=(*CLI, "node")):
        before = set(self.nodes())
        place = [f"--master_server_address={self.address}", f"--host={LOOPBACK}", "--port=0"]
        process = self.spawn([*command, *place, f"--global_segment_size={size}", *flags])
        assert eventually(lambda: set(self.nodes()) - before)
        assert eventually(lambda: not self._has_joining_node())
        return process

    def _has_joining_node(self):
        """The master lists a node before it gives it writes, or knows what it holds."""
        metrics = http_get(self.http_address, "/metrics")[1]
        return re.search(r'^mooncake_nodes\{state="joining"\} [1-9]', metrics, re.MULTILINE)

    def start_etcd(self, directory):
        """Returns its address, as stores take it."""
        address, peer = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
        flags = [
            f"--data-dir={directory}/etcd",
            f"--listen-client-urls=http://{address}",
            f"--advertise-client-urls=http://{address}",
            f"--listen-peer-urls=http://{peer}",
        ]
        self.spawn([ROOT / ".tools/etcd", "--unsafe-no-fsync", "--log-level=fatal", *flags])
        return f"etcd://{address}"

    def nodes(self):
        return http_get(self.http_address, "/get_all_segments")[1].split()

    def store(self, **settings):
        return self._stack.enter_context(mg.Store(self.address, host=LOOPBACK, **settings))
