"""The token hit rates that other eviction policies would reach on a trace."""

import heapq
from collections import OrderedDict
from collections.abc import Container
from itertools import takewhile

from .trace import Request, Trace


def _hit_tokens(trace: Trace, request: Request, pool: Container[int]) -> int:
    return trace.hit_tokens(request, sum(1 for _ in takewhile(pool.__contains__, request.blocks)))


def lru(trace: Trace, capacity: int) -> float:
    """Evicts the block that was used longest ago."""
    pool: OrderedDict[int, None] = OrderedDict()
    hit_tokens = 0
    for request in trace.requests:
        hit_tokens += _hit_tokens(trace, request, pool)
        for block in request.blocks:
            pool[block] = None
            pool.move_to_end(block)
        while len(pool) > capacity:
            pool.popitem(last=False)
    return hit_tokens / trace.input_tokens


def optimum(trace: Trace, capacity: int) -> float:
    """Evicts the block that is next used furthest ahead, as only Belady's oracle can."""
    uses = [block for request in trace.requests for block in request.blocks]
    next_use = [0] * len(uses)
    upcoming = [len(uses)] * trace.block_count
    for position in reversed(range(len(uses))):
        block = uses[position]
        next_use[position], upcoming[block] = upcoming[block], position

    pool: set[int] = set()
    # A block's outdated entries lie in the past, so they never rise above its current one.
    furthest: list[tuple[int, int]] = []
    hit_tokens = position = 0
    for request in trace.requests:
        hit_tokens += _hit_tokens(trace, request, pool)
        for block in request.blocks:
            pool.add(block)
            heapq.heappush(furthest, (-next_use[position], block))
            position += 1
        while len(pool) > capacity:
            pool.discard(heapq.heappop(furthest)[1])
    return hit_tokens / trace.input_tokens
