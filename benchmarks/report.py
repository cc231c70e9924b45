"""Turn a saved run into Markdown tables and a chart."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    name: str
    ours: float
    copy: float
    rival: str
    theirs: float

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours


def read(path: Path) -> dict[str, list[Row]]:
    """The rows of each set. An engine's time is its quietest turn."""
    times: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for entry in json.loads(path.read_text())["benchmarks"]:
        info = entry["extra_info"]
        times[info["set"], entry["group"]][info["engine"]] = entry["stats"]["min"]
    sets = defaultdict(list)
    for (group, name), engines in times.items():
        ours, copy = engines.pop("fracpool"), engines.pop("copy")
        sets[group].append(Row(name, ours, copy, *min(engines.items(), key=lambda e: e[1])))
    return sets


def summary(sets: dict[str, list[Row]]) -> str:
    lines = [
        "| Set | Rows | Speed-up | Time over the copy loop's | Rows that are lost |",
        "| --- | ---: | ---: | ---: | --- |",
    ]
    for name, rows in sets.items():
        speedup = statistics.geometric_mean(row.speedup for row in rows)
        to_copy = statistics.geometric_mean(row.ours / row.copy for row in rows)
        lost = [f"{r.name} ({r.speedup:.2f}x {r.rival})" for r in rows if r.speedup < 1]
        figures = f"{len(rows)} | {speedup:.2f}x | {to_copy:.2f}x"
        lines.append(f"| {name.capitalize()} | {figures} | {'; '.join(lost) or 'None'} |")
    return "\n".join(lines)


def table(rows: list[Row]) -> str:
    lines = [
        "| Workload | fracpool, ms | Copy, ms | Fastest rival | Its ms | Speed-up |",
        "| --- | ---: | ---: | --- | ---: | ---: |",
    ]
    for row in rows:
        ours, copy, theirs = (f"{1e3 * t:.3g}" for t in (row.ours, row.copy, row.theirs))
        lines.append(
            f"| {row.name} | {ours} | {copy} | {row.rival} | {theirs} | {row.speedup:.2f}x |"
        )
    return "\n".join(lines)


def chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.14 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for layout, offset, colour in ((0, -0.2, "#1f6fb2"), (1, 0.2, "#e08a1e")):
        part = rows[layout::2]
        places = [index + offset for index in range(len(part))]
        lengths, label = [row.speedup - 1 for row in part], part[0].name.split()[-1]
        bars = axes.barh(places, lengths, 0.4, 1, color=colour, label=label)
        axes.bar_label(bars, [f"{row.speedup:.1f}" for row in part], padding=2, fontsize=7)
    axes.set_yticks(range(len(rows) // 2), [row.name.rsplit(" ", 1)[0] for row in rows[::2]])
    axes.set(
        xscale="log", xlabel="times as fast as the fastest rival", ylim=(len(rows) / 2 - 0.4, -0.6)
    )
    axes.set_xticks([1, 2, 4, 8, 16, 32], ["1", "2", "4", "8", "16", "32"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a file written by --benchmark-json")
    parser.add_argument("--chart", type=Path, help="where to draw the first set")
    args = parser.parse_args()
    sets = read(args.run)
    print(summary(sets))
    for name, rows in sets.items():
        print(f"\n### {name.capitalize()}\n\n{table(rows)}")
    if args.chart:
        chart(next(iter(sets.values())), args.chart)


if __name__ == "__main__":
    main()
