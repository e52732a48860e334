"""vLLM's connector interface, handed on to the half that each call belongs to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorRole
from vllm.v1.kv_cache_interface import group_kernel_blocks

from ._link import logger
from ._messages import Orders, Report
from ._scheduler import Scheduler
from ._settings import Settings
from ._shard import check_supported, this_shard
from ._stats import Metrics, Stats
from ._worker import Worker

if TYPE_CHECKING:
    import torch
    from vllm.config import VllmConfig
    from vllm.v1.core.block_pool import BlockPool
    from vllm.v1.core.kv_cache_manager import KVCacheBlocks
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.kv_cache_interface import KVCacheConfig
    from vllm.v1.outputs import KVConnectorOutput
    from vllm.v1.request import Request


class MooncakeGoConnector(KVConnectorBase_V1):
    """Saves prompts' KV to the store, and loads the prefixes that later prompts share."""

    # Each process has one of these, from when vLLM hands it the cache.
    _scheduler: Scheduler
    _worker: Worker

    def __init__(
        self, vllm_config: VllmConfig, role: KVConnectorRole, kv_cache_config: KVCacheConfig
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        check_supported(vllm_config, kv_cache_config)
        config = self._kv_transfer_config
        self._settings = Settings.parse(config.kv_connector_extra_config)
        (self._group,) = kv_cache_config.kv_cache_groups
        self._block_size = self._group.kv_cache_spec.block_size
        if role == KVConnectorRole.SCHEDULER and config.kv_load_failure_policy != "recompute":
            logger.warning(
                "A request will fail if the store loses its blocks between lookup and load. "
                'Set "kv_load_failure_policy": "recompute" in --kv-transfer-config.'
            )

    @property
    def requires_kv_delivery(self) -> bool:
        return False  # a lost save is only a later miss

    def shutdown(self) -> None:
        for half in ("_scheduler", "_worker"):
            if hasattr(self, half):
                getattr(self, half).close()

    # The scheduler's calls

    def bind_gpu_block_pool(self, gpu_block_pool: BlockPool) -> None:
        self._scheduler = Scheduler(
            self._settings, self._vllm_config, gpu_block_pool, self._block_size
        )

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._scheduler.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(
        self, request: Request, blocks: KVCacheBlocks, num_external_tokens: int
    ) -> None:
        if num_external_tokens:
            self._scheduler.load(request, blocks.get_block_ids()[0])

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> Orders:
        return self._scheduler.plan_step(scheduler_output)

    def update_connector_output(self, connector_output: KVConnectorOutput) -> None:
        if report := connector_output.kv_connector_worker_meta:
            self._scheduler.receive(report)

    def request_finished(self, request: Request, block_ids: list[int]) -> tuple[bool, None]:
        self._scheduler.forget(request)
        return False, None  # a save holds its own references to blocks

    def has_pending_push_work(self) -> bool:
        return self._scheduler.is_saving()

    def has_pending_block_frees(self) -> bool:
        return self._scheduler.is_saving()

    def reset_cache(self) -> bool:
        return self._scheduler.clear_store()

    # A worker's calls

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        cache = self._kv_cache_config
        layers = [
            group_kernel_blocks(kv_caches[name], cache.num_blocks)
            for name in self._group.layer_names
        ]
        shard = this_shard(self._vllm_config, cache, layers, self._settings)
        logger.info("This worker's keys start with %s", shard.name)
        self._worker = Worker(self._settings, shard, layers, self._block_size)

    def start_load_kv(self, forward_context: object, **kwargs: object) -> None:
        self._worker.start_loads(self._get_connector_metadata().loads)

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only after its whole load has ended."""

    def save_kv_layer(self, *arguments: object, **kwargs: object) -> None:
        """Blocks are saved whole, after the forward pass."""

    def wait_for_save(self) -> None:
        self._worker.end_step(self._get_connector_metadata())

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, set[str]]:
        return None, self._worker.poll()

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._worker.take_failed_blocks()

    def build_connector_worker_meta(self) -> Report | None:
        return self._worker.take_report()

    # Statistics

    def get_kv_connector_stats(self) -> Stats | None:
        return self._worker.take_stats() if self.role == KVConnectorRole.WORKER else None

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Stats:
        return Stats(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> Metrics:
        return Metrics(*arguments)
