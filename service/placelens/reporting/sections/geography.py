"""Report blocks that map a run's sample, predictions and errors, and test for spatial spillover."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from placelens.analysis.spillover import RANDOMISATION_COUNT, is_adjacent, run_spillover_test
from placelens.geospatial.geodesy import IndexArray
from placelens.reporting import charts
from placelens.reporting.document import (
    Block,
    Cell,
    Download,
    Estimate,
    Figure,
    Finding,
    Paragraph,
    Table,
    capitalize_first,
)
from placelens.reporting.map_features import MapFeatures
from placelens.reporting.maps import MAX_POINTS, MapLegend, build_class_legend, build_map_figures
from placelens.reporting.runs import LoadedRun, format_number
from placelens.reporting.sections.performance import Breakdown
from placelens.reporting.style import BLUE, ORANGE, PINK, RED
from placelens.reporting.tables import format_value
from placelens.utils.errors import format_list

_NEGATIVE_COLOUR = "#C2C8CE"
_TRUE_POSITIVE_COLOUR = "#70777E"
_SIGNIFICANCE_LEVEL = 0.05
# From Matplotlib's viridis and ColorBrewer's PuOr.
_SEQUENTIAL_COLOURS = ("#FDE725", "#5EC962", "#21918C", "#3B528B", "#440154")
_DIVERGING_COLOURS = ("#5E3C99", "#B2ABD2", "#D4D4D4", "#FDB863", "#E66101")


def build_map_blocks(
    run: LoadedRun,
    features: MapFeatures,
    *,
    row_points: MapFeatures | None,
    breakdown: Breakdown | None,
    cases: Mapping[str, int],
    seed: int,
    with_finding: bool,
) -> Iterator[Block]:
    """Yields the run's maps, their GeoPackage and, for two classes on polygons, the spillover test.

    `features` has one entry per unit, and `row_points` one per row. `cases` maps the case studies' letters
    to prediction indices. `with_finding` puts the spillover test in the summary.
    """
    units = run.units
    is_tested = units.prediction_indices >= 0
    area_names = np.array([*breakdown.names, None])[breakdown.unit_codes] if breakdown else None
    if unlocated_count := int((~features.has_location).sum()):
        yield Paragraph(
            f"{unlocated_count:,} {run.unit_noun} have no location, and are not on the maps.", caution=True
        )
    if run.bag and row_points is not None:
        point_count = int(row_points.has_location.sum())
        caption = f"Where the {point_count:,} {run.row_noun} were taken."
        if point_count > MAX_POINTS:
            caption += f" A panel shows a random sample of at most {MAX_POINTS:,}."
        yield from build_map_figures(
            f"{run.name}-sample-map",
            caption,
            features,
            features.compute_extents(features.has_location, area_names),
            layers={"": np.full(len(is_tested), -1)},
            legend=MapLegend([], []),
            uncategorized_label=""
            if features.shapes is None
            else f"{capitalize_first(run.unit_noun)} analysed",
            point_boxes=row_points.boxes,
            row_noun=run.row_noun,
        )
    extents = features.compute_extents(is_tested, area_names)
    if not extents:
        return

    predicted = run.held_out.predicted[units.prediction_indices]
    true_categories, predicted_categories, label_legend = _classify_labels(run, units.targets, predicted)
    caption = (
        f"The label of each {run.unit_name} for {run.label_names.name}, and the held-out prediction of "
        f"“{run.display_name}”."
    )
    coverage = _describe_coverage(run, features, area_names)
    yield from build_map_figures(
        f"{run.name}-truth-and-prediction",
        caption + coverage,
        features,
        extents,
        layers={"Label": true_categories, "Prediction": np.where(is_tested, predicted_categories, -1)},
        legend=label_legend,
        uncategorized_label="Not tested",
        row_noun=run.row_noun,
    )
    outcomes, outcome_legend = _classify_outcomes(run, units.targets, predicted, is_tested)
    caption = f"The errors of “{run.display_name}”. "
    if run.classes:
        caption += (
            f"Held-out {run.unit_noun} are coloured where the prediction is wrong, and grey where "
            "it is correct."
        )
    else:
        caption += (
            f"Held-out {run.unit_noun} are coloured where the prediction is further from the label "
            "than the mean absolute error, and grey elsewhere."
        )
    if run.classes and (units.targets == predicted)[is_tested].all():
        caption += " No prediction was wrong."
    if cases:
        caption += " Letters mark the case studies below."
    yield from build_map_figures(
        f"{run.name}-discrepancy-map",
        caption + coverage,
        features,
        extents,
        layers={"": outcomes},
        legend=outcome_legend,
        uncategorized_label="Not tested",
        row_noun=run.row_noun,
        markers={
            letter: int(np.argmax(units.prediction_indices == index)) for letter, index in cases.items()
        },
    )

    prediction_indices = pa.array(units.prediction_indices, mask=~is_tested)
    columns = {"id": units.ids, "label": run.rows["label"].take(units.first_row_indices)}
    for name in ("prediction", "confidence", "fold"):
        if name in run.predictions.column_names:
            columns[name] = run.predictions[name].take(prediction_indices)
    columns["outcome"] = pa.array(outcome_legend.names).take(pa.array(outcomes, mask=~is_tested))
    columns["geometry"] = features.to_wkb()
    yield Download(run.name, "These maps, for a GIS", pa.table(columns), as_map=True)
    if run.positive_index is not None and features.shapes is not None:
        blocks = _build_spillover_blocks(run, features, breakdown, predicted, seed)
        yield from (block for block in blocks if with_finding or not isinstance(block, Finding))


def _describe_coverage(run: LoadedRun, features: MapFeatures, area_names: NDArray[Any] | None) -> str:
    """Returns sentences, to append to a caption, on which units a map shows. It may be empty."""
    text = ""
    if area_names is not None:
        tested_areas = set(area_names[run.units.prediction_indices >= 0])
        if None not in tested_areas and tested_areas < set(area_names) - {None}:
            text += f" Only {run.unit_noun} in {format_list(sorted(tested_areas), 6)} were tested."
    if features.shapes is None and features.has_location.sum() > MAX_POINTS:
        text += f" A panel shows a random sample of at most {MAX_POINTS:,} {run.unit_noun}."
    return text


def _classify_labels(
    run: LoadedRun, targets: IndexArray, predicted: IndexArray
) -> tuple[IndexArray, IndexArray, MapLegend]:
    """Returns the map categories of `targets` and `predicted`, and a legend. Numbers become quintiles."""
    if run.positive_index is not None:
        colours = [_NEGATIVE_COLOUR, BLUE] if run.positive_index else [BLUE, _NEGATIVE_COLOUR]
        return targets, predicted, MapLegend(run.class_names, colours)
    if run.classes:
        return targets, predicted, build_class_legend(run.class_names, targets, numbered=False)
    edges = np.unique(np.quantile(targets, [0.2, 0.4, 0.6, 0.8]))
    limits = [format_number(edge) for edge in edges]
    names = [
        f"Up to {limits[0]}",
        *(f"{low} to {high}" for low, high in pairwise(limits)),
        f"Over {limits[-1]}",
    ]
    legend = MapLegend(
        names, _SEQUENTIAL_COLOURS[: len(names)], title=capitalize_first(run.label_names.name_with_unit)
    )
    return np.searchsorted(edges, targets), np.searchsorted(edges, predicted), legend


def _classify_outcomes(
    run: LoadedRun, targets: IndexArray, predicted: IndexArray, is_tested: np.ndarray
) -> tuple[IndexArray, MapLegend]:
    """Returns each unit's kind or size of error as a map category (-1 if untested), and a legend."""
    if run.positive_index is not None:
        outcomes = 2 * (targets != predicted) + (predicted != run.positive_index)
        positive = run.class_names[run.positive_index]
        negative = run.class_names[1 - run.positive_index]
        names = [
            f"Correct: {positive}",
            f"Correct: {negative}",
            f"False positive: wrongly predicted {positive}",
            f"False negative: wrongly predicted {negative}",
        ]
        legend = MapLegend(names, [_TRUE_POSITIVE_COLOUR, _NEGATIVE_COLOUR, ORANGE, PINK])
    elif run.classes:
        outcomes = (targets != predicted).astype(np.int64)
        legend = MapLegend(["Correct", "Wrong"], [_NEGATIVE_COLOUR, RED])
    else:
        mean_error = run.record["metrics"]["mae"]
        outcomes = np.searchsorted(mean_error * np.array([-2, -1, 1, 2]), predicted - targets)
        inner_limit = run.format_label(mean_error)
        outer_limit = run.format_label(2 * mean_error)
        names = [
            f"Too low by over {outer_limit}",
            f"Too low by {format_number(mean_error)} to {outer_limit}",
            f"Within {inner_limit}",
            f"Too high by {format_number(mean_error)} to {outer_limit}",
            f"Too high by over {outer_limit}",
        ]
        legend = MapLegend(names, _DIVERGING_COLOURS)
    return np.where(is_tested, outcomes, -1), legend


