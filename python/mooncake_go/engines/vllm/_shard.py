"""Which KV caches the connector can store, and whose bytes are interchangeable."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import vllm
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends
from vllm.platforms import current_platform
from vllm.v1.kv_cache_interface import FullAttentionSpec, MLAAttentionSpec, iter_layer_specs

from ._settings import Settings

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.kv_cache_interface import KVCacheConfig

_FORMAT = 1  # of the objects that _runs.py describes


def check_supported(config: VllmConfig, cache: KVCacheConfig) -> None:
    """Refuses set-ups in which a block's hash does not stand for one lasting block on each rank."""
    specs = [s for group in cache.kv_cache_groups for s in iter_layer_specs(group.kv_cache_spec)]
    if len(cache.kv_cache_groups) != 1 or any(
        type(spec) not in (FullAttentionSpec, MLAAttentionSpec) or spec.non_causal for spec in specs
    ):
        kinds = sorted({type(spec).__name__ for spec in specs})
        raise ValueError(f"the connector needs one group of causal full attention, not {kinds}")
    parallel = config.parallel_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise ValueError("the connector does not support context parallelism")
    # Each rank would run its own scheduler, and their lookups could differ.
    if parallel.distributed_executor_backend == "external_launcher":
        raise ValueError("the connector does not support the external_launcher executor")


def media_is_hashed(config: VllmConfig) -> bool:
    """With both of its caches off, vLLM names media by a counter, which other processes repeat."""
    media = config.model_config.multimodal_config
    return bool(
        not media or media.mm_processor_cache_gb or config.cache_config.enable_prefix_caching
    )


@dataclass(frozen=True)
class Shard:
    """The part of every block that one worker holds.

    Attributes:
        name: What keys start with. vLLM's block hash, which ends them, covers the request: its
            tokens, LoRA adapter, cache salt and media. This covers everything else.
        is_owner: Of the ranks that hold the same bytes, as under MLA, one saves them and has
            its loads counted.
        carries_tokens: Of a block's shards, one is labelled with its tokens.
    """

    name: str
    is_owner: bool
    carries_tokens: bool


def this_shard(
    config: VllmConfig, cache: KVCacheConfig, layers: Sequence[torch.Tensor], settings: Settings
) -> Shard:
    stage = get_pp_group().rank_in_group
    part, replica = divmod(get_tp_group().rank_in_group, cache.kv_tp_replicas)
    name = f"vllm/{fingerprint(config, cache, layers, settings)}/{stage}.{part}"
    return Shard(name, is_owner=replica == 0, carries_tokens=stage == part == 0)


def fingerprint(
    config: VllmConfig, cache: KVCacheConfig, layers: Sequence[torch.Tensor], settings: Settings
) -> str:
    """Digests whatever decides a block's bytes, besides the request and the rank."""
    model, parallel, draft = config.model_config, config.parallel_config, config.speculative_config
    media = model.multimodal_config
    (group,) = cache.kv_cache_groups
    factors = (
        _FORMAT,
        settings.blocks_per_object,
        settings.key_prefix,
        vllm.__version__,
        model.compute_hash(),  # its name, revision, dtype, quantization and configuration
        getattr(model.revision, "resolved", None),  # the commit that a branch stood at
        config.load_config.load_format == "dummy",
        media and (media.compute_hash(), media.mm_processor_kwargs, media.media_io_kwargs),
        draft and (draft.method, draft.model),
        config.cache_config.compute_hash(),  # the block size and the cache's dtype
        cache.kv_cache_layout,
        group.layer_names,
        [(layer.dtype, layer.shape[1:]) for layer in layers],
        [backend.full_cls_name() for backend in get_current_attn_backends(config)],
        _device_kind(layers[0].device),
        parallel.tensor_parallel_size,
        parallel.pipeline_parallel_size,
    )
    return hashlib.sha256(repr(factors).encode()).hexdigest()[:32]


def _device_kind(device: torch.device) -> object:
    """Kernels pack a block to suit the hardware, so one backend may have several layouts."""
    if device.type == "cpu":
        return torch.backends.cpu.get_cpu_capability(), torch.cpu._is_amx_tile_supported()
    return current_platform.get_device_name()
