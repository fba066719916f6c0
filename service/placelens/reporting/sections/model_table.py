"""The table that compares runs with the first of them, and with its baselines."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from placelens.reporting.baselines import ABLATION_NAMES, define_baseline, get_baseline_name
from placelens.reporting.document import Cell, Estimate, Table, join_phrases
from placelens.reporting.runs import LoadedRun

_Metrics = Mapping[str, Any]  # each metric by name, and their intervals under "intervals"

_PERFECT_SCORE = 1 - 1e-12


@dataclass(frozen=True)
class PairedMetrics:
    """The metrics of a model and of the reference on the units that both tested, and their difference."""

    model: _Metrics
    reference: _Metrics
    difference: _Metrics


@dataclass(frozen=True)
class ModelRow:
    """A row of the table. Its figure and its findings read the same values."""

    name: str
    kind: Literal["run", "baseline", "ablation", "random split"]
    metrics: dict[str, Estimate]  # by metric name
    tested_count: int | None = None
    difference: Estimate | None = None  # in the primary metric, this row minus the first
    definition: str = ""
    run: LoadedRun | None = None

    @property
    def label(self) -> str:
        """The text of the row's first cell."""
        return (
            f"{self.kind.capitalize()}: {self.name}" if self.kind in ("baseline", "ablation") else self.name
        )


def build_model_rows(
    runs: Mapping[str, LoadedRun], pairings: Mapping[str, PairedMetrics], *, with_baselines: bool
) -> list[ModelRow]:
    """Returns a row for each of `runs`, by label. `pairings` has those that are comparable with the first."""
    reference = next(iter(runs.values()))
    rows = [
        ModelRow(
            name=label,
            kind="run",
            metrics=run.build_estimates(run.metric_values),
            tested_count=run.record["counts"]["tested"],
            difference=_estimate_difference(pairings[label], reference) if label in pairings else None,
            run=run,
        )
        for label, run in runs.items()
    ]
    if not with_baselines:
        return rows
    return rows + [row for row in _build_baseline_rows(reference) if not _is_duplicate_ablation(row, rows)]


def _is_duplicate_ablation(row: ModelRow, run_rows: Sequence[ModelRow]) -> bool:
    """Returns whether `row` is the mean pooling ablation, and a mean-pooled run has exactly its metrics."""
    return (row.kind, row.name) == ("ablation", ABLATION_NAMES["mean_pooling"]) and any(
        other.run and other.run.record["settings"]["pool"] == "mean" and other.metrics == row.metrics
        for other in run_rows
    )


def _build_baseline_rows(run: LoadedRun) -> Iterator[ModelRow]:
    """Yields the run's ablations, its random split if it has one, and its baselines."""
    metric = run.primary_metric
    rows = []
    for key, metrics in run.record["baselines"].items():
        # The record has the run minus the baseline, and the table shows the baseline minus the run.
        gain = metrics["gain"]
        value, high, low = (number and -number for number in (gain[metric], *gain["intervals"][metric]))
        difference = {metric: value, "intervals": {metric: [low, high]}}
        rows.append(
            ModelRow(
                name=get_baseline_name(run, key),
                kind="ablation" if key in ABLATION_NAMES else "baseline",
                metrics=run.build_estimates(metrics),
                tested_count=metrics.get("tested", run.record["counts"]["tested"]),
                difference=_estimate_difference(PairedMetrics(metrics, run.metric_values, difference), run),
                definition=define_baseline(run, key),
            )
        )
    yield from (row for row in rows if row.kind == "ablation")
    if random_split := run.record["random_split"]:
        yield ModelRow(
            name="First model on a random split",
            kind="random split",
            metrics=run.build_estimates(random_split),
            definition=f"Neighbouring {run.unit_noun} may be divided between training and test, which "
            "tends to overstate how well a model does in a new area.",
        )
    yield from (row for row in rows if row.kind == "baseline")


def _estimate_difference(paired: PairedMetrics, reference: LoadedRun) -> Estimate:
    """Returns the paired difference in the reference's primary metric.

    Resampling cannot vary a perfect score, or the difference of identical predictions. There the interval is
    widened to Newcombe's, which combines the two scores' own intervals.
    """
    metric = reference.primary_metric
    value = paired.difference[metric]
    low, high = paired.difference["intervals"][metric]
    model_score = paired.model[metric]
    model_low, model_high = paired.model["intervals"][metric]
    first_score = paired.reference[metric]
    first_low, first_high = paired.reference["intervals"][metric]
    is_defined = None not in (value, low, high, model_score, model_low, first_score, first_low)
    if is_defined and (math.isclose(low, high) or max(model_score, first_score) > _PERFECT_SCORE):
        low = min(low, value - math.hypot(model_score - model_low, first_high - first_score))
        high = max(high, value + math.hypot(model_high - model_score, first_score - first_low))
    return Estimate.from_metrics({metric: value, "intervals": {metric: [low, high]}}, metric, "+.3f")


def build_model_table(file_name: str, title: str, rows: Sequence[ModelRow]) -> Table:
    """Tabulates `rows`, with a definition of each that is not a run."""
    runs = {row.name: row.run for row in rows if row.run}
    reference = next(iter(runs.values()))
    table_rows = []
    for row in rows:
        cells: dict[str, Cell] = {"Model": row.label}
        if row.run:
            cells["Encoder"] = row.run.backbone
        cells["Tested"] = row.tested_count
        cells |= (row.run or reference).label_estimates(row.metrics)
        if row.difference:
            cells["Difference"] = row.difference
        table_rows.append(cells)

    sentences = [
        f"{title}: scores for {reference.label_names.name} on held-out {reference.unit_noun}, with 95% "
        "confidence intervals in brackets."
    ]
    if any(row.difference for row in rows):
        sentences.append(
            f"Difference is the row's {reference.primary_metric_phrase} minus the first row's, on the "
            f"{reference.unit_noun} that both tested."
        )
    if reference.positive_index is not None:
        sentences.append(f"Recall is for the class “{reference.class_names[reference.positive_index]}”.")
    if weight := reference.record["task"].get("weight"):
        sentences.append(f"Scores are weighted by {reference.get_column_names(weight).name}.")
    if any(None in estimate.interval for row in rows for estimate in row.metrics.values()):
        sentences.append(
            "A score has no interval where it is the same in every resample, or too few groups were tested."
        )
    sentences.append(_describe_splits(runs))
    definitions = {row.label: row.definition for row in rows if row.definition}
    return Table(file_name, " ".join(sentences), table_rows, definitions)


def _describe_splits(runs: Mapping[str, LoadedRun]) -> str:
    """Returns a sentence on the first run's split, and on each split that differs from it."""
    reference = next(iter(runs.values()))
    labels_by_split: dict[str, list[str]] = {}
    for label, run in runs.items():
        split = run.record["split"]
        if split["kind"] != "same" or split["argument"] != reference.name:
            labels_by_split.setdefault(run.describe_split(), []).append(f"“{label}”")
    first_split, *other_splits = labels_by_split
    exceptions = [f"; for {join_phrases(labels_by_split[split])}, {split}" for split in other_splits]
    return f"Split: {first_split}{''.join(exceptions)}."
