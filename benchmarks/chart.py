"""Draws docs/speed.svg from the tables of docs/performance.md that have a speed-up column."""

from itertools import groupby
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
AHEAD, BEHIND = "#1f6fb2", "#c2571a"
TIMES = "\N{MULTIPLICATION SIGN}"


def speed_ups(page):
    """For each section, its title and then each row's name and ratio."""
    for section in page.split("\n## ")[1:]:
        title, *lines = section.splitlines()
        for is_table, rows in groupby(lines, lambda line: line.startswith("|")):
            if not is_table:
                continue
            header, _, *body = ([cell.strip() for cell in row.split("|")[1:-1]] for row in rows)
            if "speed-up" in header:
                column = header.index("speed-up")
                yield title, [(row[0], float(row[column].removesuffix(TIMES))) for row in body]


def main():
    sections = list(speed_ups((DOCS / "performance.md").read_text(encoding="utf-8")))
    heights = [len(rows) for _, rows in sections]
    figure = Figure(figsize=(7.5, 0.23 * sum(heights) + 1.5), layout="constrained")
    panels = figure.subplots(len(sections), sharex=True, height_ratios=heights)
    for axes, (title, rows) in zip(panels, sections, strict=True):
        names, ratios = zip(*rows, strict=True)
        colours = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
        bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio:g}{TIMES}" for ratio in ratios], padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(0.2, 60), ylim=(len(rows) - 0.4, -0.6))
        axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False, which="both")
    ticks = (0.5, 1, 2, 5, 10, 20, 50)
    panels[-1].set_xticks(ticks, [f"{tick}{TIMES}" for tick in ticks])
    panels[-1].set_xlabel("the rival's time over ours, on two CPU cores")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "the same ids each time"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
