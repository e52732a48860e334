"""Plays a trace against a store as an inference engine would, and checks every byte."""

import random

from ... import NoSpaceError, ReplicateConfig, Store
from .. import CommandError
from ..timing import Calls
from .trace import Request, Trace


class Contents:
    """Each block's bytes are its own window on one stretch of noise, so none need be built."""

    _STRIDE = 16

    def __init__(self, block_count: int, block_bytes: int) -> None:
        self._noise = random.Random(0).randbytes(block_count * self._STRIDE + block_bytes)
        self._view = memoryview(self._noise)
        self._block_bytes = block_bytes

    def of(self, block: int) -> memoryview:
        start = block * self._STRIDE
        return self._view[start : start + self._block_bytes]

    def matches(self, block: int, data: bytearray) -> bool:
        return self._noise.startswith(data, block * self._STRIDE)


class Driver:
    """Serves requests one at a time, and keeps the score."""

    def __init__(self, store: Store, trace: Trace, block_bytes: int) -> None:
        self.lookups, self.reads, self.writes = Calls(), Calls(), Calls()
        self.hit_tokens = 0
        self.refused_blocks = 0  # of requests that don't fit in the pool
        self._store = store
        self._trace = trace
        self._block_bytes = block_bytes
        self._contents = Contents(trace.block_count, block_bytes)
        self._blank = bytes(block_bytes)
        self._buffers: list[bytearray] = []

    def serve(self, request: Request) -> None:
        """Looks up every block, reads the leading run, and writes the blocks that are absent."""
        keys = [f"block-{block}" for block in request.blocks]
        found = self.lookups.timed(self._store.batch_exists, keys)
        self._read(request, keys, found)
        hit_tokens = self._trace.hit_tokens(request, _leading_run(found))
        self.hit_tokens += hit_tokens
        self._write(request, keys, [i for i, present in enumerate(found) if not present])
        if request.input_tokens:
            self._store.report_request(request.input_tokens, store_hit_tokens=hit_tokens)

    def _read(self, request: Request, keys: list[str], found: list[bool]) -> None:
        """Reads the leading run, and corrects `found` for blocks that have gone since."""
        run = _leading_run(found)
        if not run:
            return
        self._buffers += [bytearray(self._blank) for _ in range(run - len(self._buffers))]
        sizes = self.reads.timed(self._store.batch_get_into, keys[:run], self._buffers[:run])
        for i, size in enumerate(sizes):
            if size is None:
                found[i] = False
                continue
            buffer = self._buffers[i]
            if size != self._block_bytes or not self._contents.matches(request.blocks[i], buffer):
                raise CommandError(f"{keys[i]} came back with wrong bytes")
            # Prefixes repeat, so what is left here could pass for the next read.
            memoryview(buffer)[:] = self._blank
            self.reads.bytes += size

    def _write(self, request: Request, keys: list[str], absent: list[int]) -> None:
        if not absent:
            return
        tokens_in = self._trace.hit_tokens
        config = ReplicateConfig(
            token_counts=[tokens_in(request, i + 1) - tokens_in(request, i) for i in absent]
        )
        values = [self._contents.of(request.blocks[i]) for i in absent]
        try:
            outcomes = self.writes.timed(
                self._store.batch_put, [keys[i] for i in absent], values, config
            )
            stored = outcomes.count(True)
        except NoSpaceError as error:
            stored = error.outcomes.count(True)
            self.refused_blocks += len(absent) - stored - error.outcomes.count(False)
        self.writes.bytes += stored * self._block_bytes


def _leading_run(found: list[bool]) -> int:
    return [*found, False].index(False)
