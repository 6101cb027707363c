"""Prints a results file as the table of docs/performance.md, and draws its chart."""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import library

_DEVICES = {"cuda": ("GPU", "#0b62a4"), "cpu": ("CPU", "#9cc7e6")}
_INTERFACES = {
    "Loader": "torchvid",
    "DataLoader": "torchvid-dataloader",
    "decode": "torchvid-decode",
    "VideoDecoder": "torchvid-videodecoder",
}


@dataclass
class Comparison:
    """The median rate of each contender, for one workload on one device."""

    rates: dict[str, float] = field(default_factory=dict)

    @property
    def peers(self) -> dict[str, float]:
        """The rates that are not torchvid's."""
        return {name: rate for name, rate in self.rates.items() if library(name) != "torchvid"}

    @property
    def best_peer(self) -> float | None:
        """None if no peer could be timed."""
        return max(self.peers.values(), default=None)

    def gain(self, contender: str) -> float | None:
        """How many times faster than the best peer the contender is."""
        return self.rates[contender] / self.best_peer if self.best_peer and contender in self.rates else None


Results = dict[str, dict[str, Comparison]]
"""By workload, then device."""


def main() -> None:
    """Writes what the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by --json")
    parser.add_argument("--chart", type=Path, help="a picture to write; its suffix names the format")
    options = parser.parse_args()
    if not (results := read(options.results)):
        parser.error(f"{options.results} has no comparison; run python -m benchmarks --json {options.results}")
    print(table(results))
    if options.chart:
        draw(results, options.chart)


def read(path: Path) -> Results:
    """A later row replaces an earlier one. A time of torchvid's counts only if its frames were right."""
    results: Results = {}
    for row in map(json.loads, path.read_text().splitlines()):
        if "median" not in row or (row["mismatch"] and library(row["contender"]) == "torchvid"):
            continue
        # The commands for one video count frames, and call their only interface "torchvid".
        is_one_video = row["unit"] == "frames/s" and row["contender"] == "torchvid"
        workload, contender = row["workload"], _INTERFACES["VideoDecoder"] if is_one_video else row["contender"]
        if contender == "torchvid-cached":
            peers = results.get(workload, {}).get(row["device"], Comparison()).peers
            rates = peers | {"torchvid": row["median"]}
            results.setdefault(f"{workload}, cached", {})[row["device"]] = Comparison(rates)
        else:
            results.setdefault(workload, {}).setdefault(row["device"], Comparison()).rates[contender] = row["median"]
    return results


def table(results: Results) -> str:
    """For each device, the best peer's rate and each interface's gain over it, in Markdown."""
    columns = [
        cell for name, _ in _DEVICES.values() for cell in (f"{name}: best peer", *map("`{}`".format, _INTERFACES))
    ]
    lines = [["Workload", *columns], ["---", *["--:"] * len(columns)]]
    for workload, by_device in results.items():
        lines.append([workload, *(cell for device in _DEVICES for cell in _cells(by_device.get(device, Comparison())))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(comparison: Comparison) -> list[str]:
    peer, gains = comparison.best_peer, map(comparison.gain, _INTERFACES.values())
    return [
        f"{peer:,.{(peer < 100) + (peer < 1)}f}" if peer else "",
        *(f"{gain:.{1 + (gain < 1.2)}f}x" if gain else "" for gain in gains),
    ]


def draw(results: Results, path: Path) -> None:
    """A bar for ``Loader``'s gain on each workload and device."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    gains = {
        workload: {device: gain for device, each in by_device.items() if (gain := each.gain("torchvid"))}
        for workload, by_device in results.items()
    }
    gains = {workload: by_device for workload, by_device in gains.items() if by_device}
    figure = Figure((8, 0.9 + 0.3 * len(gains)), layout="constrained")
    axes = figure.subplots()
    for offset, (device, (name, colour)) in zip((-0.2, 0.2), _DEVICES.items(), strict=True):
        bars = {line + offset: each[device] for line, each in enumerate(gains.values()) if device in each}
        drawn = axes.barh(list(bars), list(bars.values()), height=0.38, color=colour, label=name)
        axes.bar_label(drawn, fmt="{:.1f}x", padding=3, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(gains)), list(gains))
    axes.set(ylim=(len(gains) - 0.4, -0.6), xlabel="Loader's speed, as a multiple of the best peer's", xmargin=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.hashsalt": "torchvid", "svg.fonttype": "none"}):  # The same results give the same file.
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main()
