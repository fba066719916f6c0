"""Matplotlib charts of run metrics, attention, the spillover test and trends."""

import textwrap
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.reporting import style  # imported first: it explains how to install a missing Matplotlib

# isort: split
from matplotlib import dates
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, MaxNLocator

from placelens.analysis.spillover import SpilloverResult
from placelens.reporting.document import Estimate, truncate_middle
from placelens.reporting.style import (
    BLUE,
    FIGURE_WIDTH_INCHES,
    GREY,
    LIGHT_GREY,
    NEAR_BLACK,
    ORANGE,
    PALETTE,
    Axes,
    Figure,
    create_subplots,
)

FloatArray = NDArray[np.float64]
Limits = tuple[float | None, float | None]  # the range of possible values; None is unbounded

MAX_TICK_LABELS = 60
MAX_SCATTER_POINTS = 20_000
_LINE_STYLES = ("-", "--", "-.", ":")


class MetricPanel(NamedTuple):
    """One metric's estimate for each row of a point plot."""

    title: str
    estimates: Sequence[Estimate | None]
    limits: Limits


def _clip_axis(axis: Axis, limits: Limits) -> None:
    """Narrows the automatic range of `axis` to `limits`, so that it shows no impossible value."""
    axis.axes.autoscale_view()
    low, high = np.clip(axis.get_view_interval(), *limits)
    set_range = axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim
    set_range(low, high)


def _plot_estimates(
    axes: Axes, estimates: Sequence[Estimate | None], colour: Any, y_offset: float = 0, marker: str = "o"
) -> Any:
    """Plots each estimate as a point with its interval, one per row. Returns the points, for a legend."""
    rows = [[estimate.value, *estimate.interval] if estimate else [None] * 3 for estimate in estimates]
    value, low, high = np.array(rows, float).T
    y = np.arange(len(estimates)) + y_offset
    axes.hlines(y, low, high, colour, linewidth=1.2)
    return axes.scatter(value, y, 16, colour, marker=marker, zorder=3, clip_on=False)


def _wrap_text(text: str, width: int) -> str:
    """Truncates `text` to twice `width` characters, and wraps it at `width`."""
    return textwrap.fill(truncate_middle(text, 2 * width), width)


def _format_percent(proportion: float, _: object) -> str:
    """Formats a tick as a percentage. Matplotlib also passes the tick position."""
    return f"{round(100 * proportion, 6):g}%"


