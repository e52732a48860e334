"""The storage backend, which moves pages straight between SGLang's host pools and the store."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from typing import NoReturn

import torch
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorage,
    HiCacheStorageConfig,
    PoolName,
    PoolTransfer,
    PoolTransferResult,
)
from sglang.srt.mem_cache.pool_host import HostKVCache
from sglang.srt.observability.metrics_collector import StorageMetrics

from ..._config import ReplicateConfig
from ._layout import PoolLayout, Shard
from ._link import Link, logger
from ._page_hints import PageHints
from ._prefixes import leading_run, restorable
from ._settings import open_store

_KV = str(PoolName.KV)
_GIB = 1 << 30


class MooncakeGoStorage(HiCacheStorage):  # type: ignore[misc]
    """A `dynamic` HiCache backend. docs/sglang.md has its settings.

    Lookups, reads and writes never raise: a failure is a miss, or a page that was not stored.
    """

    rank_keyed_mha_drafts = True

    def __init__(self, config: HiCacheStorageConfig, factory_arguments: object = None) -> None:
        settings = config.extra_config
        if not settings.get("interface_v1"):
            raise ValueError('the backend needs "interface_v1": 1 in its extra config')
        # Each CP rank has keys of its own, which a single elected writer would leave unwritten.
        self.requires_rank_local_backup = config.attn_cp_size > 1
        self.hints = PageHints(settings)
        self._config = config
        self._namespace = f"{settings.get('key_prefix', '')}sglang/{config.model_name}"
        # One rank labels objects with tokens and reports requests, so that each counts once.
        self._is_first_rank = not (config.tp_rank or config.pp_rank or config.attn_cp_rank)
        self._page_tokens = 0
        # None is a pool that only hands out indices, while side pools hold the bytes.
        self._layouts: dict[str, PoolLayout | None] = {}
        self._metrics = StorageMetrics()
        self._link = Link(lambda: open_store(config), logger)

    def register_mem_pool_host(self, mem_pool_host: HostKVCache) -> None:
        super().register_mem_pool_host(mem_pool_host)
        self._page_tokens = mem_pool_host.page_size if self._is_first_rank else 0
        if mem_pool_host.kv_buffer is None:
            self._layouts[_KV] = None
        else:
            self._layouts[_KV] = PoolLayout(self._namespace, _KV, mem_pool_host, self._config)

    def register_mem_host_pool_v2(self, host_pool: HostKVCache, host_pool_name: str) -> None:
        if (name := str(host_pool_name)) != _KV:
            self._layouts[name] = PoolLayout(self._namespace, name, host_pool, self._config)

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def batch_exists(self, keys: list[str], extra_info: object = None) -> int:
        return leading_run(self._attempt(self._find, _KV, keys))

    def batch_exists_v2(
        self,
        keys: list[str],
        pool_transfers: list[PoolTransfer] | None = None,
        extra_info: object = None,
    ) -> PoolTransferResult:
        keys = keys[: self.batch_exists(keys)]
        if not keys:
            return PoolTransferResult(0, {}, [])
        longest = {_KV: len(keys)}
        agreed = set(range(1, len(keys) + 1))
        for transfer in pool_transfers or ():
            lengths = restorable(transfer, self._attempt(self._find, transfer.name, keys))
            longest[transfer.name] = max(lengths, default=0)
            agreed.intersection_update(lengths)
        return PoolTransferResult(max(agreed, default=0), longest, sorted(agreed))

    def batch_get_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: object = None
    ) -> list[bool]:
        return self._attempt(self._read, _KV, keys, host_indices)

    def batch_set_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: object = None
    ) -> list[bool]:
        return self._attempt(self._write, _KV, keys, host_indices)

    def batch_get_v2(
        self, transfers: list[PoolTransfer], extra_info: object = None
    ) -> dict[str, list[bool]]:
        return self._attempt_each(self._read, transfers)

    def batch_set_v2(
        self, transfers: list[PoolTransfer], extra_info: object = None
    ) -> dict[str, list[bool]]:
        return self._attempt_each(self._write, transfers)

    def _refuse_copy(self, *arguments: object, **keywords: object) -> NoReturn:
        raise NotImplementedError("pages move only through the v1 and v2 calls")

    # The base class demands these, and SGLang calls them only without interface_v1.
    get = set = batch_get = batch_set = _refuse_copy

    def report_request(self, prompt: int, *, gpu: int, host: int, store: int) -> None:
        """Records a request's tokens and hits. It never blocks, so the scheduler may call it."""
        if self._is_first_rank and self._link.store is not None:
            self._link.store.report_request(
                prompt, gpu_hit_tokens=gpu, host_hit_tokens=host, store_hit_tokens=store
            )

    def get_stats(self) -> StorageMetrics:
        """Returns the pages and GiB/s of each transfer since the last call."""
        metrics, self._metrics = self._metrics, StorageMetrics()
        return metrics

    def clear(self) -> None:
        """Empties the tenant. It raises if it can't: the caller must know that old KV remains."""
        self._link.open().remove_all()

    def close(self) -> None:
        self._link.close()

    def _attempt(
        self, step: Callable[..., list[bool]], pool: str, hashes: Sequence[str], *arguments: object
    ) -> list[bool]:
        """Returns the step's result for each page. An exception would end SGLang's thread."""
        try:
            layout = self._layouts[pool]
            if layout is None or not hashes:
                return [True] * len(hashes)
            return step(layout, hashes, *arguments)
        except Exception:
            logger.exception("Giving up on %d pages of the %s pool", len(hashes), pool)
            return [False] * len(hashes)

    def _attempt_each(
        self, step: Callable[..., list[bool]], transfers: list[PoolTransfer]
    ) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for transfer in transfers:
            done = self._attempt(step, transfer.name, transfer.keys or (), transfer.host_indices)
            results.setdefault(transfer.name, []).extend(done)
        return results

    def _choose_sources(self, layout: PoolLayout, hashes: Sequence[str]) -> dict[str, list[Shard]]:
        """Returns the shards to read for each page that is stored."""
        chosen: dict[str, list[Shard]] = {}
        for shards in layout.sources:
            wanted = [page_hash for page_hash in hashes if page_hash not in chosen]
            keys = [shard.key_prefix + page_hash for page_hash in wanted for shard in shards]
            found = iter(self._link.exist(keys))
            for page_hash in wanted:
                if False not in list(islice(found, len(shards))):
                    chosen[page_hash] = shards
        return chosen

    def _find(self, layout: PoolLayout, hashes: Sequence[str]) -> list[bool]:
        chosen = self._choose_sources(layout, hashes)
        return [page_hash in chosen for page_hash in hashes]

    def _read(self, layout: PoolLayout, hashes: Sequence[str], slots: torch.Tensor) -> list[bool]:
        began = time.perf_counter()
        chosen = self._choose_sources(layout, hashes) if len(layout.sources) > 1 else {}
        plans = [
            [shard.read(page_hash, page) for shard in chosen.get(page_hash, [layout.own])]
            for page_hash, page in zip(hashes, layout.locate(slots, len(hashes)), strict=True)
        ]
        counted = not layout.is_shared or self._config.tp_rank == 0
        filled = iter(self._link.read([read for plan in plans for read in plan], counted=counted))
        done = [False not in list(islice(filled, len(plan))) for plan in plans]
        metrics = self._metrics
        self._measure(metrics.prefetch_pgs, metrics.prefetch_bandwidth, layout, sum(done), began)
        return done

    def _write(self, layout: PoolLayout, hashes: Sequence[str], slots: torch.Tensor) -> list[bool]:
        began = time.perf_counter()
        pages = layout.locate(slots, len(hashes))
        tokens = self._page_tokens if layout is self._layouts[_KV] else 0
        done: list[bool] = []
        # A put has one set of hints.
        for hints, group in groupby(hashes, self.hints.__getitem__):
            run = list(group)
            config = ReplicateConfig(
                workload_hints=hints,
                # A page is of no use without its other ranks and pools.
                group_ids=[f"{self._namespace}/{page_hash}" for page_hash in run],
                token_counts=[tokens] * len(run),
            )
            keys = [layout.own.key_prefix + page_hash for page_hash in run]
            done += self._link.write(keys, pages[len(done) : len(done) + len(run)], config)
        metrics = self._metrics
        self._measure(metrics.backup_pgs, metrics.backup_bandwidth, layout, sum(done), began)
        return done

    def _measure(
        self, counts: list[int], rates: list[float], layout: PoolLayout, pages: int, began: float
    ) -> None:
        # Without metrics nobody calls get_stats, and the lists would grow for ever.
        if pages and self._config.enable_storage_metrics:
            counts.append(pages)
            rates.append(pages * layout.page_bytes / _GIB / (time.perf_counter() - began))
