"""The connection to a store that may be down."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from ... import _abi
from ..._config import ReplicateConfig, put_options
from ..._errors import DeadlineError, StoreError, UnreachableError
from ..._store import Store
from ._layout import Read, Spans

# After the store fails to answer, calls miss at once for this long, so that a queue of transfers
# costs one timeout and not one each.
_REST_SECONDS = 1.0

_STORED = frozenset({_abi.OK, _abi.EXISTS})
_NO_ANSWER = frozenset({_abi.UNREACHABLE, _abi.TIMEOUT})

_log = logging.getLogger("mooncake_go")


class Link:
    """Makes calls that miss while the store is down. Threads may share one.

    A store that is down at first is opened by a later call. An open store finds its way back
    to a restarted master by itself.
    """

    def __init__(self, open_store: Callable[[], Store]) -> None:
        self.store: Store | None = None
        self._open_store = open_store
        self._opening = threading.Lock()
        self._failed_at: float | None = None  # None while the store answers
        self._explained = {*_STORED, *_NO_ANSWER}  # the codes that need no warning, or had one
        # Any other error is a bad setting, which should stop the server's start.
        try:
            self.open()
        except (UnreachableError, DeadlineError) as error:
            self._rest(error)

    def open(self) -> Store:
        with self._opening:
            if self.store is None:
                self.store = self._open_store()
            return self.store

    def close(self) -> None:
        if self.store is not None:
            self.store.close()

    def exist(self, keys: Sequence[str]) -> list[bool]:
        sizes = self._call(len(keys), lambda store: store._handle.lookup(keys))
        return [size >= 0 for size in sizes]

    def read(self, reads: Sequence[Read], *, counted: bool) -> list[bool]:
        """Returns which reads were filled."""
        keys = [read.key for read in reads]
        pointers = [read.into.pointers for read in reads]
        sizes = [read.into.sizes for read in reads]
        # One call is all ranges or all whole objects.
        ranged = any(read.offset is not None for read in reads)
        offsets = [read.offsets() for read in reads] if ranged else None
        flags = _abi.EXACT_RANGES | (0 if counted else _abi.UNCOUNTED)
        filled = self._call(
            len(keys), lambda store: store._handle.get_to(keys, pointers, sizes, offsets, flags)
        )
        return [got == sum(wanted) for got, wanted in zip(filled, sizes, strict=True)]

    def write(
        self, keys: Sequence[str], values: Sequence[Spans], config: ReplicateConfig
    ) -> list[bool]:
        """Returns which keys are stored now, whoever wrote them."""
        pointers = [value.pointers for value in values]
        sizes = [value.sizes for value in values]
        options = put_options(config, 0)

        def put(store: Store) -> list[int]:
            _, codes, cause = store._handle.put_from(keys, pointers, sizes, options)
            # SGLang logs each failed write, but not why.
            if not self._explained.issuperset(codes):
                self._explained.update(codes)
                _log.warning("Pages were not stored: %s", cause)
            return codes

        return [code in _STORED for code in self._call(len(keys), put)]

    def _call(self, count: int, call: Callable[[Store], list[int]]) -> list[int]:
        """Makes a call that gives a size or a code for each of `count` keys."""
        failed_at = self._failed_at
        if not count or (failed_at is not None and time.monotonic() < failed_at + _REST_SECONDS):
            return [_abi.UNREACHABLE] * count
        try:
            results = call(self.open())
        except StoreError as error:
            self._rest(error)
            return [error.code] * count
        if _NO_ANSWER.issuperset(results):
            self._rest("the master or a node is down or slow")
        elif failed_at is not None:
            self._failed_at = None
            _log.info("The store answers again")
        return results

    def _rest(self, cause: object) -> None:
        if self._failed_at is None:
            _log.warning("Serving without the store until it answers: %s", cause)
        self._failed_at = time.monotonic()
