"""A comparison as one figure: the MRR of each row, its learning curves, and a panel for each breakdown."""

import io
import os
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from tkgrl._utils.errors import UserError, extra, printable
from tkgrl._utils.files import write_atomically
from tkgrl.comparison.tables import notes
from tkgrl.evaluation.metrics import HEADINGS

_SUFFIXES = (".png", ".svg", ".pdf")
_RELATIONS, _LABEL = 12, 40
_IN_TIME = ("horizon", "month")
_EFFORTS = {"updates": "Updates", "seconds": "Seconds of training"}
_MARKERS = "osD^v<>P*Xh"


def check_plot(path: str | os.PathLike[str]) -> None:
    """Refuse, before any work, a plot that could not be made."""
    extra("matplotlib", "plots")
    if Path(path).suffix.lower() not in _SUFFIXES or not Path(path).parent.is_dir():
        raise UserError(
            f"The plot {path} must end in {', '.join(_SUFFIXES)}, and be in a folder that exists."
        )


def plot_comparison(comparison: dict[str, Any], path: str | os.PathLike[str]) -> None:
    check_plot(path)
    import matplotlib
    from matplotlib.figure import Figure

    rows, breakdowns = comparison["rows"], comparison["breakdowns"]
    styles = {
        row["model"]: {"color": f"C{n}", "marker": _MARKERS[n % len(_MARKERS)]} for n, row in enumerate(rows)
    }
    shown = {by: parts if by in _IN_TIME else parts[:_RELATIONS] for by, parts in breakdowns.items()}
    learners = [row for row in rows if row.get("curves")]
    heights = [
        1 + 0.3 * len(rows),
        *[3.4] * bool(learners),
        *(3 if by in _IN_TIME else 1 + 0.3 * len(parts) for by, parts in shown.items()),
    ]
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        figure = Figure(figsize=(8, sum(heights) + 0.8), layout="constrained")
        parts_of_figure = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0])
        if learners:
            _draw_curves(parts_of_figure.pop(1), learners, styles)
        top, *panels = (part.subplots() for part in parts_of_figure)
        for place, row in enumerate(rows):
            spread = row["spread"]["mrr"]
            top.errorbar(
                100 * row["mrr"], place, xerr=spread and 100 * spread, capsize=3, **styles[row["model"]]
            )
        _label_rows(top, [row.get("label", row["model"]) for row in rows], "All queries")
        for axes, (by, parts) in zip(panels, shown.items(), strict=True):
            for model, style in styles.items():
                mrrs = [100 * part["mrr"][model] for part in parts]
                places = range(len(parts))
                axes.plot(
                    *((places, mrrs) if by in _IN_TIME else (mrrs, places)),
                    linestyle="-" if by in _IN_TIME else "",
                    **style,
                )
            if by in _IN_TIME:
                axes.set_xticks(range(len(parts)), [part["part"] for part in parts], fontsize=8)
                axes.set(xlabel=HEADINGS[by], ylabel="MRR", title=f"By {by}")
                axes.grid(alpha=0.3)
            else:
                title = "The most asked relations" if by == "relation" else "Repeated and new facts"
                _label_rows(axes, [f"{_short(part['part'])} ({part['queries']:,})" for part in parts], title)
        first, _, *protocol = notes(comparison)
        figure.supxlabel(textwrap.fill(" ".join([first, *protocol]), 120), fontsize=8)
        figure.savefig(image := io.BytesIO(), dpi=150, format=Path(path).suffix[1:].lower())
    write_atomically(Path(path), image.getvalue())


def _draw_curves(part: Any, rows: list[dict[str, Any]], styles: dict[str, dict[str, str]]) -> None:
    """Each seed is a thin line. The thick one is their mean, as far as all of them were trained."""
    panels = part.subplots(1, len(_EFFORTS), sharey=True)
    for axes, (key, label) in zip(panels, _EFFORTS.items(), strict=True):
        for row in rows:
            style = styles[row["model"]]
            seeds = [
                np.array([(point[key], 100 * point["mrr"]) for point in curve]) for curve in row["curves"]
            ]
            for seed in seeds:
                axes.plot(*seed.T, color=style["color"], linewidth=0.8, alpha=0.4)
            mean = np.mean([seed[: min(map(len, seeds))] for seed in seeds], axis=0)
            axes.plot(*mean.T, markersize=4, **style)
        axes.set(xlabel=label)
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="Validation MRR")
    part.suptitle("Learning curves: each seed, and their mean")


def _short(name: str) -> str:
    return printable(name if len(name) <= _LABEL else name[: _LABEL - 3] + "...")


def _label_rows(axes: Any, labels: list[str], title: str) -> None:
    axes.set_yticks(range(len(labels)), [textwrap.fill(printable(label), _LABEL + 12) for label in labels])
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel="MRR", title=title)
    axes.grid(alpha=0.3)
