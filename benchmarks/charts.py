"""Draws the charts of docs/benchmarks.md from the tables in benchmarks/results."""

import re

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS

OURS, PLAIN, PEER = "#0072b2", "#999999", "#d55e00"


def table(script, first):
    """The script's first table whose first column has that title."""
    text = (RESULTS / f"{script}.md").read_text()
    lines = re.search(rf"^\| {first} \|.*?\n\n", text, re.M | re.S)[0].strip().splitlines()
    titles, _, *rows = (line[2:-2].split(" | ") for line in lines)
    return pd.DataFrame(rows, columns=titles)


def draw(name, frame, panels):
    """`panels` has, by title, the column, the legend and the colour of each set of bars."""
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (title, bars) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        columns, labels, colours = zip(*bars, strict=True)
        part = frame[list(columns)].astype(float).set_axis(labels, axis=1)
        part.plot.barh(ax=axes, color=colours, width=0.75, legend=False, xlabel=title, ylabel="")
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_ylim(len(part) - 0.5, -0.5)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=3)
    figure.savefig(RESULTS.parents[1] / "docs" / f"{name}.png", dpi=100)


def three(measure):
    return [
        (f"plain {measure}", "plain model", PLAIN),
        (measure, "Evenhand", OURS),
        (f"matching {measure}", "quantile matching, which sees the group", PEER),
    ]


if __name__ == "__main__":
    shares = [
        ("met", "met on the validation rows", PLAIN),
        ("holds", "holds on test rows", OURS),
        ("ceiling", "ceiling", PEER),
    ]
    lost = [("median lost", "", OURS)]
    panels = {"share of the jobs": shares, "points of accuracy lost, median": lost}
    draw("sweep", table("sweep", "table").set_index("table"), panels)
    default = table("scores", "holdout").query("holdout == 'auto'").set_index("data")
    draw("scores", default, {"worst test gap": three("gap"), "test AUC": three("AUC")})
