"""Report blocks that compare runs: ablation tables, learning curves, confusion matrices, disagreements."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.reporting import charts
from placelens.reporting.document import (
    Block,
    Cell,
    Download,
    Estimate,
    Figure,
    Paragraph,
    Table,
    join_phrases,
)
from placelens.reporting.galleries import GalleryBuilder, GalleryEntry
from placelens.reporting.method_settings import read_effective_settings
from placelens.reporting.runs import ERROR_METRICS, METRIC_NAMES, LoadedRun
from placelens.reporting.sections.model_findings import build_model_findings, build_range_finding
from placelens.reporting.sections.model_table import ModelRow, build_model_table
from placelens.utils.arrays import find_indices, rank_within_groups

_MAX_PANELS_PER_FIGURE = 16


def build_ablation_blocks(
    file_name: str, title: str, rows: Sequence[ModelRow], caveats: Sequence[str], *, is_first_of_task: bool
) -> Iterator[Block]:
    """Yields the table, the findings and the figure of `rows`, the first of which is the reference."""
    table = build_model_table(file_name, title, rows)
    yield table
    yield from build_model_findings(title, rows, table, is_first_of_task=is_first_of_task)
    yield from (Paragraph(caveat, caution=True) for caveat in caveats)
    reference = rows[0].run
    if len(rows) < 2 or reference is None:
        return
    metrics = [reference.primary_metric, reference.metric_names[-1 if 0 < len(reference.classes) < 4 else 1]]
    panels = [
        charts.MetricPanel(
            title=reference.get_metric_heading(metric),
            estimates=[row.metrics.get(metric) for row in rows],
            limits=(None if metric == "r2" else 0, None if metric in ERROR_METRICS else 1),
        )
        for metric in metrics
    ]
    is_baseline = [row.kind == "baseline" for row in rows]
    caption = f"{title}: two scores from the table above, with 95% confidence intervals."
    caption += " The dotted line marks the first model's score."
    if any(is_baseline):
        caption += " Grey rows are baselines, which do not see the photos."
    if metrics[1] in ERROR_METRICS:
        caption += " A higher R² and a lower error are better."
    yield Figure(
        file_name, caption, partial(charts.plot_ablation, [row.label for row in rows], panels, is_baseline)
    )


def build_transfer_blocks(title: str, runs: Mapping[str, Mapping[str, LoadedRun]]) -> Iterator[Block]:
    """Yields a table of accuracy or R², and its finding. `runs` is keyed by training and then test data."""
    all_runs = [run for row_runs in runs.values() for run in row_runs.values()]
    first_run = all_runs[0]
    rows: list[dict[str, Cell]] = []
    estimates = {}
    for trained_on, row_runs in runs.items():
        row: dict[str, Cell] = {"Trained on": trained_on}
        for tested_on, run in row_runs.items():
            estimate = Estimate.from_metrics(run.metric_values, "accuracy" if run.classes else "r2")
            row[f"Tested on {tested_on}"] = estimate
            estimates[f"when trained on “{trained_on}” and tested on “{tested_on}”"] = estimate
        rows.append(row)
    metric_name = METRIC_NAMES["accuracy" if first_run.classes else "r2"]
    encoders = " or ".join(sorted({run.backbone for run in all_runs}))
    table = Table(
        title,
        f"{title}. {metric_name} on held-out {first_run.unit_noun}, with 95% confidence intervals, when "
        f"trained on the row's data and tested on the column's. The encoder is {encoders}.",
        rows,
    )
    yield table
    question = first_run.display.questions.get(title, f"{title}: does the choice of data matter?")
    yield from build_range_finding(question, metric_name, estimates, table)


def build_curve_blocks(runs: Mapping[str, LoadedRun]) -> Iterator[Block]:
    """Yields the loss and accuracy curves of `runs`, keyed by panel title, and their data as a download."""
    label = next(iter(runs.values())).label
    for metric in ("loss", "accuracy"):
        drawn_runs = {name: run for name, run in runs.items() if _has_curve(run, metric)}
        curves = [
            (name, (run.curves, [fold["best_epoch"] for fold in run.record["folds"]]))
            for name, run in drawn_runs.items()
        ]
        caption = _describe_curves(drawn_runs, metric, [name for name in runs if name not in drawn_runs])
        for start in range(0, len(curves), _MAX_PANELS_PER_FIGURE):
            yield Figure(
                f"{label}-learning-curves-{metric}",
                caption,
                partial(
                    charts.plot_learning_curves, dict(curves[start : start + _MAX_PANELS_PER_FIGURE]), metric
                ),
            )
    tables = [run.curves.add_column(0, "run", pa.repeat(run.name, len(run.curves))) for run in runs.values()]
    rows = pa.concat_tables(tables, promote_options="permissive")
    yield Download(f"{label}-learning-curves", "The training history of each model", rows)


def _has_curve(run: LoadedRun, metric: str) -> bool:
    """Returns whether the run was trained in epochs, and measured `metric` in any of them."""
    columns = {f"training_{metric}", f"validation_{metric}"} & set(run.curves.column_names)
    is_measured = any(run.curves[column].null_count < len(run.curves) for column in columns)
    return is_measured and run.record["settings"].get("solver") != "direct"


def _describe_curves(runs: Mapping[str, LoadedRun], metric: str, omitted_names: Sequence[str]) -> str:
    """Returns the caption of the learning curves of `runs`."""
    quantity = "loss (the error that training minimises)" if metric == "loss" else metric
    caption = f"Learning curves: {quantity} after each epoch of training"
    caption += (
        ", with a line for each fold." if any(len(run.record["folds"]) > 1 for run in runs.values()) else "."
    )
    caption += " A dot marks the epoch whose weights were tested. These are not test scores."
    regularisers = [
        name.replace("_", " ")
        for name in ("dropout", "label_smoothing")
        if any(read_effective_settings(run.record).get(name) for run in runs.values())
    ]
    if metric == "loss" and regularisers:
        caption += f" Training loss includes {join_phrases(regularisers)}, so it can exceed validation loss."
    if omitted_names:
        caption += f" There is no such curve for {join_phrases([f'“{name}”' for name in omitted_names])}."
    return caption


def build_confusion_blocks(runs: Mapping[str, LoadedRun], priority_names: Sequence[str]) -> Iterator[Block]:
    """Yields confusion matrices and their counts, or for regression, plots of predictions against labels.

    With more than four classes, only the runs in `priority_names` are drawn. The counts cover all `runs`.
    """
    first_run = next(iter(runs.values()))
    classes = first_run.class_names
    stem = f"{first_run.label}-confusion"
    drawn_runs = [
        (label, run) for label, run in runs.items() if len(classes) <= 4 or run.name in priority_names
    ]
    caption = (
        f"Confusion matrix of the held-out {first_run.unit_noun}. A row is a labelled class, and "
        "its cells give the percentage of it that was predicted as each class"
    )
    if len(classes) <= 4:
        panels_per_figure = 12
        caption += ", with the count underneath."
    else:
        panels_per_figure = 2 if len(classes) <= 14 else 1
        caption += "."
        if len(classes) <= charts.MAX_TICK_LABELS:
            caption += (
                f" A cell without a number is under {charts.get_min_printed_proportion(len(classes)):.1%}."
            )
    caption += " The diagonal holds the correct predictions."
    starts = range(0, len(drawn_runs), panels_per_figure)
    for number, start in enumerate(starts, 1):
        batch = drawn_runs[start : start + panels_per_figure]
        if classes:
            matrices = {label: run.record["confusion"] for label, run in batch}
            part = f" Part {number} of {len(starts)}." if len(starts) > 1 else ""
            yield Figure(stem, caption + part, partial(charts.plot_confusion_matrices, matrices, classes))
        else:
            points = {label: (run.held_out.targets, run.held_out.predicted) for label, run in batch}
            fit_caption = (
                f"Predicted against actual {first_run.label_names.name}. A dot is one held-out "
                f"{first_run.unit_name}, and the line marks a perfect prediction."
            )
            if any(len(run.predictions) > charts.MAX_SCATTER_POINTS for _, run in batch):
                fit_caption += f" A sample of at most {charts.MAX_SCATTER_POINTS:,} is drawn."
            draw = partial(charts.plot_predicted_vs_true, points, first_run.label_names.name_with_unit)
            yield Figure(f"{first_run.label}-fit", fit_caption, draw)
    if classes:
        counts = np.array([run.record["confusion"] for run in runs.values()])
        run_indices, true_classes, predicted_classes = np.nonzero(counts)
        columns = {
            "run": pa.array([run.name for run in runs.values()]).take(run_indices),
            "label": pa.array(classes).take(true_classes),
            "prediction": pa.array(classes).take(predicted_classes),
            "count": counts[counts > 0],
        }
        yield Download(stem, "The confusion counts of each model", pa.table(columns))


def build_disagreement_blocks(runs: Mapping[str, LoadedRun], galleries: GalleryBuilder) -> Iterator[Block]:
    """Yields a gallery of the units that exactly one of the two `runs` classifies correctly."""
    (left_label, left_run), (right_label, right_run) = runs.items()
    matches = find_indices(left_run.predictions["id"], right_run.predictions["id"])
    left_indices = np.flatnonzero(matches >= 0)
    right_indices = matches[left_indices]
    targets = left_run.held_out.targets[left_indices]
    left_predicted = left_run.held_out.predicted[left_indices]
    right_predicted = right_run.held_out.predicted[right_indices]
    confidence = left_run.ranking_scores[left_indices] + right_run.ranking_scores[right_indices]
    groups = []
    for heading, correct_predicted, wrong_predicted in (
        (f"Only “{left_label}” is correct", left_predicted, right_predicted),
        (f"Only “{right_label}” is correct", right_predicted, left_predicted),
    ):
        cases = np.flatnonzero((correct_predicted == targets) & (wrong_predicted != targets))
        ranked_cases = cases[np.argsort(-confidence[cases], kind="stable")]
        selected = select_round_robin(ranked_cases, targets, galleries.entries_per_row)
        entries = [
            GalleryEntry(
                row_id,
                f"Label: {left_run.format_label(targets[index])}",
                f"Wrong prediction: {left_run.format_label(wrong_predicted[index])}",
            )
            for row_id, index in zip(
                left_run.get_representative_ids(left_indices[selected]), selected, strict=True
            )
        ]
        noun = left_run.unit_name if len(cases) == 1 else left_run.unit_noun
        groups.append((f"{heading}: {len(cases):,} {noun}", entries))
    caption = (
        f"Examples that only one of “{left_label}” and “{right_label}” predicts correctly, among the "
        f"{len(left_indices):,} held-out {left_run.unit_noun} that both tested. The most confident cases of "
        "each class come first."
    )
    if left_run.bag:
        caption += f" Each {left_run.unit_name} is represented by one of its {left_run.row_noun}."
    yield from galleries.build_gallery(f"{left_run.name}-against-{right_run.name}", caption, groups)


def select_round_robin(ranked_indices: Any, categories: Any, count: int) -> Any:
    """Selects `count` of `ranked_indices`, cycling through `categories` so that none fills a gallery."""
    ranks = rank_within_groups(categories[ranked_indices], np.arange(len(ranked_indices)))
    return ranked_indices[np.argsort(ranks, kind="stable")[:count]]