def _build_spillover_blocks(
    run: LoadedRun, features: MapFeatures, breakdown: Breakdown | None, predicted: IndexArray, seed: int
) -> Iterator[Block]:
    """Yields the spillover test's table, finding and figure, on the held-out regions labelled negative."""
    assert features.shapes is not None and run.positive_index is not None
    is_positive = run.units.targets == run.positive_index
    class_name = run.class_names[run.positive_index]
    is_negative = ~is_positive & (run.units.prediction_indices >= 0) & features.has_location
    # The test is stratified because cities differ in both error rate and prevalence.
    strata = features.cluster_ids
    stratum_name = "each area" if features.cluster_ids.max() > 0 else "the map"
    if breakdown and len(breakdown.names) > 1:
        strata = breakdown.unit_codes + 1
        stratum_name = f"each {breakdown.column_names.name}"
    is_false_positive = predicted[is_negative] == run.positive_index
    unit_noun = run.get_column_names(run.bag or "id").get_plural("regions")
    neighbours = f"{unit_noun} labelled “{class_name}”"
    question = f"Do false positives tend to border {neighbours}?"
    if is_false_positive.all() or not is_false_positive.any():
        missing = "true negatives" if is_false_positive.any() else "false positives"
        answer = f"This could not be tested, because “{run.display_name}” has no {missing} on the map."
        yield Paragraph(f"{question} {answer}")
        yield Finding(question, answer, None)
        return
    is_bordering = is_adjacent(features.shapes[is_negative], features.shapes[is_positive])
    centroids = shapely.get_coordinates(shapely.point_on_surface(features.shapes[is_negative]))
    test = run_spillover_test(is_false_positive, is_bordering, centroids, strata[is_negative], seed)
    expected_count = Estimate(
        float(test.null_distribution.mean()),
        np.quantile(test.null_distribution, [0.025, 0.975]).tolist(),
        ",.1f",
    )
    p_value = Estimate(test.p_value, format_spec=".4f")
    rows: list[dict[str, Cell]] = [
        {
            "Outcome": outcome,
            "Count": count,
            "Bordering": bordering_count,
            "Share bordering": Estimate(bordering_count / count, format_spec=".1%"),
        }
        for outcome, count, bordering_count in [
            ("False positives", test.false_positives, test.observed),
            ("True negatives", test.true_negatives, test.true_negatives_bordering),
        ]
    ]
    rows[0] |= {"Bordering by chance": expected_count, "p": p_value}
    table = Table(
        f"{run.name}-spillover",
        f"Spillover test: how many of the held-out {unit_noun} labelled "
        f"“{run.class_names[1 - run.positive_index]}” border {neighbours}. False positives are those that "
        f"“{run.display_name}” predicted wrongly, and true negatives are the rest. For the count expected by "
        f"chance, the map of false positives was randomised {RANDOMISATION_COUNT:,} times within "
        f"{stratum_name}, keeping its spatial autocorrelation (Moran spectral randomisation). The brackets "
        "hold 95% of the randomised maps, and p is one-sided.",
        rows,
    )
    yield table
    conclusion = (
        "More often than chance"
        if test.p_value < _SIGNIFICANCE_LEVEL
        else "Not detectably more often than chance"
    )
    yield Finding(
        question,
        f"{conclusion}: {test.observed:,} of the {test.false_positives:,} false positives of "
        f"“{run.display_name}” did, against {format_value(expected_count)} expected by chance "
        f"(p = {format_value(p_value)}).",
        table,
    )
    yield Figure(
        f"{run.name}-spillover",
        f"Spillover test: the observed number of false positives that border {neighbours} (line), "
        "against the "
        f"same number in the randomised maps (bars). p = {format_value(p_value)} is the share of those maps "
        "that reach the line.",
        partial(charts.plot_permutation_test, test, f"False positives that border {neighbours}"),
    )
