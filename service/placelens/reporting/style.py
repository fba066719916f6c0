"""The style of all figures: a journal's page width, and a palette that suits colour-blind readers."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

from placelens.utils.errors import require_extra

with require_extra("report"):
    import matplotlib.style
    from matplotlib import font_manager
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["Axes", "Figure"]

FIGURE_WIDTH_INCHES = 7.0
DPI = 220
# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, PINK, SKY_BLUE, RED, YELLOW, NEAR_BLACK = PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7"),
    *("#56B4E9", "#D55E00", "#F0E442", "#222222"),
)
GREY = "#767676"
LIGHT_GREY = "#C8C8C8"
OFF_WHITE = "#F0F0F0"

# For scripts that Matplotlib's own font lacks, if they are installed.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Ethiopic", "Arial Unicode MS")
_RC_PARAMS = {
    "text.parse_math": False,  # a dollar sign in a class name is literal
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": DPI,
    "figure.constrained_layout.wspace": 0.04,
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "figure.labelsize": 8,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "text.color": NEAR_BLACK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "xtick.major.size": 2.5,
    "xtick.major.width": 0.6,
    "ytick.major.size": 2.5,
    "ytick.major.width": 0.6,
}


@contextmanager
def apply_report_style() -> Iterator[None]:
    """Applies the report's style temporarily, independently of the user's Matplotlib settings."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]
    with matplotlib.style.context(["default", _RC_PARAMS | {"font.family": fonts}]):
        yield


def create_subplots(
    panel_count: int,
    column_count: int,
    panel_height: float,
    *,
    extra_height: float = 0.0,
    width: float = FIGURE_WIDTH_INCHES,
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Creates a figure with `panel_count` panels in `column_count` columns.

    Sizes are in inches. `extra_height` is for labels and legends. `subplot_options` go to `Figure.subplots`.
    """
    row_count = ceil(panel_count / column_count)
    figure = Figure((width, row_count * panel_height + extra_height), layout="constrained")
    axes = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_options).flat)
    for index in range(panel_count, len(axes)):
        axes[index].remove()
        if index >= column_count:
            axes[index - column_count].tick_params(labelbottom=True)
    return figure, axes[:panel_count]


def add_legend(figure: Figure, entries: dict[str, Any], *, below: bool = False, title: str = "") -> None:
    """Adds a legend in as many columns as its longest label allows, and makes the figure taller to fit it."""
    column_count = max(1, int(figure.get_figwidth() / (0.5 + 0.055 * max(map(len, entries)))))
    row_count = ceil(len(entries) / column_count)
    column_count = ceil(len(entries) / row_count)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.16 * (row_count + bool(title)))
    location: Any = "outside lower center" if below else "outside upper center"
    figure.legend(
        list(entries.values()),
        list(entries),
        loc=location,
        ncols=column_count,
        handlelength=1.5,
        title=title or None,
    )
