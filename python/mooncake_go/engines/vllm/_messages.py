"""What the scheduler and its workers tell each other."""

from __future__ import annotations

from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from ..._config import WorkloadHints
from ._runs import Run


@dataclass
class Load:
    request_id: str
    parts: list[tuple[Run, list[int]]]  # each run, and the block ids that its last blocks go to


@dataclass
class Save:
    save_id: int
    parts: list[tuple[Run, list[int]]]  # each run, and the ids of all its blocks
    hints: WorkloadHints
    group_shard: str | None  # its keys name the groups that tie a run's shards together


@dataclass
class Orders(KVConnectorMetadata):
    """What workers are to do in one step."""

    loads: list[Load] = field(default_factory=list)
    saves: list[Save] = field(default_factory=list)
    # Only a worker knows its cache's true layout, so it names its shard. vLLM's handshake could
    # carry the name, but MultiConnector has room for one connector's alone.
    name_shards: bool = False


@dataclass
class Report(KVConnectorWorkerMetadata):
    """What workers answer, with one entry for each worker."""

    shards: list[str] = field(default_factory=list)
    ended_saves: list[int] = field(default_factory=list)

    def aggregate(self, other: Report) -> Report:
        return Report(self.shards + other.shards, self.ended_saves + other.ended_saves)
