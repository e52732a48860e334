"""Hit rate against capacity, beside LRU and the optimum."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from .. import CommandError
from ..text import size
from . import simulate
from .report import Run
from .trace import Trace


def check_target(path: Path) -> None:
    """Fails now, where saving would fail only after the whole replay."""
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise CommandError(f"the name {path} must end in an image format, such as .png or .svg")
    if not path.parent.is_dir():
        raise CommandError(f"can't write {path}: there is no directory {path.parent}")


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
