"""Hit rate against capacity, beside LRU and the optimum."""

from pathlib import Path

from matplotlib.figure import Figure

from ..text import size
from . import simulate
from .report import Run
from .trace import Trace


def draw(path: Path, title: str, policy: str, trace: Trace, runs: list[Run]) -> None:
    runs = sorted(runs, key=lambda run: run.capacity_blocks)
    capacities = [run.capacity_blocks for run in runs]
    figure = Figure(figsize=(7.5, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    for label, style, color, simulated in (
        ("Belady's optimum (simulated)", ".--", "gray", simulate.optimum),
        ("LRU (simulated)", "s-", "tab:orange", simulate.lru),
    ):
        rates = [simulated(trace, capacity) for capacity in capacities]
        axes.plot(capacities, rates, style, color=color, label=label)
    measured = [run.token_hit_rate for run in runs]
    axes.plot(capacities, measured, "o-", label=f"mooncake_go, {policy} (measured)")

    axes.set_xscale("log")
    axes.set_xticks(capacities, [f"{r.capacity_blocks:,}\n{size(r.capacity_bytes)}" for r in runs])
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    axes.set_xlabel(f"Pool capacity, in blocks of {trace.block_tokens} tokens")
    axes.set_ylabel("Token hit rate")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path)
