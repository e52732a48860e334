"""How the pages of a host pool become objects.

An object is one page of one rank: K and V of every layer, in the order of the host pool.

With `tp_lcm_size`, servers of different TP sizes share pages. A page's heads are cut into that
many slices, and a rank's object is its slices in order, each K then V. A rank then takes its
slices from whichever TP size wrote the page: a range of one larger object, or several smaller.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import torch
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, PoolName, l3_page_span
from sglang.srt.mem_cache.pool_host import HostKVCache
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost

_SPANS_PER_SLICE = 2  # K and V


class Spans(NamedTuple):
    """Pieces of host memory, in order."""

    pointers: list[int]
    sizes: list[int]


class Read(NamedTuple):
    key: str
    into: Spans
    offset: int | None  # None if the spans take the whole object

    def offsets(self) -> list[int]:
        """Returns where in the object each span's bytes begin."""
        return list(accumulate(self.into.sizes[:-1], initial=self.offset or 0))


class Shard(NamedTuple):
    """One rank's objects, and the part of our page that each of them holds."""

    key_prefix: str
    spans: slice = slice(None)
    offset: int | None = None

    def read(self, page_hash: str, page: Spans) -> Read:
        into = Spans(page.pointers[self.spans], page.sizes[self.spans])
        return Read(self.key_prefix + page_hash, into, self.offset)


class PoolLayout:
    """The keys and the memory of one host pool's pages, on one rank.

    Attributes:
        sources: The sets of shards that each make up a page, this rank's own first.
        own: The shard that this rank writes.
        is_shared: Whether every TP rank reads the same objects.
        page_bytes: The size of a page on this rank.
    """

    def __init__(
        self, namespace: str, name: str, pool: HostKVCache, config: HiCacheStorageConfig
    ) -> None:
        self._pool = pool
        self.is_shared: bool = config.is_rank_replicated and not _is_per_rank(name, pool)
        sliced = config.tp_lcm_size and pool.layout == "page_head" and name == PoolName.KV
        self._slices: int = config.tp_lcm_size // config.tp_size if sliced else 0

        # This also has the pool refuse, at start-up, a layout that it can't give pointers into.
        (page,) = self.locate(torch.arange(l3_page_span(pool)), 1)
        self.page_bytes = sum(page.sizes)

        # Whatever changes a page's bytes is in its key.
        dtype = str(getattr(pool, "dtype", "mixed")).removeprefix("torch.")
        size = self.page_bytes // (self._slices or 1)
        stem = (
            f"{namespace}/{name}-{pool.layout}-{dtype}-{size}B"
            f"/pp{config.pp_rank}of{config.pp_size}@{getattr(pool, 'start_layer', 0)}"
            f"/cp{config.attn_cp_rank}of{config.attn_cp_size}"
        )
        if sliced:
            tp_sizes = [n for n in range(1, config.tp_lcm_size + 1) if config.tp_lcm_size % n == 0]
            tp_sizes.sort(key=lambda tp_size: tp_size != config.tp_size)
            self.sources = [_shards(stem, config, tp_size, size) for tp_size in tp_sizes]
        else:
            ranks = "all" if self.is_shared else f"{config.tp_rank}of{config.tp_size}"
            self.sources = [[Shard(f"{stem}/tp{ranks}/")]]
        (self.own,) = self.sources[0]

    def locate(self, host_indices: torch.Tensor, page_count: int) -> list[Spans]:
        """Returns the memory of each page."""
        if len(host_indices) != page_count * l3_page_span(self._pool):
            raise ValueError(f"{len(host_indices)} host slots are not {page_count} pages")
        if self._slices:
            meta = self._pool.get_split_heads_page_buffer_meta(host_indices, self._slices)
        else:
            meta = self._pool.get_page_buffer_meta(host_indices)
        pointers, sizes = meta
        step = len(pointers) // page_count
        return [
            Spans(pointers[at : at + step], sizes[at : at + step])
            for at in range(0, len(pointers), step)
        ]


def _shards(stem: str, config: HiCacheStorageConfig, tp_size: int, slice_bytes: int) -> list[Shard]:
    """Returns the shards that hold this rank's slices, as a server of `tp_size` writes them."""
    our_width, their_width = config.tp_lcm_size // config.tp_size, config.tp_lcm_size // tp_size
    ours = range(config.tp_rank * our_width, (config.tp_rank + 1) * our_width)
    shards = []
    for rank in range(ours[0] // their_width, ours[-1] // their_width + 1):
        theirs = range(rank * their_width, (rank + 1) * their_width)
        both = range(max(ours.start, theirs.start), min(ours.stop, theirs.stop))
        first_span = _SPANS_PER_SLICE * ours.index(both.start)
        shards.append(
            Shard(
                f"{stem}/tp{rank}of{tp_size}in{config.tp_lcm_size}/",
                slice(first_span, first_span + _SPANS_PER_SLICE * len(both)),
                None if both == theirs else slice_bytes * theirs.index(both.start),
            )
        )
    return shards


def _is_per_rank(name: str, pool: HostKVCache) -> bool:
    """Whether ranks hold different bytes in this pool even though they share their KV."""
    is_draft = name in (PoolName.DRAFT, PoolName.DRAFT_SWA)
    return bool(name == PoolName.MAMBA or (is_draft and isinstance(pool, MHATokenToKVPoolHost)))