def _label_rows(axes: Axes, names: Sequence[str]) -> None:
    """Labels the rows of a point plot, from top to bottom."""
    axes.set_yticks(range(len(names)), [_wrap_text(name, 42) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
    axes.grid(axis="x")


def _choose_column_count(panel_count: int) -> int:
    """Returns the number of columns, at most 4, for a grid of `panel_count` panels."""
    return 3 if panel_count in (5, 6, 9) else min(panel_count, 4)


def plot_ablation(
    names: Sequence[str], metrics: Sequence[MetricPanel], is_baseline: Sequence[bool]
) -> Figure:
    """Plots a panel per metric and a row per name. Baselines are grey."""
    row_height = 0.3 if max(map(len, names)) > 42 else 0.2
    figure, panels = create_subplots(
        len(metrics), len(metrics), row_height * len(names), extra_height=0.55, sharey=True
    )
    for axes, (title, estimates, limits) in zip(panels, metrics, strict=True):
        _plot_estimates(axes, estimates, [GREY if is_grey else BLUE for is_grey in is_baseline])
        if estimates[0] and estimates[0].value is not None:
            axes.axvline(estimates[0].value, color=BLUE, linewidth=0.8, linestyle=":", clip_on=False)
        _label_rows(axes, names)
        _clip_axis(axes.xaxis, limits)
        axes.set_title(title)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure


def plot_learning_curves(runs: Mapping[str, tuple[pa.Table, Sequence[int]]], metric: str) -> Figure:
    """Plots `metric` by epoch. `runs` maps a title to a `curves` table and each fold's best epoch."""
    column_count = _choose_column_count(len(runs))
    width = FIGURE_WIDTH_INCHES if column_count > 1 else 4
    figure, panels = create_subplots(
        len(runs), column_count, 1.4 if column_count > 2 else 2, extra_height=0.35, width=width
    )
    entries = {}
    for axes, (name, (curves, best_epochs)) in zip(panels, runs.items(), strict=True):
        fold, epoch = (curves[column].to_numpy() for column in ("fold", "epoch"))
        for subset, colour, line_style in (("training", BLUE, "--"), ("validation", ORANGE, "-")):
            column = f"{subset}_{metric}"
            if column in curves.column_names and curves[column].null_count < len(curves):
                points = np.column_stack([epoch, curves[column].to_numpy()]).astype(float)
                lines = [points[fold == fold_index] for fold_index in range(len(best_epochs))]
                line_width = 1.3 if len(best_epochs) == 1 else 0.8
                collection = LineCollection(
                    lines, colors=colour, linewidths=line_width, linestyles=line_style, clip_on=False
                )
                entries[subset.capitalize()] = axes.add_collection(collection)
                if epoch.max() == 1:  # a single epoch draws no line
                    axes.scatter(points[:, 0], points[:, 1], s=12, c=colour)
        best_points = points[epoch == np.array(best_epochs)[fold]]
        entries["Epoch tested"] = axes.scatter(
            best_points[:, 0], best_points[:, 1], s=7, c=NEAR_BLACK, zorder=3, clip_on=False
        )
        _clip_axis(axes.yaxis, (0, 1 if metric == "accuracy" else None))
        axes.set_title(_wrap_text(name, 80 // max(column_count, 2)), fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.supxlabel("Epoch")
    figure.supylabel(metric.capitalize())
    style.add_legend(figure, entries)
    return figure


def _plot_heatmap(
    axes: Axes,
    proportions: FloatArray,
    row_names: Sequence[str],
    column_names: Sequence[str],
    max_value: float = 1,
) -> Any:
    """Draws a matrix of proportions, with tick labels if they fit. Returns the image, for a colour bar."""
    image = axes.imshow(proportions, "Blues", vmin=0, vmax=max_value, aspect="auto", interpolation="none")
    font_size = min(7.5, 330 / max(proportions.shape))
    if max(proportions.shape) <= MAX_TICK_LABELS:
        axes.set_yticks(
            range(len(row_names)), [truncate_middle(name) for name in row_names], fontsize=font_size
        )
        tick_labels = [
            truncate_middle(name) if len(column_names) > 2 else _wrap_text(name, 12) for name in column_names
        ]
        axes.set_xticks(range(len(column_names)), tick_labels, fontsize=font_size)
        if len(column_names) > 2:
            rotation = 40 if len(column_names) < 25 else 60
            axes.tick_params("x", labelrotation=rotation, labelrotation_mode="xtick")
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color=LIGHT_GREY)
    return image


def _annotate_cells(
    axes: Axes, texts: Mapping[tuple[int, int], str], is_dark: NDArray[np.bool_], font_size: float
) -> None:
    """Writes `texts` in the cells of a heatmap, in white where `is_dark`."""
    for (row, column), text in texts.items():
        colour = "white" if is_dark[row, column] else NEAR_BLACK
        axes.text(column, row, text, size=font_size, color=colour, ha="center", va="center", in_layout=False)


def get_min_printed_proportion(class_count: int) -> float:
    """Returns the proportion below which a cell of a confusion matrix of over four classes has no number."""
    return 0.005 if class_count <= 14 else 0.045


def plot_confusion_matrices(
    matrices: Mapping[str, Sequence[Sequence[int]]], classes: Sequence[str]
) -> Figure:
    """Plots a panel for each matrix of counts, normalised by row."""
    class_count = len(classes)
    if class_count <= 4 and len(matrices) != 4:
        max_columns = 3
    elif class_count <= 14:
        max_columns = 2
    else:
        max_columns = 1
    column_count = min(len(matrices), max_columns)
    margin = 0.5 + 0.06 * max(len(truncate_middle(name)) for name in classes)
    panel_size = min((FIGURE_WIDTH_INCHES - margin) / column_count, max(1.6, 0.34 * class_count))
    figure, panels = create_subplots(
        len(matrices),
        column_count,
        panel_size + 0.1,
        extra_height=0.7 * margin if class_count > 2 else 0.6,
        width=panel_size * column_count + margin,
        sharex=True,
        sharey=True,
    )
    for axes, (name, matrix) in zip(panels, matrices.items(), strict=True):
        counts = np.array(matrix)
        proportions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        image = _plot_heatmap(axes, proportions, classes, classes)
        axes.set_title(_wrap_text(name, int(panel_size * 13)), fontsize=8)
        if class_count > MAX_TICK_LABELS:
            figure.colorbar(image, ax=axes, format=FuncFormatter(_format_percent), shrink=0.5)
            continue
        if class_count <= 4:
            texts = {
                cell: f"{proportions[cell]:.0%}\n{counts[cell]:,}"
                for cell in np.ndindex(class_count, class_count)
            }
        else:
            texts = {
                (row, column): f"{100 * proportions[row, column]:.0f}"
                for row, column in np.argwhere(proportions >= get_min_printed_proportion(class_count))
            }
        _annotate_cells(axes, texts, proportions > 0.6, min(7.5, 36 * panel_size / class_count))
    figure.supxlabel("Predicted class" if class_count <= 4 else "Predicted class (% of each row)")
    figure.supylabel("Labelled class")
    return figure


def plot_predicted_vs_true(runs: Mapping[str, tuple[FloatArray, FloatArray]], label: str) -> Figure:
    """Plots a scatter panel for each regression run. `runs` maps a title to (targets, predictions)."""
    column_count = min(len(runs), 3)
    width = min(FIGURE_WIDTH_INCHES, 3.5 * column_count)
    figure, panels = create_subplots(
        len(runs),
        column_count,
        width / column_count - 0.2,
        extra_height=0.3,
        width=width,
        sharex=True,
        sharey=True,
    )
    for axes, (name, (targets, predicted)) in zip(panels, runs.items(), strict=True):
        step = ceil(len(targets) / MAX_SCATTER_POINTS)
        marker_size = np.clip(3_000 / len(targets), 1.5, 14)
        axes.scatter(
            targets[::step], predicted[::step], marker_size, BLUE, alpha=0.6, linewidths=0, rasterized=True
        )
        axes.axline((targets[0], targets[0]), slope=1, color=GREY, linewidth=0.7)
        axes.set_title(_wrap_text(name, 30))
        axes.locator_params(nbins=4)
    figure.supxlabel(f"Actual {truncate_middle(label, 50)}")
    figure.supylabel(_wrap_text(f"Predicted {label}", 40))
    return figure


def plot_attention_curves(curves: Mapping[str, FloatArray], row_noun: str, unit_noun: str) -> Figure:
    """Plots the median attention curve of each class.

    `curves` has an array per class, with a row per bag: its sorted weights at evenly spaced ranks, scaled so
    that uniform attention is 1.
    """
    figure, (axes,) = create_subplots(1, 1, 2.6, width=5.4)
    entries = {}
    for index, (name, bags) in enumerate(curves.items()):
        rank = np.linspace(0, 1, bags.shape[1])
        low, median, high = np.quantile(bags, [0.25, 0.5, 0.75], 0)
        if len(curves) <= 3:
            axes.fill_between(rank, low, high, color=PALETTE[index], alpha=0.18, linewidth=0)
        (line,) = axes.plot(rank, median, color=PALETTE[index], linestyle=_LINE_STYLES[index % 4])
        entries[f"{truncate_middle(name, 30)} ({len(bags):,} {truncate_middle(unit_noun)})"] = line
    axes.axhline(1, color=GREY, linewidth=0.6, linestyle=":")
    axes.set(xlim=(0, 1), ylim=(0, None), ylabel="Attention weight (1 = equal weights)")
    axes.set_xlabel(f"{row_noun.capitalize()} in order of weight, from highest (0%) to lowest (100%)")
    axes.xaxis.set_major_formatter(_format_percent)
    style.add_legend(figure, entries)
    return figure


def plot_permutation_test(test: SpilloverResult, x_label: str) -> Figure:
    """Plots the histogram of the null distribution, and the observed count."""
    figure, (axes,) = create_subplots(1, 1, 2.3, width=4.8)
    min_count = test.null_distribution.min()
    frequencies = np.bincount(test.null_distribution - min_count) / len(test.null_distribution)
    bars = axes.bar(
        min_count + np.arange(len(frequencies)),
        frequencies,
        0.85 if len(frequencies) < 40 else 1,
        color=LIGHT_GREY,
    )
    line = axes.axvline(test.observed, color=BLUE, linewidth=1.6)
    axes.set(xlabel=_wrap_text(x_label, 70), ylabel="Share of randomised maps")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(_format_percent)
    style.add_legend(figure, {"Expected by chance": bars, f"Observed: {test.observed:,}": line})
    return figure


def plot_class_proportions(
    names: Sequence[str], uncorrected: Sequence[Estimate | None], corrected: Sequence[Estimate | None]
) -> Figure:
    """Plots each class's proportion, beside its corrected proportion if any is given."""
    has_corrected = any(corrected)
    figure, (axes,) = create_subplots(
        1, 1, (0.18 if has_corrected else 0.16) * len(names), extra_height=0.6, width=5.8
    )
    colour = GREY if has_corrected else BLUE
    y_offset = -0.18 if has_corrected else 0
    entries = {"Uncorrected": _plot_estimates(axes, uncorrected, colour, y_offset)}
    if has_corrected:
        entries["Corrected by the audit"] = _plot_estimates(axes, corrected, BLUE, y_offset=0.18, marker="s")
        style.add_legend(figure, entries)
    _label_rows(axes, names)
    axes.grid(axis="y", linewidth=0.3)
    _clip_axis(axes.xaxis, (0, 1))
    axes.set(xlim=(0, None), xlabel="Share of photos")
    axes.xaxis.set_major_formatter(_format_percent)
    return figure


def plot_proportions_over_time(
    starts: NDArray[np.datetime64], series: Mapping[str, FloatArray], period: str
) -> Figure:
    """Plots a panel per class over the periods that begin at `starts`.

    Each array in `series` has six rows: the proportion and its two limits, then the same three corrected.
    NaN leaves a gap.
    """
    column_count = _choose_column_count(len(series))
    figure, panels = create_subplots(
        len(series), column_count, 1.3 if column_count > 2 else 2, extra_height=0.5, sharex=True
    )
    has_corrected = not all(np.isnan(rows[3]).all() for rows in series.values())
    line_styles = [("Uncorrected", GREY if has_corrected else BLUE, "o")]
    if has_corrected:
        line_styles.append(("Corrected by the audit", BLUE, "s"))
    marker_size = 2.5 if len(starts) <= 24 else 1
    entries = {}
    for axes, (name, rows) in zip(panels, series.items(), strict=True):
        for (label, colour, marker), (proportion, low, high) in zip(
            line_styles, np.split(rows, 2), strict=False
        ):
            (entries[label],) = axes.plot(
                starts, proportion, marker + "-", color=colour, markersize=marker_size, linewidth=0.9
            )
            axes.fill_between(starts, low, high, color=colour, alpha=0.2, linewidth=0)
            # A point without neighbours has no band, so its interval is drawn as a bar.
            is_isolated = ~np.isnan(proportion) & (np.convolve(~np.isnan(proportion), [1, 1, 1])[1:-1] == 1)
            axes.vlines(
                starts[is_isolated], low[is_isolated], high[is_isolated], colour, alpha=0.3, linewidth=2.5
            )
        axes.set_title(_wrap_text(name, 76 // column_count), fontsize=8)
        _clip_axis(axes.yaxis, (0, 1))
        axes.set_ylim(0)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(_format_percent)
    ticks = starts[:: ceil(len(starts) / (12 // column_count))]
    panels[0].set_xticks(ticks)
    date_formats = {"day": "%d %b\n%Y", "week": "%d %b\n%Y", "year": "%Y"}
    panels[0].xaxis.set_major_formatter(dates.DateFormatter(date_formats.get(period, "%b\n%Y")))
    figure.supylabel("Share of photos")
    if has_corrected:
        style.add_legend(figure, entries)
    return figure


def plot_proportions_by_region(
    proportions: FloatArray, regions: Sequence[str], classes: Sequence[str]
) -> Figure:
    """Plots a heatmap of `proportions`, with shape (regions, classes). NaN marks a suppressed cell."""
    width = min(FIGURE_WIDTH_INCHES, 2 + 0.5 * len(classes))
    figure, (axes,) = create_subplots(1, 1, 0.17 * len(regions), extra_height=1.1, width=width)
    max_value = np.nanmax(proportions, initial=0.01)
    axes.set_facecolor("#DDDDDD")
    _plot_heatmap(axes, proportions, regions, classes, max_value)
    texts = {
        (row, column): f"{proportions[row, column]:.0%}"
        for row, column in np.argwhere(~np.isnan(proportions))
    }
    _annotate_cells(axes, texts, proportions > 0.6 * max_value, 6.5)
    return figure
