"""Draws the results of peers.py: a panel for each figure, and in it a bar for each workload and tool."""

from __future__ import annotations

from pathlib import Path
from typing import Any

PANELS = {
    "sqnr_db": "SQNR, dB (more is better)",
    "speedup": "Speed over float's (more)",
    "size_ratio": "Times smaller (more)",
    "seconds": "Job, s (less)",
    "peak_mb": "Peak MB (less)",
}
OUR_COLOURS = ["#08519c", "#6baed6"]
OTHER_COLOURS = ["#fdd0a2", "#fd8d3c", "#a63603", "#d94801", "#74c476", "#9e9ac8"]


def draw(rows: list[dict[str, Any]], tools: list[str], caption: str, file: Path) -> None:
    """`tools` has Bitwright's two jobs first."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    colours = dict(zip(tools, OUR_COLOURS + OTHER_COLOURS, strict=True))
    rows = [row for row in rows if "failure" not in row]
    workloads = list(dict.fromkeys(row["workload"] for row in rows))
    places = [index + workloads.index(row["workload"]) for index, row in enumerate(rows)]
    figure = Figure(figsize=(13, 1.6 + 0.16 * (len(rows) + len(workloads))), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for panel, (key, title) in zip(panels, PANELS.items(), strict=True):
        panel.barh(places, [row[key] for row in rows], color=[colours[row["tool"]] for row in rows])
        panel.set_title(title, fontsize=10)
        panel.set_xscale("log" if key in ("seconds", "peak_mb") else "linear")
        panel.grid(axis="x", alpha=0.3)
    firsts = [next(place for place, row in zip(places, rows, strict=True) if row["workload"] == w) for w in workloads]
    panels[0].set_yticks(firsts, [name.replace("$", r"\$") for name in workloads])
    panels[0].invert_yaxis()
    panels[1].axvline(1, color="black", linewidth=0.8)
    legend = [Patch(color=colours[tool], label=tool) for tool in tools if any(row["tool"] == tool for row in rows)]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.suptitle(caption, fontsize=8)
    figure.savefig(file, dpi=90)
