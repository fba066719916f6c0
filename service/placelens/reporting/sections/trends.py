"""The report section for `trends`, and its counts and shares over all regions and periods."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placelens.analysis.trend_counts import NO_CLASS, UNKNOWN, TrendsResult
from placelens.reporting import charts
from placelens.reporting.display_names import DisplayNames
from placelens.reporting.document import (
    Block,
    Cell,
    Download,
    Figure,
    Finding,
    Heading,
    Paragraph,
    Table,
    capitalize_first,
)
from placelens.reporting.map_features import MapFeatures
from placelens.reporting.sections.trend_names import (
    MAX_TABLE_ROWS,
    TrendNames,
    describe_omissions,
    get_share,
    is_fully_corrected,
)
from placelens.reporting.sections.trend_periods import build_period_blocks
from placelens.reporting.sections.trend_regions import build_region_blocks, build_top_class_map
from placelens.reporting.tables import format_estimate

_TrendCell = dict[str, Any]  # a row of `TrendsResult.cells`, with its display names


def build_trend_blocks(
    trends: TrendsResult, features: MapFeatures | None, region_keys: pa.Array, display: DisplayNames
) -> Iterator[Block]:
    """Yields the section for `trends`.

    `features` is parallel to `region_keys`: the regions counted, and then a null for each other map region.
    """
    options = trends.options
    names = TrendNames(options, display)
    cells = names.add_display_columns(trends.cells)
    stem = f"{options['predictions'] or options['detections']}-trends"
    grouping = " and ".join(filter(None, [names.region_name, options["period"]]))
    yield Heading(f"Shares of {names.class_noun}{f' by {grouping}' if grouping else ''}")
    for note in trends.notes:
        yield Paragraph(display.rewrite_identifiers(options["table"], note), caution=True)
    if not len(cells):
        return
    is_all_regions = pc.field("region").is_null()
    is_all_periods = pc.field("period").is_null()
    overall = (
        cells.filter(is_all_regions & is_all_periods)
        .sort_by([("share", "descending"), ("count", "descending")])
        .to_pylist()
    )
    if is_fully_corrected(overall):
        overall.sort(key=lambda row: -(row["corrected"] or 0))
    overall.sort(key=lambda row: row["class"] == NO_CLASS)
    ranked_classes = [row["name"] for row in overall]
    if overall:
        yield from _build_overall_blocks(stem, overall, names)
    yield Download(f"{stem}-cells", "Every count and share", trends.cells)
    if options["region"]:
        top = names.add_display_columns(trends.top)
        if features is not None and len(top):
            yield from build_top_class_map(stem, top, features, region_keys, names)
        yield from build_region_blocks(
            stem, cells.filter(~is_all_regions & is_all_periods), top, ranked_classes, names
        )
    if options["period"]:
        period_cells = cells.filter(is_all_regions & (pc.field("period") != UNKNOWN))
        yield from build_period_blocks(stem, period_cells, ranked_classes, options["period"], names)


def _build_overall_blocks(stem: str, all_cells: list[_TrendCell], names: TrendNames) -> Iterator[Block]:
    """Yields the table, the finding and the figure of the shares over all regions and periods."""
    cells = all_cells[:MAX_TABLE_ROWS]
    has_corrected = any(cell.get("corrected") is not None for cell in cells)
    rows: list[dict[str, Cell]] = [
        {
            capitalize_first(names.class_name): cell["name"],
            "Photos predicted" if names.is_estimated else "Photos": cell["count"],
            capitalize_first(names.share_name): get_share(cell),
        }
        | ({"Corrected share": get_share(cell, corrected=True)} if has_corrected else {})
        | ({"Note": "suppressed"} if cell["suppressed"] else {})
        for cell in cells
    ]
    definitions = {}
    if any(cell["class"] == NO_CLASS for cell in cells):
        definitions[NO_CLASS] = "Photos to which no class was assigned, as where the model was not confident."
        if names.is_estimated:
            definitions[NO_CLASS] += (
                f" Those that probably show one of the listed {names.class_noun} are in that "
                f"{names.class_name}'s estimated share, so this row's share has only the remainder."
            )
    table = Table(stem, _format_overall_caption(all_cells, names, has_corrected), rows, definitions)
    yield table
    class_cells = [cell for cell in cells if cell["class"] != NO_CLASS]
    if published_cells := [cell for cell in class_cells if cell["share"] is not None]:
        answer = _describe_most_common(published_cells, names, is_complete=published_cells == class_cells)
        yield Finding(f"Which {names.class_name} is most common in the photos?", answer, table)
    plotted_cells = [cell for cell in cells if cell["share"] is not None]
    if not plotted_cells:
        return
    plotted_names = [cell["name"] for cell in plotted_cells]
    draw = partial(
        charts.plot_class_proportions,
        names=plotted_names,
        uncorrected=[get_share(cell) for cell in plotted_cells],
        corrected=[get_share(cell, corrected=True) for cell in plotted_cells],
    )
    omissions = describe_omissions(plotted_names, [cell["name"] for cell in all_cells])
    shares = f"{names.share_name}s{' (uncorrected) and the corrected shares' if has_corrected else ''}"
    yield Figure(stem, f"The {shares} in the table above, with 95% confidence intervals.{omissions}", draw)


def _format_overall_caption(cells: list[_TrendCell], names: TrendNames, has_corrected: bool) -> str:
    total = f"{cells[0]['total']:,} " if cells[0]["total"] else ""
    scope = (
        f"The {MAX_TABLE_ROWS} most common {names.class_noun}"
        if len(cells) > MAX_TABLE_ROWS
        else names.class_noun
    )
    sentences = [
        f"{capitalize_first(scope)} among the {total}{names.photo_phrase}, with 95% confidence intervals."
    ]
    if names.is_estimated:
        sentences.append(
            "The estimated share allows for the model's errors on held-out photos, so it is not the count "
            "divided by the total."
        )
    if has_corrected:
        audited_count = f"{cells[0]['audited']:,} " if cells[0]["audited"] else ""
        sentences.append(
            f"The corrected share uses the audit of {audited_count}of these photos, so it also allows for "
            "errors that arise only here, such as on a class that the model does not know."
        )
    if names.can_suppress:
        sentences.append(f"A {names.class_name} whose counts are all suppressed is not listed.")
    if any(cell["suppressed"] for cell in cells):
        sentences.append("A suppressed count may be large, if it would reveal a small one by subtraction.")
    return " ".join(sentences)


def _describe_most_common(cells: list[_TrendCell], names: TrendNames, *, is_complete: bool) -> str:
    """Returns a sentence on the two largest shares, which are the corrected ones if all `cells` have one."""
    is_corrected = is_fully_corrected(cells)
    ranked_cells = sorted(cells, key=lambda cell: -cell["corrected" if is_corrected else "share"])
    (first_name, first_share), *runner_up = (
        (cell["name"], share)
        for cell in ranked_cells[:2]
        if (share := get_share(cell, corrected=is_corrected))
    )
    sentence = (
        f"The largest {'corrected share' if is_corrected else names.share_name}"
        f"{'' if is_complete else ' that is not suppressed'} was {format_estimate(first_share)} for "
        f"“{first_name}”"
    )
    for name, share in runner_up:
        sentence += f", followed by {format_estimate(share)} for “{name}”"
        if first_share.overlaps(share):
            sentence += "; the two intervals overlap, so the order is uncertain"
    return f"{sentence}."
