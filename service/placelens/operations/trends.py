"""The `trends` operation."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from placelens.analysis import trend_inputs
from placelens.analysis.proportions import MIN_AUDITED_POSTS
from placelens.analysis.run_columns import find_run_columns
from placelens.analysis.trend_counts import (
    NO_CLASS,
    PERIOD_FORMATS,
    UNKNOWN,
    TrendInputs,
    TrendsResult,
    tabulate_counts,
)
from placelens.analysis.trend_inputs import AUTHOR_COLUMNS
from placelens.geospatial.regions import find_regions
from placelens.operations.declaration import Inputs, declare_inputs
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.names import find_column, require_column, to_prediction_column_name
from placelens.training.decision_rule import get_decision_rule
from placelens.utils.class_names import unify_class_names
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress

if TYPE_CHECKING:
    from placelens.reporting.display_names import DisplayNames
    from placelens.reporting.document import Block

_MAX_CLASSES = 1_001


TRENDS_INPUTS = Inputs(
    tracking="tables",
    implicit_columns=("lat", "lon", "taken_at", "post_id", *AUTHOR_COLUMNS),
    column_suffixes=("prediction", "confidence", "count"),
    table_options=("table", "regions", "detections"),
    reads_earlier_results=True,
)


@declare_inputs(TRENDS_INPUTS)
def trends(
    store: Store,
    predictions: str | None = None,
    *,
    detections: str | None = None,
    objects: Sequence[str] = (),
    min_score: float = 0.7,
    region: str | None = None,
    regions: str | None = None,
    period: str | None = None,
    date: str = "taken_at",
    audit: str | None = None,
    post: str | None = None,
    author: str | None = None,
    min_count: int = 10,
    table: str = "photos",
    where: str | None = None,
    out: str | os.PathLike[str] | None = None,
    pdf: bool = True,
    progress: ProgressCallback = discard_progress,
) -> TrendsResult:
    """Count classes and objects by region and period, with small cells suppressed.

    For a run's predictions, the shares estimate the true proportions from its probabilities, and their
    intervals include its held-out error.

    Parameters
    ----------
    store : Store
        The store to read.
    predictions : str, optional
        The name given to `predict`, or any column of classes. Required unless `detections` is given.
    detections : str, optional
        A table written by `detect`, whose objects are counted too.
    objects : str or sequence of str, optional
        The object labels to count. By default, all those in `detections`.
    min_score : float, default 0.7
        The minimum score of a counted detection, from 0 to 1.
    region : str, optional
        A column to group by, such as the county.
    regions : str, optional
        The polygons of `region`, as ``TABLE`` or ``TABLE.COLUMN``. By default they are found automatically.
    period : {"day", "week", "month", "quarter", "year"}, optional
        The period to group by. Weeks start on Monday.
    date : str, default "taken_at"
        The date column that `period` applies to.
    audit : str, optional
        A column with the true class of a random sample, and null elsewhere. It is used to correct the
        proportions for the classifier's errors.
    post : str, optional
        The column that identifies clusters of photos, for intervals and suppression. By default
        ``post_id``, if the table has it.
    author : str, optional
        The column that identifies the people whom suppression protects. By default the table's ``author``,
        ``username``, ``owner`` or similar column, if it has one.
    min_count : int, default 10
        Cells of fewer authors or posts are suppressed, with enough others to protect them. 0 or 1 suppresses
        nothing.
    table : str, default "photos"
        The table to count.
    where : str, optional
        A SQL predicate that selects the rows to count.
    out : str or path-like, optional
        A local directory for a report, or an ``.html`` file for the page alone. Needs the ``report`` extra.
    pdf : bool, default True
        Whether the report's figures are written as PDF as well as PNG.
    progress : callable, optional
        Called with a stage name, the completed count and the total while the report is drawn.

    Returns
    -------
    TrendsResult
        Counts and proportions with 95% intervals, and each region's most frequent class.

    Examples
    --------
    >>> store = placelens.open("placelens-demo/store")
    >>> result = placelens.trends(store, "dish", table="posts", region="county", period="month")
    >>> cells = result.cells.to_pandas()
    """
    if not (predictions or detections):
        raise PlacelensError("Name what to count: the predictions of a run, or --detections from `detect`.")
    if period is not None and period not in PERIOD_FORMATS:
        raise PlacelensError(f"--period is one of {format_list(PERIOD_FORMATS)}, not {period!r}.")
    if min_count < 0 or not 0 <= min_score <= 1:
        raise PlacelensError("--min-count must be 0 or more, and --min-score from 0 to 1.")
    if audit and not predictions:
        raise PlacelensError("--audit needs predictions to correct.")
    if objects and not detections:
        raise PlacelensError("--objects needs --detections.")
    if regions and not region:
        raise PlacelensError("--regions needs --region.")
    if out is not None:
        from placelens.reporting.publishing import validate_report_path

        output_path = validate_report_path(out)

    notes: list[str] = []
    available_columns = store.list_columns(table)
    class_column = predictions and (
        find_column(f"{predictions}_prediction", available_columns)
        or find_column(to_prediction_column_name(f"{predictions}_prediction"), available_columns)
        or require_column(predictions, available_columns, f"Table {table!r}")
    )
    confidence_column = predictions and find_column(f"{predictions}_confidence", available_columns)
    detection_count_column = detections and find_column(f"{detections}_count", available_columns)
    post = post or find_column("post_id", available_columns)
    author = author or trend_inputs.find_author_column(available_columns)
    run_columns = find_run_columns(store, table, class_column) if class_column else None
    if run_columns:
        confidence_column = run_columns.confidence_column
    columns = [
        *(run_columns.required_columns if run_columns else ()),
        author,
        confidence_column,
        class_column,
        region,
        date if period else None,
        audit,
        post,
        detection_count_column,
        "id" if detections else None,
    ]
    rows = scan(store, table, [column for column in columns if column], where)
    if confidence_column and rows[confidence_column].null_count:
        rows = rows.filter(rows[confidence_column].is_valid())
        notes.append(f"Photos that {predictions} has not seen are left out, of the totals too.")
    if not len(rows):
        raise PlacelensError(
            f"Table {table!r} has no row to count. Check --table and --where, or `predict` first."
        )
    if detection_count_column and rows[detection_count_column].null_count:
        trend_inputs.require_complete_detections(
            store, table, str(detections), rows[detection_count_column], rows["id"]
        )

    estimator = run_columns.build_estimator(rows) if run_columns else None
    predicted = None
    if run_columns and estimator:
        predicted = trend_inputs.encode_predictions(
            rows[class_column], run_columns.record.classes, can_abstain=run_columns.min_confidence > 0
        )
    elif class_column:
        predicted = trend_inputs.encode_column(unify_class_names(rows[class_column]), NO_CLASS)
    if predicted and len(predicted.names) > _MAX_CLASSES:
        raise PlacelensError(
            f"Column {class_column!r} has {len(predicted.names):,} values. Name a column of classes."
        )
    post_indices = trend_inputs.encode_posts(rows[post]) if post else np.arange(len(rows))
    bag_column = run_columns and run_columns.bag_column
    inputs = TrendInputs(
        post_indices=post_indices,
        author_indices=trend_inputs.encode_authors(rows[author], post_indices)
        if author and min_count > 1
        else None,
        estimator=estimator,
        bag_indices=trend_inputs.encode_posts(rows[bag_column]) if bag_column else None,
        region=trend_inputs.encode_column(rows[region], UNKNOWN) if region else None,
        period=trend_inputs.encode_periods(date, rows[date], period) if period else None,
        predicted=predicted,
        detected=(
            trend_inputs.read_detected_objects(
                store, detections, rows["id"], as_list(objects), min_score, notes
            )
            if detections
            else None
        ),
        audit=trend_inputs.encode_audit(audit, rows[audit], predicted, notes)
        if audit and predicted
        else None,
    )
    cells, top = tabulate_counts(inputs, min_count)

    unit = "posts" if post else "photos"
    if not len(cells):
        contributors = f"authors (in {author})" if author else unit
        notes.append(
            f"Nothing can be shown: no class has {min_count} {contributors} that would not give a smaller "
            "cell away."
        )
    elif audit and cells["corrected"].null_count == len(cells):
        notes.append(f"No share is corrected: that takes {MIN_AUDITED_POSTS} audited {unit} or more.")
    elif class_column and not (audit or estimator):
        notes.append(
            f"These shares count {class_column} as it is: no held-out predictions measure its errors. "
            "Review a random sample, and name its column with --audit, to correct them."
        )
    if run_columns:
        notes += run_columns.describe_run(rows, is_estimated=estimator is not None)
    options = {
        "predictions": predictions,
        "column": class_column,
        "min_confidence": _get_min_confidence(store, table, class_column),
        "decision_rule": get_decision_rule(run_columns.record.settings) if run_columns else None,
        "estimated": estimator is not None,
        "author": author,
        "detections": detections,
        "min_score": min_score,
        "region": region,
        "regions": regions,
        "period": period,
        "audit": audit,
        "post": post,
        "min_count": min_count,
        "table": table,
        "where": where,
        "versions": store.get_table_versions(table, rows.column_names, where),
    }
    result = TrendsResult(cells=cells, top=top, options=options, page=None, notes=notes)
    if out is None:
        return result

    from placelens.reporting.display_names import DisplayNames
    from placelens.reporting.document import Document
    from placelens.reporting.publishing import write_report
    from placelens.reporting.trend_methods import format_trends_methods

    document = Document(
        title=f"Trends in {' and '.join(filter(None, [predictions, detections]))}",
        description=None,
        synthetic=False,
        blocks=build_trend_section(store, result, DisplayNames()),
        methods=format_trends_methods(result, DisplayNames()),
    )
    report_result = write_report(document, output_path, notes, pdf=pdf, progress=progress)
    return replace(result, page=report_result.page, notes=report_result.notes)


def build_trend_section(store: Store, result: TrendsResult, display: "DisplayNames") -> list["Block"]:
    """Build the report blocks for `result`, with a map if the store has its regions' polygons."""
    from placelens.reporting.map_features import MapFeatures
    from placelens.reporting.sections.trends import build_trend_blocks

    options = result.options
    region_keys = result.top["region"].unique()
    features = None
    if options["region"]:
        match = find_regions(store, options["table"], options["region"], region_keys, options["regions"])
        if match:
            geometry, matched_indices = match
            other_indices = np.setdiff1d(np.arange(len(geometry)), matched_indices)
            region_keys = pa.concat_arrays([region_keys, pa.nulls(len(other_indices), region_keys.type)])
            features = MapFeatures.from_regions(geometry, np.hstack([matched_indices, other_indices]))
    return list(build_trend_blocks(result, features, region_keys, display))


def _get_min_confidence(store: Store, table: str, class_column: str | None) -> float | None:
    """Return the abstention threshold that `predict` recorded for `class_column`, if any."""
    for computed_column in store.list_computed_columns(table):
        if class_column in computed_column.columns:
            return computed_column.definition.get("min_confidence")
    return None
