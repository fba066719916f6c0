"""Report tables of one run's data and metrics: by class, fold, hyperparameter or another column."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.reporting.document import Block, Cell, Download, Estimate, Table, capitalize_first
from placelens.reporting.filter_text import describe_filter
from placelens.reporting.galleries import GalleryBuilder, GalleryEntry
from placelens.reporting.runs import METRIC_NAMES, LoadedRun
from placelens.reporting.sections.model_findings import build_range_finding
from placelens.reporting.tables import to_arrow
from placelens.training.metrics import MIN_GROUPS
from placelens.training.subgroups import assign_subgroups, summarize_subgroups

_MAX_EXAMPLES = 48


class Breakdown:
    """A run's units grouped by `column`, such as the city. `values` has that column for each row."""

    def __init__(self, run: LoadedRun, column: str, values: pa.ChunkedArray) -> None:
        self.run = run
        self.column = column
        self.column_names = run.get_column_names(column)
        self.heading = capitalize_first(self.column_names.name)
        subgroups = assign_subgroups(column, values, run.units.row_unit_indices)
        self.subgroups = replace(subgroups, names=self.column_names.get_class_names(subgroups.names))
        self.unit_codes = self.subgroups.codes
        self.names = self.subgroups.names

    @cached_property
    def metrics_by_value(self) -> dict[str, dict[str, Any]]:
        """The held-out metrics and their intervals, for each value that has a tested unit."""
        run = self.run
        units = np.flatnonzero(run.units.prediction_indices >= 0)
        indices = run.units.prediction_indices[units]
        summary = summarize_subgroups(
            self.subgroups,
            units,
            run.held_out.take_units(indices),
            run.positive_index,
            groups=run.predictions["group"].to_numpy()[indices],
            fallback_groups=indices if run.bag else None,  # photos, unlike bags, are not independent
        )
        return {metrics["value"]: metrics for metrics in summary["values"] if metrics["value"] is not None}


def build_data_blocks(
    run: LoadedRun, breakdown: Breakdown | None, galleries: GalleryBuilder
) -> Iterator[Block]:
    """Yields tables that count the run's labelled data and, without bags, an example of each class."""
    targets = run.units.targets
    unit_sizes = np.bincount(run.units.row_unit_indices)
    row_heading = capitalize_first(run.row_noun)
    unit_heading = capitalize_first(run.unit_noun)  # equal to `row_heading` without bags
    subsets = (
        [(name, breakdown.unit_codes == code) for code, name in enumerate(breakdown.names)]
        if breakdown
        else []
    )
    rows: list[dict[str, Cell]] = []
    for name, is_member in [*subsets, ("All", np.ones(len(unit_sizes), bool))]:
        row: dict[str, Cell] = {breakdown.heading: name} if breakdown else {}
        row[row_heading] = int(unit_sizes[is_member].sum())
        row[unit_heading] = int(is_member.sum())
        if 0 < len(run.classes) <= 4:
            counts = np.bincount(targets[is_member], minlength=len(run.classes)).tolist()
            row |= {
                f"Labelled “{label}”": count for label, count in zip(run.class_names, counts, strict=True)
            }
        rows.append(row)
    description = f"The labelled {run.row_noun}"
    if where := run.record["task"]["where"]:
        description += f" {describe_filter(where, run.table, run.display)}"
    description += f", as used by “{run.display_name}”"
    if len(rows[0]) > 1:
        caption = f"{description}."
        if run.bag:
            caption += f" All {run.row_noun} of one {run.unit_name} share a label"
            caption += f", and labels are counted in {run.unit_noun}." if 0 < len(run.classes) <= 4 else "."
        yield Table(f"{run.label}-data", caption, rows)
    if len(run.classes) > 4:
        row_counts = np.bincount(targets, unit_sizes, len(run.classes)).astype(int).tolist()
        unit_counts = np.bincount(targets, minlength=len(run.classes)).tolist()
        rows = [
            {"Class": name, row_heading: row_count, unit_heading: unit_count}
            for name, row_count, unit_count in zip(run.class_names, row_counts, unit_counts, strict=True)
        ]
        stem = f"{run.label}-data-by-class" if breakdown or run.bag else f"{run.label}-data"
        yield Table(stem, f"{description}, by class.", rows)
    if run.classes and not run.bag:
        yield from _build_example_gallery(run, galleries)


def _build_example_gallery(run: LoadedRun, galleries: GalleryBuilder) -> Iterator[Block]:
    """Yields a gallery with each class's most confident correct prediction, if it has one."""
    targets = run.held_out.targets
    class_sizes = np.bincount(run.units.targets, minlength=len(run.classes)).tolist()
    order = np.argsort(-run.ranking_scores * (targets == run.held_out.predicted), kind="stable")
    indices = order[np.unique(targets[order], return_index=True)[1]][:_MAX_EXAMPLES]
    entries = [
        GalleryEntry(row_id, run.format_label(target), f"{class_sizes[target]:,} in this class")
        for row_id, target in zip(run.get_representative_ids(indices), targets[indices], strict=True)
    ]
    scope = f"{len(indices)} of the classes" if len(indices) < len(run.classes) else "each class"
    caption = f"An example of {scope}, with the number of labelled {run.unit_noun} in the class."
    yield from galleries.build_gallery(f"{run.label}-examples", caption, [("", entries)])


