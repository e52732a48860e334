"""Finds a prompt's stored runs without ever blocking the scheduler."""

import ctypes
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from ..._errors import StoreError
from ._link import Link, logger
from ._runs import HASH_BYTES, Run, object_key, shared_run
from ._settings import Settings


@dataclass(frozen=True)
class Lookup:
    _future: Future[list[Run] | None]
    _deadline: float

    def pending(self) -> bool:
        """Returns whether the answer is still worth waiting for."""
        return not self._future.done() and time.monotonic() < self._deadline

    def stored(self) -> list[Run] | None:
        """Returns the runs in order of start, or None if the store has not answered."""
        return self._future.result() if self._future.done() else None


class Finder:
    """Runs lookups in order, on one thread."""

    def __init__(self, link: Link, settings: Settings) -> None:
        self._link = link
        self._header_bytes = settings.blocks_per_object * HASH_BYTES
        self._timeout = settings.lookup_timeout
        self._thread = ThreadPoolExecutor(1, "mooncake_go-lookup")
        self._running_deadline = float("inf")

    def start(self, shards: Sequence[str], hashes: Sequence[bytes]) -> Lookup:
        now = time.monotonic()
        # Nobody waits behind a lookup that is itself overdue.
        deadline = now if now > self._running_deadline else now + self._timeout
        return Lookup(self._thread.submit(self._run, shards, hashes, deadline), deadline)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _run(
        self, shards: Sequence[str], hashes: Sequence[bytes], deadline: float
    ) -> list[Run] | None:
        if time.monotonic() >= deadline:
            return None
        self._running_deadline = deadline
        try:
            return self._find(shards, hashes)
        except StoreError:
            return None
        except Exception:
            logger.exception("A lookup failed")
            return None
        finally:
            self._running_deadline = float("inf")

    def _find(self, shards: Sequence[str], hashes: Sequence[bytes]) -> list[Run]:
        # Each shard is asked only about the starts that the shards before it have.
        headers: dict[int, list[bytes]] = {start: [] for start in range(len(hashes))}
        for shard in shards:
            found = self._read_headers([object_key(shard, hashes[start]) for start in headers])
            headers = {
                start: [*earlier, header]
                for (start, earlier), header in zip(headers.items(), found, strict=True)
                if header is not None
            }
        return [shared_run(hashes, start, found) for start, found in headers.items()]

    def _read_headers(self, keys: Sequence[str]) -> list[bytes | None]:
        size = self._header_bytes
        buffer = ctypes.create_string_buffer(len(keys) * size)
        addresses = [ctypes.addressof(buffer) + index * size for index in range(len(keys))]
        hits = self._link.read(keys, addresses, [(0, size)], counted=False)
        return [
            ctypes.string_at(address, size) if hit else None
            for address, hit in zip(addresses, hits, strict=True)
        ]
