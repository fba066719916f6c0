"""Report blocks for `trends` by region."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.analysis.trend_counts import UNKNOWN
from placelens.reporting import charts
from placelens.reporting.document import (
    Block,
    Cell,
    Download,
    Figure,
    Finding,
    Table,
    capitalize_first,
    join_phrases,
)
from placelens.reporting.map_features import MapFeatures
from placelens.reporting.maps import MapLegend, build_class_legend, build_map_figures
from placelens.reporting.sections.trend_names import MAX_TABLE_ROWS, TrendNames, describe_omissions, get_share
from placelens.reporting.style import NEAR_BLACK
from placelens.utils.arrays import find_indices

_MAX_HEATMAP_REGIONS = 30
_MAX_HEATMAP_CLASSES = 16
_MAX_SUMMARY_CLASSES = 4
_MAX_SUMMARY_REGIONS = 8  # more are counted, and not named
_MAX_NAMED_REGIONS = 15  # on the map


def build_top_class_map(
    stem: str, top: pa.Table, features: MapFeatures, region_keys: pa.Array, names: TrendNames
) -> Iterator[Block]:
    """Yields the map of each region's most frequent class, and its GeoPackage."""
    region_indices = find_indices(top["region"], region_keys)
    top = top.filter(region_indices >= 0)
    region_indices = region_indices[region_indices >= 0]
    is_shared_top = np.bincount(region_indices, minlength=len(region_keys))[region_indices] > 1
    classes, class_indices = np.unique(
        np.array(top["name"].filter(~is_shared_top).to_pylist(), object), return_inverse=True
    )
    categories = np.full(len(region_keys), -1)
    categories[region_indices[~is_shared_top]] = class_indices
    legend = build_class_legend(classes.tolist(), categories, numbered=features.shapes is not None)
    categories[region_indices[is_shared_top]] = len(classes)
    tie_numbers = [str(len(classes) + 1)] if legend.numbers else []
    legend = MapLegend(
        [*legend.names, "  ".join([*tie_numbers, "A tie"])],
        [*legend.colours, NEAR_BLACK],
        [*legend.numbers, *tie_numbers],
    )
    region_names = dict(zip(region_indices.tolist(), top["region_name"].to_pylist(), strict=True))
    has_space_for_names = len(region_keys) <= _MAX_NAMED_REGIONS and not legend.numbers
    # A map of the whole country would leave a city's tracts too small to see.
    is_selected = categories >= 0 if len(region_keys) > 300 else features.has_location
    if extents := features.compute_extents(is_selected):
        yield from build_map_figures(
            f"{stem}-top-map",
            f"The most common {names.class_name} in the photos of each "
            f"{names.region_name}{names.correction_caveat}. "
            "The lead over the next one may be small.",
            features,
            extents,
            layers={"": categories},
            legend=legend,
            feature_names=region_names if has_space_for_names else None,
            uncategorized_label="Suppressed, or no photos" if names.can_suppress else "No classified photos",
        )
    layer = top.drop_columns(["name", "region_name"]).append_column(
        "geometry", features.to_wkb().take(region_indices)
    )
    yield Download(f"{stem}-top", "This map, for a GIS", layer, as_map=True)


