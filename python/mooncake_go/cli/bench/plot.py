"""The range study's figures against the size of an object, for each tier."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from .ranges import PER_BLOCK, RANGED, TIERS, WHOLE, Row, Study

_PANELS: dict[str, Callable[[Row], float]] = {
    "Bytes moved / bytes shared": lambda row: row.moved_bytes / row.shared_bytes,
    "Peak staging, MiB": lambda row: row.peak_staging_bytes / 2**20,
    "Keys stored": lambda row: row.keys,
    "Wall time, ms": lambda row: row.seconds * 1e3,
}
_STYLES = {WHOLE: ("s-", "tab:orange"), RANGED: (".-", "tab:blue"), PER_BLOCK: ("D", "gray")}


def draw(path: Path, study: Study) -> None:
    figure = Figure(figsize=(12, 6), dpi=100, layout="constrained")
    grid = figure.subplots(len(TIERS), len(_PANELS), sharex=True)
    sizes = sorted({row.object_tokens for row in study.rows})
    for tier, panels in zip(TIERS, grid, strict=True):
        for axes, (title, value) in zip(panels, _PANELS.items(), strict=True):
            for method, (style, color) in _STYLES.items():
                rows = [row for row in study.rows if (row.tier, row.method) == (tier, method)]
                tokens = [row.object_tokens for row in rows]
                values = list(map(value, rows))
                axes.plot(tokens, values, style, color=color, label=method, clip_on=False)
            axes.set_xscale("log")
            axes.set_xticks(sizes, [f"{tokens:,}" for tokens in sizes])
            axes.minorticks_off()
            axes.set_ylim(bottom=0)
            axes.set_title(title, fontsize="medium")
            axes.grid(alpha=0.3)
        panels[0].set_ylabel(f"From {tier.replace('ssd', 'SSD')}", fontsize="large")
    grid[0][0].legend(loc="upper left")
    figure.supxlabel("Tokens in an object")
    figure.suptitle(study.title)
    figure.savefig(path)
