"""The connection to a store that may be down."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from vllm.logger import init_logger

from ... import _abi
from ..._errors import DeadlineError, StoreError, UnreachableError, error_for
from ..._store import Store
from ._settings import Settings

# After the store fails to answer, calls fail at once for this long, so that a queue of transfers
# costs one timeout and not one each.
_REST_SECONDS = 1.0

logger = init_logger("vllm.mooncake_go")  # vLLM shows only the loggers under its own


class Link:
    """Tries to open the store on each use until it opens. Make it only after vLLM has forked.

    An open store finds its way back to a restarted master by itself.
    """

    def __init__(self, settings: Settings, segment_size: int | str = 0) -> None:
        self._settings = settings
        self._segment_size = segment_size
        self._opening = threading.Lock()
        self._failed_at: float | None = None  # None while the store answers
        self.store: Store | None = None

    @contextmanager
    def use(self) -> Iterator[Store]:
        """Lends the store, or raises a StoreError. It may block, up to the store's timeout."""
        failed_at = self._failed_at
        if failed_at is not None and time.monotonic() < failed_at + _REST_SECONDS:
            raise error_for(_abi.UNREACHABLE)
        try:
            yield self._open()
        except StoreError as error:
            if self.store is None or isinstance(error, UnreachableError | DeadlineError):
                if self._failed_at is None:
                    logger.warning("Serving without the store until it answers: %s", error)
                self._failed_at = time.monotonic()
            raise
        if failed_at is not None:
            logger.info("The store answers again")
            self._failed_at = None

    def open_early(self) -> None:
        """Opens the store if it is up. A bad setting raises here, and so stops vLLM's start."""
        with suppress(UnreachableError, DeadlineError), self.use():
            pass

    def read(
        self,
        keys: Sequence[str],
        addresses: Sequence[int],
        ranges: Sequence[tuple[int, int]],
        *,
        counted: bool,
    ) -> list[bool]:
        """Reads each key's (offset, length) ranges to the same offsets from its address.

        Returns which keys were read. Unlike `Store.get`, it raises if the store doesn't answer.
        """
        offsets, lengths = zip(*ranges, strict=True)
        pointers = [[address + offset for offset in offsets] for address in addresses]
        flags = _abi.EXACT_RANGES | (0 if counted else _abi.UNCOUNTED)
        with self.use() as store:
            results = store._handle.get_to(
                keys, pointers, [lengths] * len(keys), [offsets] * len(keys), flags
            )
            for code in (_abi.UNREACHABLE, _abi.TIMEOUT):
                if code in results:
                    raise error_for(code, f"no answer from the cluster at {store.master_address}")
        return [result >= 0 for result in results]

    def close(self) -> None:
        """Ends the calls in flight."""
        with self._opening:
            if self.store is not None:
                self.store.close()

    def _open(self) -> Store:
        with self._opening:
            if self.store is None:
                settings = self._settings
                self.store = Store(
                    settings.master,
                    segment_size=self._segment_size,
                    host=settings.host,
                    protocol=settings.protocol,
                    devices=settings.devices,
                    tenant=settings.tenant,
                    timeout=settings.timeout,
                )
            return self.store