def build_region_blocks(
    stem: str, cells: pa.Table, top: pa.Table, ranked_classes: Sequence[str], names: TrendNames
) -> Iterator[Block]:
    """Yields a heatmap of the shares by region, and the table and the finding of the top class in each."""
    totals = cells.filter(pc.field("total").is_valid()).group_by("region_name").aggregate([("total", "max")])
    totals = totals.sort_by([("total_max", "descending"), ("region_name", "ascending")])
    if not len(totals):
        return
    yield from _build_heatmap(stem, cells, totals["region_name"], ranked_classes, names)

    class_heading = f"Most common {names.class_name}"
    rows: list[dict[str, Cell]] = []
    top_classes = {}
    for region, total in zip(*totals[:MAX_TABLE_ROWS].to_pydict().values(), strict=True):
        top_rows = top.filter(pc.field("region_name") == region).to_pylist()
        row: dict[str, Cell] = {
            capitalize_first(names.region_name): region,
            "All photos": total,
            class_heading: "suppressed, or none" if names.can_suppress else "none",
        }
        if top_rows:
            row[class_heading] = " = ".join(top_row["name"] for top_row in top_rows)
            row["Photos predicted as it" if names.is_estimated else "Its photos"] = top_rows[0]["count"]
            row[f"Its {names.share_name}"] = get_share(top_rows[0])
        if len(top_rows) == 1 and region != UNKNOWN:
            top_classes[region] = top_rows[0]["name"]
        rows.append(row)
    scope = f"each {names.region_name}"
    if len(totals) > MAX_TABLE_ROWS:
        scope = f"the {MAX_TABLE_ROWS} {names.region_noun} with the most photos"
    caption = (
        f"The most common {names.class_name} in {scope}{names.correction_caveat}, with 95% "
        "confidence intervals."
    )
    if any(" = " in str(row[class_heading]) for row in rows):
        caption += " An equals sign marks a tie."
    table = Table(f"{stem}-by-region", caption, rows)
    yield table
    if top_classes:
        question = f"Which {names.class_name} is most common in each {names.region_name}?"
        yield Finding(question, _describe_top_classes(top_classes, names), table)


def _describe_top_classes(top_classes: Mapping[str, str], names: TrendNames) -> str:
    """Returns a sentence on `top_classes`, by region. It names a few regions, and counts many."""
    if len(top_classes) <= _MAX_SUMMARY_REGIONS:
        phrases = [f"“{name}” in “{region}”" for region, name in top_classes.items()]
        return f"The most common {names.class_name} was {join_phrases(phrases)}."
    counts = Counter(top_classes.values()).most_common(_MAX_SUMMARY_CLASSES)
    phrases = [f"“{name}” in {count}" for name, count in counts]
    if other_count := len(top_classes) - sum(count for _, count in counts):
        phrases.append(f"another in {other_count}")
    return (
        f"Of the {len(top_classes)} {names.region_noun} listed with a single most common "
        f"{names.class_name}, it was {join_phrases(phrases)}."
    )


def _build_heatmap(
    stem: str,
    cells: pa.Table,
    ranked_regions: pa.ChunkedArray,
    ranked_classes: Sequence[str],
    names: TrendNames,
) -> Iterator[Figure]:
    """Yields the heatmap of the first `ranked_regions` and `ranked_classes`, if any share is published."""
    regions = ranked_regions[:_MAX_HEATMAP_REGIONS]
    classes = ranked_classes[:_MAX_HEATMAP_CLASSES]
    region_indices = find_indices(cells["region_name"], regions)
    class_indices = find_indices(cells["name"], pa.array(classes, pa.string()))
    is_shown = (region_indices >= 0) & (class_indices >= 0)
    proportions = np.full((len(regions), len(classes)), np.nan)
    proportions[region_indices[is_shown], class_indices[is_shown]] = cells["share"].to_numpy()[is_shown]
    has_values = ~np.isnan(proportions).all(1)
    if not has_values.any():
        return
    shown_regions = regions.filter(has_values).to_pylist()
    caption = (
        f"The {names.share_name} of a {names.region_name}'s photos (row) that shows each {names.class_name} "
        f"(column){names.correction_caveat}. Darker blue is a larger share."
    )
    if np.isnan(proportions[has_values]).any():
        caption += " Grey cells without a number are suppressed."
    caption += describe_omissions([*shown_regions, *classes], [*ranked_classes, *ranked_regions.to_pylist()])
    draw = partial(charts.plot_proportions_by_region, proportions[has_values], shown_regions, classes)
    yield Figure(f"{stem}-by-region", caption, draw)
