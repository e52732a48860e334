"""Which prefixes a hybrid model can resume from, given the pages that a side pool has stored."""

from collections.abc import Sequence

from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolTransfer


def leading_run(present: Sequence[bool]) -> int:
    return [*present, False].index(False)


def restorable(transfer: PoolTransfer, present: Sequence[bool]) -> Sequence[int]:
    """Returns those prefixes' lengths in pages, shortest first."""
    match transfer.hit_policy:
        case PoolHitPolicy.ALL_PAGES:
            return range(1, leading_run(present) + 1)
        case PoolHitPolicy.BLOCK_GROUPS:
            # A block is stored under the hash of its last page.
            block = max(transfer.block_pages, 1)
            return range(block, block * leading_run(present[block - 1 :: block]) + 1, block)
        case PoolHitPolicy.TRAILING_PAGES:
            window = len(transfer.keys or ()) or 1
            lengths, run = [], 0
            for length, found in enumerate(present, start=1):
                run = run + 1 if found else 0
                if run >= min(window, length):
                    lengths.append(length)
            return lengths
    return []  # A policy newer than this code.
