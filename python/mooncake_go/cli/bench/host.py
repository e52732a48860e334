"""What this host can do without a store, and what its kernel counts."""

import contextlib
import socket
import statistics
import struct
import threading
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .memory import Buffers

_SAMPLES = 3
_ROUND_TRIPS = 1000
# struct tcp_info, as far as tcpi_bytes_received.
_TCP_INFO = struct.Struct("128xQ")


@dataclass(frozen=True, slots=True)
class Limits:
    copy_gb_per_second: float  # one thread's, or from pinned memory to a device
    tcp_gb_per_second: float  # one stream over loopback, between host buffers
    round_trip_us: float


def measure_limits(buffers: Buffers, on_host: Buffers) -> Limits:
    def median(call: Callable[[], None], samples: int) -> float:
        return statistics.median(timeit.repeat(call, number=1, repeat=samples))

    copy_seconds = median(buffers.copy, _SAMPLES)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as link,
    ):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(
            target=_send_as_asked, args=(server.accept()[0], on_host.source), daemon=True
        ).start()

        def pull(size: int) -> None:
            link.sendall(size.to_bytes(8, "little"))
            got = 0
            while got < size:  # One call moves at most 2 GiB.
                got += link.recv_into(on_host.target[got:size], 0, socket.MSG_WAITALL)

        return Limits(
            round(buffers.size / copy_seconds / 1e9, 3),
            round(on_host.size / median(lambda: pull(on_host.size), _SAMPLES) / 1e9, 3),
            round(median(lambda: pull(64), _ROUND_TRIPS) * 1e6, 1),
        )


def _send_as_asked(link: socket.socket, source: memoryview) -> None:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with link, contextlib.suppress(ConnectionError):
        while request := link.recv(8, socket.MSG_WAITALL):
            link.sendall(source[: int.from_bytes(request, "little")])


def tcp_bytes_received() -> dict[str, int]:
    """Returns the bytes that each of this process's TCP connections has received."""
    received = {}
    for entry in Path("/proc/self/fd").iterdir():
        # Most descriptors are something else. The one that lists them has gone by now.
        with contextlib.suppress(OSError):
            if (name := str(entry.readlink())).startswith("socket:"):
                with socket.fromfd(int(entry.name), socket.AF_INET, socket.SOCK_STREAM) as link:
                    info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                received[name] = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))[0]
    return received


def disk_bytes_read(pid: int) -> int:
    """Returns the bytes that a process and this one have had read from storage."""
    lines = "".join(Path(f"/proc/{who}/io").read_text() for who in (pid, "self")).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("read_bytes:"))
