"""Read access to a stored run, with the derived arrays that reports need."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.geospatial.geodesy import IndexArray
from placelens.reporting.display_names import ColumnNames, DisplayNames
from placelens.reporting.document import Estimate
from placelens.reporting.filter_text import describe_filter
from placelens.store.encoders import TUNED_PREFIX
from placelens.store.runs import StoredRun
from placelens.training.metrics import Predictions, parse_stored_predictions
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "top3": "Top-3 accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "recall": "Recall",
    "auroc": "AUROC",
    "r2": "R²",
    "mae": "Mean absolute error",
    "rmse": "RMSE",
    "correlation": "Correlation",
}
ERROR_METRICS = ("mae", "rmse")  # in the unit of the label; lower is better


def format_number(value: float) -> str:
    """Formats a regression target or error with at least four significant digits."""
    return f"{value:,.4g}" if abs(value) < 1e3 else f"{value:,.0f}"


@dataclass(frozen=True)
class LabelledUnits:
    """A run's labelled units: its bags, or its rows if it has no bags."""

    ids: pa.Array
    row_unit_indices: IndexArray  # the unit of each of the run's rows
    first_row_indices: IndexArray  # each unit's first row
    prediction_indices: IndexArray  # each unit's index among the held-out predictions, or -1
    targets: NDArray[Any]  # class indices, or numbers


