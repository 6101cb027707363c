"""Draws the clip workloads in a results file as bars, each relative to its workload's best peer."""

import argparse
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rates = dict[str, dict[str, float]]
"""Clips per second, by workload and contender."""

SERIES = {
    "torchvid": ("torchvid", "#0b62a4"),
    "torchvid-nvdec": ("torchvid, NVDEC alone", "#6db1e3"),
    "torchvid-dataloader": ("torchvid, DataLoader workers", "#2a9d8f"),
    "pynvvideocodec": ("PyNvVideoCodec", "#6b6b6b"),
    "torchcodec": ("TorchCodec", "#b5b5b5"),
}


def main() -> None:
    """Writes the chart that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by --json")
    parser.add_argument("image", type=Path, help="the picture to write; its suffix names the format")
    options = parser.parse_args()
    panels = _read(options.results)
    if not panels:
        parser.error(
            f"{options.results} has no workload of clips with a peer's result; run python -m benchmarks --json"
        )
    heights = [3 + sum(len(rates) + 1 for rates in panel.values()) for panel in panels.values()]
    figure = Figure((8, 0.6 + 0.15 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, panel) in zip(grid[:, 0], panels.items(), strict=True):
        _draw(axes, title, panel)
    options.image.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.hashsalt": "torchvid"}):  # The same results give the same file.
        figure.savefig(options.image, metadata={"Date": None})


def _read(path: Path) -> dict[str, Rates]:
    """The results for each machine. A later row replaces an earlier one; TorchCodec keeps its better way to resize."""
    panels: dict[str, Rates] = {}
    for row in map(json.loads, path.read_text().splitlines()):
        disqualified = row.get("mismatch") and row["contender"].startswith("torchvid")  # A peer's time always counts.
        if row.get("unit") == "clips/s" and "median" in row and not disqualified:
            title = f"{'GPU' if row['device'] == 'cuda' else 'CPU'}, {row['machine_cores']} cores"
            panels.setdefault(title, {}).setdefault(row["workload"], {})[row["contender"]] = row["median"]
    for panel in panels.values():
        for workload, rates in list(panel.items()):
            if "torchcodec-filters" in rates:
                rates["torchcodec"] = max(rates.get("torchcodec", 0), rates.pop("torchcodec-filters"))
            if not _best_peer(rates):
                del panel[workload]
    return {title: panel for title, panel in panels.items() if panel}


def _best_peer(rates: dict[str, float]) -> float:
    return max(rates.get("torchcodec", 0), rates.get("pynvvideocodec", 0))


def _draw(axes: Axes, title: str, panel: Rates) -> None:
    position, ticks, legend = 0, [], {}
    for rates in panel.values():
        shown = [name for name in SERIES if name in rates]
        ticks.append(position + (len(shown) - 1) / 2)
        for name in shown:
            label, colour = SERIES[name]
            legend[label] = axes.barh(position, rates[name] / _best_peer(rates), height=0.9, color=colour)
            axes.bar_label(legend[label], [f"{rates[name]:,.{1 if rates[name] < 20 else 0}f}"], padding=3, fontsize=7)
            position += 1
        position += 1
    axes.axvline(1, color="black", linewidth=0.6, zorder=0)
    axes.set_yticks(ticks, list(panel))
    axes.set(ylim=(position - 1, -1), xlabel="Speed relative to the best peer (labels: clips per second)", xmargin=0.08)
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(legend.values(), legend.keys(), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


if __name__ == "__main__":
    main()
