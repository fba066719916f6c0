"""Report blocks for `trends` over time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.analysis.trend_counts import (
    CORRECTED_COLUMNS,
    NO_CLASS,
    PROPORTION_COLUMNS,
    parse_period_start,
)
from placelens.reporting import charts
from placelens.reporting.document import Block, Cell, Figure, Table, capitalize_first
from placelens.reporting.sections.model_findings import build_range_finding
from placelens.reporting.sections.trend_names import (
    TrendNames,
    describe_omissions,
    get_share,
    is_fully_corrected,
)

_MAX_TIME_SERIES = 12
# The NumPy datetime unit of each period, and its length in that unit.
_PERIOD_STEPS = {"day": ("D", 1), "week": ("D", 7), "month": ("M", 1), "quarter": ("M", 3), "year": ("Y", 1)}


def build_period_blocks(
    stem: str, cells: pa.Table, ranked_classes: Sequence[str], period: str, names: TrendNames
) -> Iterator[Block]:
    """Yields the figure of the shares of `ranked_classes` by period, and the table of their extremes."""
    published = cells.filter(pc.field("share").is_valid() & pc.field("name").isin(ranked_classes))
    published_classes = set(published["name"].to_pylist())
    classes = [name for name in ranked_classes if name in published_classes][:_MAX_TIME_SERIES]
    if not classes:
        return
    # Every period between the first and the last, so that a line breaks where one is missing.
    starts = np.array([parse_period_start(name) for name in published["period"].to_pylist()])
    unit, step = _PERIOD_STEPS[period]
    first, last = (start.astype(f"datetime64[{unit}]") for start in (starts.min(), starts.max()))
    all_starts = np.arange(first, last + 1, step).astype("datetime64[D]")
    values = np.array(
        [
            published[name].to_numpy() if name in published.column_names else [np.nan] * len(published)
            for name in PROPORTION_COLUMNS + CORRECTED_COLUMNS
        ]
    )
    series = {name: np.full((len(values), len(all_starts)), np.nan) for name in classes}
    for name, rows in series.items():
        is_class = pc.equal(published["name"], name).to_numpy()
        rows[:, np.searchsorted(all_starts, starts[is_class])] = values[:, is_class]
    caption = (
        f"The {names.share_name} of each {period}'s photos, by {names.class_name}, with 95% confidence "
        "intervals as bands. Each panel has its own scale."
    )
    if any(not np.isnan(rows[len(PROPORTION_COLUMNS)]).all() for rows in series.values()):
        caption += " The corrected line hides the uncorrected one where they agree."
    if any(np.isnan(rows[0]).any() for rows in series.values()):
        caption += (
            f" A gap is a {period} that {'is suppressed or ' if names.can_suppress else ''}has no photos."
        )
    caption += describe_omissions(classes, ranked_classes)
    yield Figure(
        f"{stem}-over-time", caption, partial(charts.plot_proportions_over_time, all_starts, series, period)
    )

    cells_by_class = {
        name: published.filter(pc.field("name") == name).to_pylist() for name in classes if name != NO_CLASS
    }
    yield from _build_extreme_blocks(stem, cells_by_class, period, names)


def _build_extreme_blocks(
    stem: str, cells_by_class: dict[str, list[dict[str, Any]]], period: str, names: TrendNames
) -> Iterator[Block]:
    """Yields a table of each class's lowest and highest period, and a finding on the first class."""
    is_corrected = is_fully_corrected([cell for cells in cells_by_class.values() for cell in cells])
    share_name = names.share_name
    if names.correction_caveat:
        share_name = "corrected share" if is_corrected else "uncorrected share"
    rows: list[dict[str, Cell]] = []
    extremes_by_class = {}
    for name, cells in cells_by_class.items():
        shares = {
            cell["period"]: share for cell in cells if (share := get_share(cell, corrected=is_corrected))
        }
        if len(shares) < 2:
            continue
        (low_period, low_share), *_, (high_period, high_share) = sorted(
            shares.items(), key=lambda item: item[1].value or 0
        )
        rows.append(
            {
                capitalize_first(names.class_name): name,
                f"Lowest {period}": low_period,
                "Lowest share": low_share,
                f"Highest {period}": high_period,
                "Highest share": high_share,
            }
        )
        extremes_by_class[name] = {f"in “{low_period}”": low_share, f"in “{high_period}”": high_share}
    if not rows:
        return
    table = Table(
        f"{stem}-over-time",
        f"The lowest and the highest {share_name} in the figure above, with 95% confidence intervals. "
        "Extremes differ by chance even where nothing changes.",
        rows,
    )
    yield table
    name, estimates = next(iter(extremes_by_class.items()))
    question = f"Does the share of “{name}” change from {period} to {period}?"
    yield from build_range_finding(question, f"the {share_name} of “{name}”", estimates, table)
