"""Reads the store's settings from `--hicache-storage-backend-extra-config`."""

from pathlib import Path

from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig

from ..._store import Store
from .._link import DEFAULT_TIMEOUT_SECONDS, default_master


def open_store(config: HiCacheStorageConfig) -> Store:
    settings = config.extra_config
    if ssd_path := settings.get("ssd_path"):
        # A directory has one owner.
        ranks = config.dp_rank, config.pp_rank, config.attn_cp_rank, config.tp_rank
        ssd_path = Path(ssd_path, "dp{}-pp{}-cp{}-tp{}".format(*ranks))
    return Store(
        settings.get("master") or default_master(),
        segment_size=settings.get("segment_size"),
        host=settings.get("host"),
        protocol=settings.get("protocol"),
        devices=settings.get("devices"),
        ssd_path=ssd_path or None,
        tenant=settings.get("tenant"),
        timeout=settings.get("timeout", DEFAULT_TIMEOUT_SECONDS),
    )
