"""A worker's half: moves its shard of the blocks, on one thread that loads and one that saves."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from ..._config import ReplicateConfig
from ..._errors import StoreError
from ._link import Link, logger
from ._messages import Load, Orders, Report, Save
from ._runs import HASH_BYTES, Run
from ._settings import Settings
from ._shard import Shard
from ._staging import Staging
from ._stats import Stats

if TYPE_CHECKING:
    import torch

_Id = TypeVar("_Id")


class _Outcome:
    """What one transfer did. Blocks count as failed until they have been moved."""

    def __init__(self, transfer: Load | Save) -> None:
        self.failed = {block_id for _, block_ids in transfer.parts for block_id in block_ids}
        self.bytes = 0
        self.seconds = 0.0


@contextmanager
def _attempt(outcome: _Outcome) -> Iterator[None]:
    """Times a transfer, and lets it end early: vLLM can do without any of it."""
    start = time.monotonic()
    try:
        yield
    except StoreError as error:
        logger.debug("A transfer ended early: %s", error)
    except Exception:
        logger.exception("A transfer failed")
    outcome.seconds = time.monotonic() - start


class Worker:
    def __init__(
        self, settings: Settings, shard: Shard, layers: Sequence[torch.Tensor], block_size: int
    ) -> None:
        self._shard = shard
        self._block_size = block_size
        self._header_bytes = settings.blocks_per_object * HASH_BYTES
        self._inbound = Staging(layers, self._header_bytes, settings.blocks_per_object)
        self._outbound = Staging(layers, self._header_bytes, settings.blocks_per_object)
        self._loader = ThreadPoolExecutor(1, "mooncake_go-load")
        self._saver = ThreadPoolExecutor(1, "mooncake_go-save")
        self._loads: dict[str, Future[_Outcome]] = {}
        self._saves: dict[int, Future[_Outcome]] = {}
        self._failed_blocks: set[int] = set()
        self._report = Report()
        self._stats: Counter[str] = Counter()
        self._link = Link(settings, settings.segment_size)

    def start_loads(self, loads: Sequence[Load]) -> None:
        for load in loads:
            ready = self._inbound.mark()
            self._loads[load.request_id] = self._loader.submit(self._load, load, ready)

    def end_step(self, orders: Orders) -> None:
        if orders.name_shards:
            self._report.shards = [self._shard.name]
        for save in orders.saves:
            ready = self._outbound.mark()
            self._saves[save.save_id] = self._saver.submit(self._save, save, ready)

    def poll(self) -> set[str]:
        """Notes the transfers that have ended, and returns the requests whose loads have."""
        self._report.ended_saves.extend(self._take_ended("save", self._saves))
        loads = self._take_ended("load", self._loads)
        self._failed_blocks.update(*(outcome.failed for outcome in loads.values()))
        return set(loads)

    def take_failed_blocks(self) -> set[int]:
        failed, self._failed_blocks = self._failed_blocks, set()
        return failed

    def take_report(self) -> Report | None:
        report, self._report = self._report, Report()
        return report if report.shards or report.ended_saves else None

    def take_stats(self) -> Stats | None:
        stats, self._stats = self._stats, Counter()
        return Stats(dict(stats)) if stats else None

    def close(self) -> None:
        """Finishes the saves first, or a batch job would lose its last prompts."""
        self._loader.shutdown(cancel_futures=True)
        self._saver.shutdown()
        self._link.close()

    def _take_ended(self, kind: str, started: dict[_Id, Future[_Outcome]]) -> dict[_Id, _Outcome]:
        done = [name for name, future in started.items() if future.done()]
        ended = {name: started.pop(name).result() for name in done}
        for outcome in ended.values():
            self._stats.update(
                {
                    f"{kind}s": 1,
                    f"{kind}_bytes": outcome.bytes,
                    f"{kind}_seconds": outcome.seconds,
                    f"{kind}_failed_blocks": len(outcome.failed),
                }
            )
        return ended

    # Both directions go from a prompt's tail to its head. The head is then the most recently
    # used, and outlives the tail, which is useless without it.

    def _load(self, load: Load, ready: torch.Event) -> _Outcome:
        outcome = _Outcome(load)
        with _attempt(outcome):
            for run, block_ids in reversed(load.parts):
                first_row = len(run.hashes) - len(block_ids)
                if self._read(run, first_row):
                    self._inbound.scatter(first_row, block_ids, ready)
                    outcome.bytes += len(block_ids) * self._inbound.block_bytes
                    outcome.failed.difference_update(block_ids)
        return outcome

    def _read(self, run: Run, first_row: int) -> bool:
        staging, header = self._inbound, run.header()
        rows = (
            self._header_bytes + first_row * staging.block_bytes,
            (len(run.hashes) - first_row) * staging.block_bytes,
        )
        (found,) = self._link.read(
            [run.key(self._shard.name)],
            [staging.object.data_ptr()],
            [(0, len(header)), rows],
            counted=self._shard.is_owner,
        )
        # Since the lookup, the key may have gone to another run that starts with the same block.
        return found and staging.header[: len(header)] == header

    def _save(self, save: Save, ready: torch.Event) -> _Outcome:
        outcome = _Outcome(save)
        if not self._shard.is_owner:
            outcome.failed.clear()
            return outcome
        with _attempt(outcome):
            for run, block_ids in reversed(save.parts):
                if self._write(save, run, block_ids, ready):
                    outcome.bytes += len(block_ids) * self._outbound.block_bytes
                outcome.failed.difference_update(block_ids)
        return outcome

    def _write(self, save: Save, run: Run, block_ids: list[int], ready: torch.Event) -> bool:
        staging = self._outbound
        config = ReplicateConfig(
            workload_hints=save.hints,
            token_counts=[len(block_ids) * self._block_size if self._shard.carries_tokens else 0],
            group_ids=[run.key(save.group_shard)] if save.group_shard else None,
        )
        with self._link.use() as store:
            staging.header[:] = run.header().ljust(self._header_bytes, b"\0")
            staging.gather(block_ids, ready)
            size = self._header_bytes + len(block_ids) * staging.block_bytes
            return store.put(run.key(self._shard.name), staging.object[:size], config)
