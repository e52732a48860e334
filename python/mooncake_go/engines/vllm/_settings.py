"""What `kv_connector_extra_config` may say."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..._store import Store
from .._hints import RetentionPolicy
from .._link import DEFAULT_TIMEOUT_SECONDS, default_master


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The connector's settings, which docs/vllm.md explains."""

    master: str | None = None
    segment_size: int | str = 0
    host: str | None = None
    protocol: str | None = None
    devices: str | None = None
    tenant: str | None = None
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    lookup_timeout: float = 1
    blocks_per_object: int = 16
    key_prefix: str = ""
    normal_priority: int | None = None
    retention_priority: int = 0

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Settings:
        known = [setting.name for setting in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise ValueError(f"unknown settings {unknown}; the connector has {known}")
        settings = cls(**given)
        for name, kinds in (
            ("timeout", (int, float)),
            ("lookup_timeout", (int, float)),
            ("blocks_per_object", (int,)),
        ):
            value = getattr(settings, name)
            if type(value) not in kinds or not value > 0:
                raise ValueError(f"{name} must be a positive {kinds[-1].__name__}, not {value!r}")
        return settings

    def open_store(self, segment_size: int | str) -> Store:
        return Store(
            self.master or default_master(),
            segment_size=segment_size,
            host=self.host,
            protocol=self.protocol,
            devices=self.devices,
            tenant=self.tenant,
            timeout=self.timeout,
        )

    def retention_policy(self) -> RetentionPolicy:
        return RetentionPolicy.from_settings(vars(self), lower_runs_first=True)