class LoadedRun:
    """A stored run's record, with its tables read on first use."""

    def __init__(self, stored: StoredRun, display: DisplayNames | None = None) -> None:
        self.name = stored.name
        self.display = display or DisplayNames()
        self.display_name = self.display.runs.get(self.name, self.name)
        self.record = stored.read_record()
        self._stored = stored
        self._table_names = stored.list_tables()
        if "predictions" not in self._table_names:
            raise PlacelensError(
                f"Run {self.name!r} is a copy, without its rows. Report it from its own store."
            )
        task = self.record["task"]
        self.table = task["table"]
        self.label = task["label"]
        self.bag = task["bag"]
        self.classes: list[Any] = self.record["classes"]
        self.paired: bool = self.record["inputs"]["paired"]
        positive = self.record["positive"]
        self.positive_index = None if positive is None else self.classes.index(positive)
        self.metric_values = self.record["metrics"] | {"intervals": self.record["intervals"]}
        self.label_names = self.get_column_names(self.label)
        # The singular and the plural of what a row is, and of what gets one prediction.
        self.row_name = "photo pair" if self.paired else "photo"
        self.row_noun = f"{self.row_name}s"
        self.unit_name = self.get_column_names(self.bag).name if self.bag else self.row_name
        self.unit_noun = self.get_column_names(self.bag).get_plural("bags") if self.bag else self.row_noun

    def get_column_names(self, column: str) -> ColumnNames:
        """Returns the display names of a column of the run's table."""
        return self.display.get_column(self.table, column)

    def rewrite_note(self, note: str) -> str:
        """Replaces the stored names in a message from training with display names."""
        return re.sub(
            r"\bbags\b", lambda _: self.unit_noun, self.display.rewrite_identifiers(self.table, note)
        )

    def describe_split(self) -> str:
        """Returns a noun phrase for how the run's test units were chosen."""
        split = self.record["split"]
        argument = split["argument"]
        description, separator, buffer = split["description"].partition(", with a buffer of ")
        if split["kind"] == "test" and argument:
            description = (
                f"a test set of the {self.unit_noun} {describe_filter(argument, self.table, self.display)}"
            )
        elif split["kind"] == "same":
            description = f"the same folds as “{self.display.runs.get(argument, argument)}”"
        elif match := re.fullmatch(r"(?:(\d+) folds|(\d+%) held out), (?:stratified|by (.*))", description):
            fold_count, test_share, grouping = match.groups()
            description = f"{fold_count}-fold cross-validation" if fold_count else f"a {test_share} test set"
            description += (
                f", grouped by {self.get_column_names(grouping).name}" if grouping else ", stratified"
            )
        else:
            description = self.rewrite_note(description)
        return description + separator + buffer

    @property
    def covariate_names(self) -> list[str]:
        """The display names of the run's covariates."""
        return [self.get_column_names(covariate["column"]).name for covariate in self.record["covariates"]]

    @property
    def reads_text(self) -> bool:
        """Whether any of the run's vector sets encodes text."""
        return any((vector_set["encoder"] or {}).get("text") for vector_set in self.record["inputs"]["sets"])

    @property
    def task_key(self) -> tuple[Any, ...]:
        """A key that is equal for runs with the same table, label, bag and classes."""
        return self.table, self.label.casefold(), (self.bag or "").casefold(), *self.classes

    @property
    def metric_names(self) -> list[str]:
        """The metrics to report, with the primary metric first."""
        if len(self.classes) == 2:
            return ["balanced_accuracy", "accuracy", "macro_f1", "recall", "auroc"]
        if not self.classes:
            return [name for name in ("r2", "mae", "rmse", "correlation") if name in self.record["metrics"]]
        if len(self.classes) > 3:
            return ["accuracy", "top3", "balanced_accuracy", "macro_f1", "auroc"]
        return ["accuracy", "balanced_accuracy", "macro_f1", "auroc"]

    @property
    def primary_metric(self) -> str:
        """The metric in which the report compares the run with others."""
        return self.metric_names[0]

    @property
    def primary_metric_phrase(self) -> str:
        """The primary metric's name in the middle of a sentence."""
        return (
            METRIC_NAMES[self.primary_metric].lower() if self.classes else METRIC_NAMES[self.primary_metric]
        )

    def get_metric_heading(self, metric: str) -> str:
        """Returns the title of a column or an axis. An error has the unit of the label."""
        unit = self.label_names.unit if metric in ERROR_METRICS else None
        return f"{METRIC_NAMES[metric]} ({unit})" if unit else METRIC_NAMES[metric]

    def build_estimates(self, metrics: Mapping[str, Any]) -> dict[str, Estimate]:
        """Returns the reported metrics among the recorded `metrics`, which may have no intervals."""
        error_format = ",.4g" if (self.record["metrics"].get("mae") or 0) < 1e3 else ",.0f"
        estimates = {}
        for name in self.metric_names:
            format_spec = error_format if name in ERROR_METRICS else ".3f"
            if name in metrics and "intervals" in metrics:
                estimates[name] = Estimate.from_metrics(metrics, name, format_spec)
            elif name in metrics:
                estimates[name] = Estimate(metrics[name], format_spec=format_spec)
        return estimates

    def label_estimates(self, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
        """Returns the result of `build_estimates` as table cells, by column heading."""
        return {self.get_metric_heading(name): estimate for name, estimate in estimates.items()}

    @property
    def backbone(self) -> str:
        """Either "fine-tuned" or "frozen". A run on the vectors of a tuned encoder is fine-tuned."""
        names = [
            str((vector_set["encoder"] or {}).get("name")) for vector_set in self.record["inputs"]["sets"]
        ]
        is_tuned = self.record.get("tuning") or any(name.startswith(TUNED_PREFIX) for name in names)
        return "fine-tuned" if is_tuned else "frozen"

    @cached_property
    def class_names(self) -> list[str]:
        """Display names. Boolean and numeric classes include the label, to be clear in a legend."""
        label = self.label_names.name
        if self.classes in ([False, True], [0, 1]):
            defaults = [f"not {label}", label] if label != "label" else ["negative", "positive"]
        else:
            defaults = [value if isinstance(value, str) else f"{label} {value}" for value in self.classes]
        return self.label_names.get_class_names(self.classes, defaults)

    def format_label(self, value: Any) -> str:
        """Formats a class index as the class's name, or a regression target as a number with its unit."""
        if self.classes:
            return self.class_names[value]
        return " ".join(filter(None, [format_number(value), self.label_names.unit]))

    @cached_property
    def predictions(self) -> pa.Table:
        """The held-out predictions, one row per tested unit."""
        return self._stored.read_table("predictions")

    @cached_property
    def rows(self) -> pa.Table:
        """The labelled rows, each with its unit."""
        return self._stored.read_table("rows")

    @cached_property
    def curves(self) -> pa.Table:
        """The learning curves, one row per fold and epoch."""
        return self._stored.read_table("curves")

    @cached_property
    def held_out(self) -> Predictions:
        """`predictions` as arrays."""
        return parse_stored_predictions(self.predictions, self.classes)

    @cached_property
    def ranking_scores(self) -> NDArray[Any]:
        """Each held-out prediction's confidence, or for regression its absolute error."""
        if self.classes:
            return self.predictions["confidence"].to_numpy()
        return np.abs(self.held_out.targets - self.held_out.predicted)

    @cached_property
    def units(self) -> LabelledUnits:
        """The labelled units, in order of first appearance in `rows`."""
        encoded = pc.dictionary_encode(self.rows["unit"].combine_chunks())
        row_unit_indices = encoded.indices.to_numpy().astype(np.int64)
        first_row_indices = np.flatnonzero(np.diff(np.maximum.accumulate(row_unit_indices), prepend=-1))
        labels = self.rows["label"].take(first_row_indices)
        targets = find_indices(labels, pa.array(self.classes)) if self.classes else labels.to_numpy()
        return LabelledUnits(
            ids=encoded.dictionary,
            row_unit_indices=row_unit_indices,
            first_row_indices=first_row_indices,
            prediction_indices=find_indices(encoded.dictionary, self.predictions["id"]),
            targets=targets,
        )

    @cached_property
    def attention(self) -> "AttentionWeights | None":
        """The held-out attention weights, or None if the run has no attention pooling."""
        if "attention" not in self._table_names:
            return None
        return AttentionWeights(self._stored.read_table("attention"), self.predictions["id"])

    def get_representative_ids(self, prediction_indices: IndexArray) -> list[str]:
        """Returns a row id for each prediction: the bag's row with the highest attention, or its first."""
        if self.attention:
            return self.attention.ids.take(self.attention.starts[prediction_indices]).to_pylist()
        unit_indices = find_indices(self.predictions["id"].take(prediction_indices), self.units.ids)
        return self.rows["id"].take(self.units.first_row_indices[unit_indices]).to_pylist()


class AttentionWeights:
    """Held-out attention weights, ordered by bag as in `bag_ids`, and descending in each bag."""

    def __init__(self, table: pa.Table, bag_ids: pa.ChunkedArray) -> None:
        bag_indices = find_indices(table["bag"], bag_ids)
        weights = table["weight"].to_numpy()
        order = np.lexsort((-weights, bag_indices))
        self.ids = table["id"].take(order)
        self.sizes = np.bincount(bag_indices, minlength=len(bag_ids))
        self.starts = np.cumsum(self.sizes) - self.sizes
        # Scaled so that uniform attention is 1, which makes bags of different sizes comparable.
        self.weights = weights[order] * self.sizes[bag_indices[order]]
