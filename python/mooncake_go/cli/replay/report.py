"""The figures of a replay, and its progress on the way."""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..text import size, table
from .driver import Calls, Driver
from .trace import Request, Trace

_PERCENTILES = (50, 90, 99)
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Figures:
    """What one kind of call achieved. Each call is one request's batch."""

    calls: int
    bytes: int
    gb_per_second: float | None  # over the time spent in those calls
    latency_us: dict[str, float]  # by percentile; empty without calls

    @staticmethod
    def of(calls: Calls) -> "Figures":
        seconds = sorted(calls.seconds)
        return Figures(
            calls=len(seconds),
            bytes=calls.bytes,
            gb_per_second=round(calls.bytes / sum(seconds) / 1e9, 3) if calls.bytes else None,
            latency_us={
                f"p{p}": round(seconds[len(seconds) * p // 100] * 1e6, 1)
                for p in _PERCENTILES
                if seconds
            },
        )


@dataclass(frozen=True, slots=True)
class Run:
    """A replay through a pool of one size."""

    capacity_blocks: int
    capacity_bytes: int
    token_hit_rate: float
    hit_tokens: int
    refused_blocks: int
    lookup: Figures
    read: Figures
    write: Figures

    def __str__(self) -> str:
        def row(name: str, figures: Figures) -> list[str]:
            latencies = [figures.latency_us.get(f"p{p}") for p in _PERCENTILES]
            return [
                name,
                f"{figures.calls:,}",
                size(figures.bytes) if figures.bytes else "-",
                "-" if figures.gb_per_second is None else f"{figures.gb_per_second:.2f}",
                *("-" if latency is None else f"{latency:,.0f} us" for latency in latencies),
            ]

        lines = [
            f"Pool of {self.capacity_blocks:,} blocks ({size(self.capacity_bytes)}): "
            f"token hit rate {self.token_hit_rate:.3f}, every byte read was right",
            table(
                ["", "batches", "moved", "GB/s", *(f"p{p}" for p in _PERCENTILES)],
                [row("lookup", self.lookup), row("read", self.read), row("write", self.write)],
            ),
        ]
        if self.refused_blocks:
            lines.append(f"{self.refused_blocks:,} blocks found no room in the pool.")
        return "\n".join(lines)


def with_progress(trace: Trace, driver: Driver, label: str) -> Iterator[Request]:
    """Yields the requests, with progress on stderr: redrawn on a terminal, and rare in a log."""
    live = sys.stderr.isatty()
    interval = _REDRAW_SECONDS if live else _LOG_SECONDS
    due, tokens = 0.0, 0
    try:
        for done, request in enumerate(trace.requests, 1):
            yield request
            tokens += request.input_tokens
            if (now := time.monotonic()) >= due:
                due = now + interval
                line = (
                    f"{label}: request {done:,} of {len(trace.requests):,}, "
                    f"token hit rate {driver.hit_tokens / max(tokens, 1):.3f}"
                )
                print(line, end="\r" if live else "\n", file=sys.stderr, flush=True)
    finally:
        if live:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
