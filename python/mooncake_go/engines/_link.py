"""The connection to a store that may be down."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import _abi
from .._errors import DeadlineError, StoreError, UnreachableError, error_for
from .._store import Store

DEFAULT_TIMEOUT_SECONDS = 5
NO_ANSWER = frozenset({_abi.UNREACHABLE, _abi.TIMEOUT})

# After the store fails to answer, calls fail at once for this long, so that a queue of transfers
# costs one timeout and not one each.
_REST_SECONDS = 1.0


def default_master() -> str:
    return os.environ.get("MOONCAKE_MASTER") or "127.0.0.1:50051"


class BaseLink:
    """Tries to open the store on each use until it opens. Threads may share one.

    Make it only after the engine has forked. An open store finds its way back to a restarted
    master by itself.
    """

    def __init__(self, open_store: Callable[[], Store], log: logging.Logger) -> None:
        """Opens the store if it is up. A bad setting raises, and so stops the engine's start."""
        self.store: Store | None = None
        self._open_store = open_store
        self._log = log
        self._opening = threading.Lock()
        self._closed = False
        self._failed_at: float | None = None  # None while the store answers
        self._explained: set[int] = set()
        try:
            self.open()
        except (UnreachableError, DeadlineError) as error:
            self._rest(error)

    def open(self) -> Store:
        with self._opening:
            if self._closed:
                raise error_for(_abi.CLOSED, "the store is closed")
            if self.store is None:
                self.store = self._open_store()
            return self.store

    def close(self) -> None:
        """Ends the calls in flight."""
        with self._opening:
            self._closed = True
            if self.store is not None:
                self.store.close()

    @contextmanager
    def use(self) -> Iterator[Store]:
        """Lends the store, or raises a StoreError. It may block, up to the store's timeout."""
        failed_at = self._failed_at
        if failed_at is not None and time.monotonic() < failed_at + _REST_SECONDS:
            raise error_for(_abi.UNREACHABLE, "the store did not answer a moment ago")
        try:
            yield self.open()
        except StoreError as error:
            if error.code not in (*NO_ANSWER, _abi.CLOSED):
                self.explain(error.code, error)
            if error.code in NO_ANSWER or self.store is None:
                self._rest(error)
            raise
        if failed_at is not None:
            self._failed_at = None
            self._log.info("The store answers again")

    def explain(self, code: int, cause: object) -> None:
        """Warns of the first refusal of each kind. To an engine, all are mere misses."""
        if code not in self._explained:
            self._explained.add(code)
            self._log.warning("The store refused a call, and repeats won't be logged: %s", cause)

    def _rest(self, cause: StoreError) -> None:
        if self._failed_at is None:
            self._log.warning("Serving without the store until it answers: %s", cause)
        self._failed_at = time.monotonic()
