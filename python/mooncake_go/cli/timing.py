"""Times calls, and sums them up as a rate and percentiles."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from .text import size

_PERCENTILES = (50, 90, 99)
COLUMNS = ("calls", "moved", "GB/s", *(f"p{p}" for p in _PERCENTILES))

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(slots=True)
class Calls:
    """The calls of one kind: how long each took, and the bytes that they moved."""

    seconds: list[float] = field(default_factory=list)
    bytes: int = 0

    def timed(
        self,
        call: Callable[_Arguments, _Result],
        *args: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> _Result:
        start = time.perf_counter()
        try:
            return call(*args, **keywords)
        finally:
            self.seconds.append(time.perf_counter() - start)


@dataclass(frozen=True, slots=True)
class Figures:
    """What one kind of call achieved."""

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

    def cells(self) -> list[str]:
        """Returns what a table shows under COLUMNS."""
        latencies = [self.latency_us.get(f"p{p}") for p in _PERCENTILES]
        return [
            f"{self.calls:,}",
            size(self.bytes) if self.bytes else "-",
            "-" if self.gb_per_second is None else f"{self.gb_per_second:.2f}",
            *("-" if latency is None else f"{latency:,.0f} us" for latency in latencies),
        ]
