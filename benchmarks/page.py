"""The tables and the plot of docs/performance.md, and the README's table."""

import re
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from statistics import geometric_mean

import torch
import triton
from matplotlib.figure import Figure

from benchmarks.case import Traffic
from tileroller.files import write_atomically

README = Path(__file__).parents[1] / "README.md"
PAGE = README.parent / "docs" / "performance.md"
_WIN, _LOSS = "#2a6f97", "#c8553d"


@dataclass(frozen=True)
class Row:
    """Times are in microseconds."""

    name: str
    peer_name: str
    ours: float
    peer: float
    triton: float | None = None
    copy: float | None = None
    traffic: Traffic | None = None

    @property
    def ratio(self):
        return self.peer / self.ours

    @property
    def terabytes_a_second(self):
        """Ours, the peer's and a copy's."""
        least, copied = self.traffic
        return least / self.ours / 1e6, least / self.peer / 1e6, copied / self.copy / 1e6

    def __str__(self):
        text = f"{self.name:52} {self.ours:9.1f} µs  {self.peer_name} {self.peer:9.1f} µs  {self.ratio:.3f}"
        if self.triton:
            text += f"  Triton {self.triton:9.1f} µs"
        if self.traffic:
            text += "  TB/s: ours {:.2f}, peer {:.2f}, copy {:.2f}".format(*self.terabytes_a_second)
        return text


def mean(rows):
    return geometric_mean(row.ratio for row in rows)


def machine():
    toolkit = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    return f"{torch.cuda.get_device_name()}, {toolkit}, PyTorch {torch.__version__}, Triton {triton.__version__}"


def write(results, latencies, headlines):
    cases = "\n\n".join(f"### {title}\n\n{_cases(rows)}" for title, rows in results.items())
    write_atomically(PAGE.with_suffix(".svg"), _plot(results))
    _fill(
        PAGE,
        summary=f"Measured on {machine()}.\n\n{_summary(results)}",
        latency=_table(["On the host", "Ours", "Peer", "Its time"], latencies),
        cases=cases,
    )
    _fill(README, summary=_summary({title: results[title] for title in headlines}, columns=5))


def _fill(path, **parts):
    """Only what stands between each pair of marks is replaced."""
    text = path.read_text("utf-8")
    for name, part in parts.items():
        before, _, after = re.split(f"<!-- /?{name} -->", text)
        text = f"{before}<!-- {name} -->\n{part}\n<!-- /{name} -->{after}"
    write_atomically(path, text.encode())


def _table(heads, rows):
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (heads, ["---"] * len(heads), *rows))


def _summary(results, columns=None):
    def line(title, rows):
        ratios, peers = [row.ratio for row in rows], dict.fromkeys(row.peer_name for row in rows)
        figures = (f"{figure:.2f}" for figure in (mean(rows), min(ratios), max(ratios)))
        return title, ", ".join(peers), len(rows), *figures, sum(ratio < 1 for ratio in ratios)

    heads = ["Group", "Peer", "Cases", "Geometric mean", "Worst", "Best", "Losses"]
    return _table(heads[:columns], (line(*group)[:columns] for group in results.items()))


def _cases(rows):
    def line(row):
        cells = [row.name, f"{row.ours:.1f}", f"{row.peer:.1f}", f"{row.ratio:.2f}"]
        if has_triton:
            cells += [f"{row.triton:.1f}", f"{row.triton / row.ours:.2f}"]
        if has_rates:
            cells += [f"{rate:.2f}" for rate in row.terabytes_a_second]
        return cells

    has_triton, has_rates = all(row.triton for row in rows), all(row.traffic for row in rows)
    heads = ["Case", "Ours, µs", "Peer, µs", "Ratio"]
    if has_triton:
        heads += ["Triton, µs", "Ratio"]
    if has_rates:
        heads += ["Ours, TB/s", "Peer, TB/s", "A copy, TB/s"]
    return _table(heads, map(line, rows))


def _plot(results):
    figure = Figure((8, 0.9 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    for place, rows in enumerate(results.values()):
        ratios = [row.ratio for row in rows]
        heights = [place + 0.12 * (number % 5 - 2) * (len(rows) > 10) for number in range(len(rows))]
        axes.scatter(ratios, heights, 18, [_WIN if ratio >= 1 else _LOSS for ratio in ratios], alpha=0.7, linewidths=0)
        axes.vlines(mean(rows), place - 0.38, place + 0.38, "black", linewidth=1.5)
    ticks = [0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8]
    axes.set(xscale="log", xlabel="the peer's time over ours: a dot for each case, a bar for the geometric mean")
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(results)), results)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(drawing := BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return drawing.getvalue()