def build_breakdown_blocks(
    file_name: str, title: str, breakdowns: Mapping[str, Breakdown], *, with_finding: bool
) -> Iterator[Block]:
    """Yields a table of each run's metrics by value, and optionally a finding on the first run's range.

    A long table is pivoted on the primary metric.
    """
    first_label, first = next(iter(breakdowns.items()))
    run = first.run
    values = sorted({value for breakdown in breakdowns.values() for value in breakdown.metrics_by_value})
    if len(values) < 2:
        return
    long_rows: list[dict[str, Cell]] = [
        {first.heading: value, "Model": label, "Tested": metrics["tested"]}
        | breakdown.run.label_estimates(breakdown.run.build_estimates(metrics))
        for value in values
        for label, breakdown in breakdowns.items()
        if (metrics := breakdown.metrics_by_value.get(value))
    ]
    stem = f"{file_name}-by-{first.column}"
    name = first.column_names.name
    details = f"on held-out {run.unit_noun}, with 95% confidence intervals. "
    if run.bag:
        details += (
            f"Where a row covers fewer than {MIN_GROUPS} of the split's groups, its interval treats the "
            f"{run.unit_noun} as independent, and may be too narrow."
        )
    else:
        details += f"A row that covers fewer than {MIN_GROUPS} of the split's groups has no interval."
    if len(long_rows) <= 16 or len(breakdowns) == 1:
        table = Table(stem, f"{title}, by {name}: scores {details}", long_rows)
        yield table
    else:
        wide_rows: dict[Cell, dict[str, Cell]] = {value: {first.heading: value} for value in values}
        for row in long_rows:
            wide_rows[row[first.heading]][str(row["Model"])] = row.get(METRIC_NAMES[run.primary_metric])
        caption = f"{title}, by {name}: {run.primary_metric_phrase} {details}"
        table = Table(stem, caption, list(wide_rows.values()))
        yield table
        yield Download(f"{stem}-all", f"Every score by {name}", to_arrow(Table("", "", long_rows)))
    if with_finding:
        estimates = {
            f"for “{value}”": run.build_estimates(metrics)[run.primary_metric]
            for value, metrics in first.metrics_by_value.items()
        }
        question = f"Is {run.label_names.name} predicted equally well for each {name}?"
        subject = f"the {run.primary_metric_phrase} of “{first_label}”"
        yield from build_range_finding(question, subject, estimates, table)


def build_class_table(run: LoadedRun) -> Table:
    """Tabulates each class's precision, recall and F1."""
    rows = [
        {"Class": name, "Tested": class_metrics["count"]}
        | {
            metric.capitalize(): Estimate.from_metrics(class_metrics, metric)
            for metric in ("precision", "recall", "f1")
        }
        for name, class_metrics in zip(run.class_names, run.record["per_class"], strict=True)
    ]
    caption = (
        f"Scores of “{run.display_name}” for each class, on held-out {run.unit_noun}, with 95% confidence "
        "intervals."
    )
    return Table(f"{run.name}-classes", caption, rows)


def build_fold_table(run: LoadedRun) -> Table:
    """Tabulates each fold's metrics, with their mean and standard deviation."""
    folds = run.record["folds"]
    fold_estimates = [run.label_estimates(run.build_estimates(fold)) for fold in folds]
    rows: list[dict[str, Cell]] = [
        {"Fold": fold["name"], "Trained on": fold["training"], "Tested": fold["test"]} | estimates
        for fold, estimates in zip(folds, fold_estimates, strict=True)
    ]
    means: dict[str, Cell] = {"Fold": "Mean"}
    deviations: dict[str, Cell] = {"Fold": "Standard deviation"}
    for heading, first_estimate in fold_estimates[0].items():
        values = [value for estimates in fold_estimates if (value := estimates[heading].value) is not None]
        if len(values) > 1:
            means[heading] = replace(first_estimate, value=float(np.mean(values)))
            deviations[heading] = replace(first_estimate, value=float(np.std(values, ddof=1)))
    caption = (
        f"Scores of “{run.display_name}” in each fold, with the numbers of {run.unit_noun} that it "
        "was trained "
        "and tested on. The other tables pool all folds' predictions, so they can differ from the mean here."
    )
    return Table(f"{run.name}-folds", caption, [*rows, means, deviations])


def build_grid_table(run: LoadedRun) -> Table:
    """Tabulates the metrics of each combination of settings in the grid search."""
    grid = run.record["grid"]
    varied_keys = [key for key in grid[0]["settings"] if len({str(row["settings"][key]) for row in grid}) > 1]
    rows = [
        {key.replace("_", " ").capitalize(): str(row["settings"][key]) for key in varied_keys}
        | {"Validation loss": row["validation_loss"], "Folds that chose it": row["chosen_in_folds"]}
        | run.label_estimates(run.build_estimates(row))
        for row in grid
    ]
    return Table(
        f"{run.name}-grid",
        f"The settings that “{run.display_name}” tried, with their held-out scores. Each fold chose its "
        "setting by validation loss. The best row here is optimistic, because it is picked by "
        "its test score.",
        rows,
    )
