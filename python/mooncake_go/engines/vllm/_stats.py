"""The connector's figures, for vLLM's log and its /metrics."""

from __future__ import annotations

from collections import Counter
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

_COUNTERS = {
    "loads": "Loads that ended",
    "load_bytes": "KV bytes loaded from the store",
    "load_seconds": "Time spent loading",
    "load_failed_blocks": "Blocks that were found, and then could not be loaded",
    "saves": "Saves that ended",
    "save_bytes": "KV bytes added to the store",
    "save_seconds": "Time spent saving",
    "save_failed_blocks": "Blocks that could not be saved",
}


class Stats(KVConnectorStats):
    """Increments of the counters."""

    def reset(self) -> None:
        self.data: dict[str, float] = {}

    def is_empty(self) -> bool:
        return not self.data

    def aggregate(self, other: Stats) -> Stats:
        total = Counter(self.data)
        total.update(other.data)
        return Stats(dict(total))

    def reduce(self) -> dict[str, float]:
        return {name: round(value, 3) for name, value in self.data.items()}


class Metrics(KVConnectorPromMetrics):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counters = {}
        for name, meaning in _COUNTERS.items():
            counter = self._counter_cls(
                name=f"vllm:mooncake_go_{name}",
                documentation=f"{meaning}, summed over workers.",
                labelnames=self._labelnames,
            )
            for engine, labels in self.per_engine_labelvalues.items():
                self._counters[name, engine] = counter.labels(*labels)

    def observe(self, transfer_stats_data: dict[str, float], engine_idx: int = 0) -> None:
        for name, increment in transfer_stats_data.items():
            self._counters[name, engine_idx].inc(increment)
