"""What `kv_connector_extra_config` may say."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .._retention import RetentionPolicy


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The connector's settings, which docs/vllm.md explains."""

    master: str = field(
        default_factory=lambda: os.environ.get("MOONCAKE_MASTER") or "127.0.0.1:50051"
    )
    segment_size: int | str = 0
    host: str | None = None
    protocol: str | None = None
    devices: str | None = None
    tenant: str | None = None
    timeout: float = 5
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

    def retention_policy(self) -> RetentionPolicy:
        return RetentionPolicy.from_settings(vars(self), lower_runs_first=True)
