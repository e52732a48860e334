"""How blocks are grouped into objects, and found again.

An object holds one shard of a run of consecutive blocks:

    key:    <shard>/<hash of the run's first block>
    value:  header (the hash of each block, padded with zeros) | block | block | ...

A lookup reads the header under every block hash of a prompt, in one batch. Keys exist only where
runs start, and a header tells how far its run follows the prompt. A prompt that leaves a run
midway loads the part that it shares, and saves a new run from there: the objects form a radix
tree, which needs no index that could be evicted apart from them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

HASH_BYTES = 32


@dataclass(frozen=True)
class Run:
    """Consecutive blocks of a prompt, which are the leading blocks of one object."""

    start: int  # the position of the first block in the prompt
    hashes: Sequence[bytes]

    @property
    def end(self) -> int:
        return self.start + len(self.hashes)

    def key(self, shard: str) -> str:
        return object_key(shard, self.hashes[0])

    def header(self) -> bytes:
        """Returns what the object's header starts with."""
        return b"".join(map(_slot, self.hashes))


def _slot(block_hash: bytes) -> bytes:
    return block_hash.ljust(HASH_BYTES, b"\0")


def object_key(shard: str, first_hash: bytes) -> str:
    return f"{shard}/{first_hash.hex()}"


def shared_run(hashes: Sequence[bytes], start: int, headers: Sequence[bytes]) -> Run:
    """Returns the prompt's blocks from `start` that all these headers list."""
    shared = []
    for index, block_hash in enumerate(hashes[start : start + len(headers[0]) // HASH_BYTES]):
        if not all(header.startswith(_slot(block_hash), index * HASH_BYTES) for header in headers):
            break
        shared.append(block_hash)
    return Run(start, shared)


def runs_to_load(stored: Sequence[Run], start: int, end: int) -> Iterator[tuple[Run, int]]:
    """Covers the blocks from `start` towards `end`, up to the first gap.

    Yields each run, cut at `end`, with the position of the first block to load from it.
    `stored` is in order of start.
    """
    position = start
    for run in stored:
        if run.start > position or position >= end:
            return
        if run.end > position:
            yield Run(run.start, run.hashes[: end - run.start]), position
            position = run.end


def runs_to_save(stored: Sequence[Run], hashes: Sequence[bytes], limit: int) -> Iterator[Run]:
    """Groups the blocks that no stored run holds.

    Runs end at multiples of `limit`, so that engines which save one prefix at once agree on keys.
    """
    held = {position for run in stored for position in range(run.start, run.end)}
    for (is_held, _), group in groupby(range(len(hashes)), lambda p: (p in held, p // limit)):
        if not is_held:
            positions = list(group)
            yield Run(positions[0], hashes[positions[0] : positions[-1] + 1])
