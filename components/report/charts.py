"""Charts as SVG data URIs. Text stays text, so the reader's own fonts draw class names in any script."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from striate.components.report.page import data_uri

STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # class names may hold dollar signs
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
MAX_CLASSES = 30


def lines(title: str, x_label: str, series: Mapping[str, tuple[Any, Any]], unit_square: bool = False) -> str:
    with _chart(3.6, 2.7) as (axes, result):
        drawn = [axes.plot(x, y, marker="." if len(x) < 25 else "", linewidth=1.3)[0] for x, y in series.values()]
        axes.set(title=title, xlabel=x_label, **({"xlim": (0, 1.02), "ylim": (0, 1.02)} if unit_square else {}))
        axes.grid(alpha=0.25)
        if len(series) > 1:
            axes.legend(drawn, [name[:24] for name in series], frameon=False, fontsize=7)
    return result[0]


def confusion(counts: np.ndarray, classes: Sequence[str]) -> str:
    """A row-normalised confusion matrix with true classes as rows. With many classes, shows the most confused."""
    errors = counts.sum(0) + counts.sum(1) - 2 * np.diag(counts)
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES])
    shares = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[np.ix_(shown, shown)]
    names = [classes[index][:24] for index in shown]
    side = 2.6 + 0.22 * len(shown)
    with _chart(side, side) as (axes, result):
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.set(title="Per cent of each true class", xlabel="predicted", ylabel="true")
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(shares >= 0.005):
            share = shares[row, column]
            axes.text(
                column, row, f"{100 * share:.0f}", ha="center", va="center", color="white" if share > 0.5 else "black"
            )
    return result[0]


@contextlib.contextmanager
def _chart(width: float, height: float) -> Iterator[tuple[Any, list[str]]]:
    """Yields axes to draw on, and a list that holds the finished chart afterwards."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # missing glyphs
        figure = Figure((width, height), layout="tight")
        buffer = io.BytesIO()
        result: list[str] = []
        yield figure.subplots(), result
        figure.savefig(buffer, format="svg")
        result.append(data_uri(buffer.getvalue(), "svg+xml"))
