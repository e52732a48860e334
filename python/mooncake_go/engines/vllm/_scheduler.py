"""The scheduler's half: decides what each request loads and saves."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..._config import WorkloadHints
from ..._errors import StoreError
from .._hints import is_session_id
from ._link import Link, logger
from ._lookup import Finder, Lookup
from ._messages import Load, Orders, Report, Save
from ._runs import Run, runs_to_load, runs_to_save
from ._settings import Settings
from ._shard import media_is_hashed

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.core.block_pool import BlockPool, KVCacheBlock
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.request import Request

# Once unfinished saves hold this share of vLLM's blocks, further prompts go unsaved.
_MAX_HELD_SHARE = 0.5


@dataclass
class _Prefill:
    """A request from its lookup until its prompt is computed. Preemption starts another."""

    request: Request
    preemptions: int
    hashes: Sequence[bytes]  # of the prompt's full blocks
    lookup: Lookup | None  # None if the store is of no use to this request
    local_tokens: int = 0
    offer: list[tuple[Run, int]] = field(default_factory=list)
    has_loaded: bool = False
    has_run: bool = False

    def stored(self) -> list[Run] | None:
        return None if self.lookup is None else self.lookup.stored()


@dataclass
class _Hold:
    """Blocks that vLLM must not reuse while workers save them."""

    blocks: list[KVCacheBlock]
    workers: int


class Scheduler:
    def __init__(
        self, settings: Settings, config: VllmConfig, pool: BlockPool, block_size: int
    ) -> None:
        self._settings = settings
        self._retention = settings.retention_policy()
        self._roles = config.kv_transfer_config
        self._workers: int = config.parallel_config.world_size
        self._media_is_hashed = media_is_hashed(config)
        self._pool = pool
        self._block_size = block_size
        self._shards: list[str] = []  # empty until the workers' first report
        self._link = Link(settings)
        self._finder = Finder(self._link, settings)
        self._prefills: dict[str, _Prefill] = {}
        self._holds: dict[int, _Hold] = {}
        self._save_ids = itertools.count()
        self._orders = Orders()

    def match(self, request: Request, local_tokens: int) -> int | None:
        """Returns how many tokens after `local_tokens` can be loaded, or None if not yet known."""
        if not self._shards:
            self._orders.name_shards = True
            return None
        prefill = self._prefills.get(request.request_id)
        if prefill is None or prefill.preemptions != request.num_preemptions:
            prefill = self._prefills[request.request_id] = self._begin(request)
        prefill.local_tokens = local_tokens
        if prefill.lookup is not None and prefill.lookup.pending():
            return None
        # vLLM asks again after a failed load, and the same offer would fail again.
        if prefill.has_loaded or not self._roles.is_kv_consumer:
            return 0
        start = local_tokens // self._block_size
        end = (request.num_tokens - 1) // self._block_size  # the last token must be computed
        prefill.offer = list(runs_to_load(prefill.stored() or (), start, end))
        return sum(run.end - first for run, first in prefill.offer) * self._block_size

    def load(self, request: Request, block_ids: list[int]) -> None:
        """Loads what `match` last offered."""
        prefill = self._prefills[request.request_id]
        prefill.has_loaded = True
        parts = [(run, block_ids[first : run.end]) for run, first in prefill.offer]
        self._orders.loads.append(Load(request.request_id, parts))

    def plan_step(self, step: SchedulerOutput) -> Orders:
        for request_id, new_tokens in step.num_scheduled_tokens.items():
            if (prefill := self._prefills.get(request_id)) is None:
                continue
            request = prefill.request
            if not prefill.has_run and not prefill.preemptions:
                self._report(prefill)
            prefill.has_run = True
            if request.num_computed_tokens + new_tokens >= request.num_prompt_tokens:
                (block_ids,) = step.kv_connector_block_state.get_block_ids(request_id)
                self._save(self._prefills.pop(request_id), block_ids)
        orders, self._orders = self._orders, Orders()
        return orders

    def receive(self, report: Report) -> None:
        if report.shards:
            self._shards = sorted({*self._shards, *report.shards})
        for save_id in report.ended_saves:
            hold = self._holds[save_id]
            hold.workers -= 1
            if not hold.workers:
                self._pool.free_blocks(reversed(self._holds.pop(save_id).blocks))

    def is_saving(self) -> bool:
        return bool(self._holds)

    def forget(self, request: Request) -> None:
        self._prefills.pop(request.request_id, None)

    def clear_store(self) -> bool:
        """Removes the tenant's objects, and returns whether they are gone for good."""
        try:
            with self._link.use() as store:
                store.remove_all()
        except StoreError as error:
            logger.warning("The store was not cleared: %s", error)
            return False
        return not self.is_saving()

    def close(self) -> None:
        self._finder.close()
        self._link.close()

    def _begin(self, request: Request) -> _Prefill:
        hashes = request.block_hashes[: request.num_prompt_tokens // self._block_size]
        cacheable = hashes and (self._media_is_hashed or not request.mm_features)
        lookup = self._finder.start(self._shards, hashes) if cacheable else None
        return _Prefill(request, request.num_preemptions, hashes, lookup)

    def _report(self, prefill: _Prefill) -> None:
        """Runs as the request is first computed, when vLLM has taken failed loads off its count."""
        request = prefill.request
        loaded = max(0, request.num_computed_tokens - prefill.local_tokens)
        if self._link.store is not None:
            self._link.store.report_request(
                request.num_prompt_tokens,
                gpu_hit_tokens=prefill.local_tokens,
                store_hit_tokens=loaded if prefill.has_loaded else 0,
            )

    def _save(self, prefill: _Prefill, block_ids: list[int]) -> None:
        stored = prefill.stored()
        if stored is None or not self._roles.is_kv_producer:
            return
        held = sum(len(hold.blocks) for hold in self._holds.values())
        if held > _MAX_HELD_SHARE * self._pool.num_gpu_blocks:
            return
        runs = runs_to_save(stored, prefill.hashes, self._settings.blocks_per_object)
        parts = [(run, block_ids[run.start : run.end]) for run in runs]
        if not parts:
            return
        blocks = [self._pool.blocks[block_id] for _, ids in parts for block_id in ids]
        self._pool.touch(blocks)
        save_id = next(self._save_ids)
        self._holds[save_id] = _Hold(blocks, self._workers)
        group_shard = self._shards[0] if len(self._shards) > 1 else None
        self._orders.saves.append(Save(save_id, parts, self._hints(prefill.request), group_shard))

    def _hints(self, request: Request) -> WorkloadHints:
        session_id = request.session_id if is_session_id(request.session_id) else ""
        params = request.kv_transfer_params
        explicit = params.get("retention_priority") if isinstance(params, dict) else None
        return WorkloadHints(session_id, self._retention.retention(request.priority, explicit))
