"""A master and a node on loopback, each in a process of its own."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator

from ... import Store
from ..._engine import Daemon
from .. import CommandError

_SHUTDOWN_SECONDS = 10


@contextlib.contextmanager
def cluster(segment_bytes: int, **master_flags: object) -> Iterator[Store]:
    """Yields a client that lends no memory itself."""
    with (
        _daemon("master", **master_flags) as master,
        _daemon(
            "node",
            master_server_address=master["address"],
            host="127.0.0.1",
            port=0,
            global_segment_size=segment_bytes,
        ),
        Store(master["address"]) as store,
    ):
        yield store


@contextlib.contextmanager
def _daemon(daemon: Daemon, **flags: object) -> Iterator[dict[str, str]]:
    command = [sys.executable, "-m", f"{__package__}.tether", daemon]
    command += [f"--{name}={value}" for name, value in flags.items()]
    # In a session of its own it is spared Ctrl-C, and stops in its turn.
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    try:
        assert process.stdout is not None
        description = json.loads(process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in description:
            raise CommandError(f"the {daemon} did not start: {description['error']}")
        yield description
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_SHUTDOWN_SECONDS)
        process.kill()
        process.wait()
