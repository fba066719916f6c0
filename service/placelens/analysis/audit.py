"""Measures a run's accuracy on the labels of the random sample, using only out-of-sample predictions."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import as_text
from placelens.query.label_history import LabelHistory
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.training.run_cache import CachedRun, get_cached_run
from placelens.training.training_duplicates import find_training_duplicates
from placelens.training.training_rows import HELD_OUT, IN_SAMPLE, NEW, UNKNOWN_KIND
from placelens.utils.class_names import unify_class_names


@dataclass(frozen=True)
class Audit:
    """A run's accuracy on the labels of the random sample.

    Attributes
    ----------
    sampled : int
        The number of rows in the sample: those before the first unlabelled row in the random order.
    waiting : int
        The number of labelled rows after that row, which do not count yet.
    undecided : int
        The number of sampled rows that were labelled "cannot tell".
    compared : int
        The number of sampled rows with both a label and a prediction that is not in sample.
    agreed : int
        The number of compared rows whose prediction equals the label.
    accuracy : float or None
        `agreed` divided by `compared`. None if no row was compared.
    interval : tuple of float, or None
        The 95% Wilson interval. Undecided rows count as wrong for the lower bound and right for the upper.
    trained_on : int
        The number of sampled rows that the run was trained on with their other labels, or that duplicate such
        a row, in any table. They are compared with their held-out predictions.
    in_sample : int
        The number of those that have no held-out prediction, and are not compared.
    unverified : int
        The number of sampled rows of which a run from another store cannot tell whether it was trained on
        them. If it is not 0, `accuracy` may be in sample.
    """

    sampled: int
    waiting: int
    undecided: int
    compared: int
    agreed: int
    accuracy: float | None
    interval: tuple[float, float] | None
    trained_on: int
    in_sample: int
    unverified: int


def compute_audit(store: Store, run: CachedRun, history: LabelHistory) -> Audit:
    """Compares the run's predictions with the labels of the random sample."""
    sample = history.get_audit_sample(get_table_columns(store, run.table, []).snapshot)
    undecided_count = sum(label is None for label in sample.values())
    scored = _predict_out_of_sample(store, run, list(sample))
    class_names = as_text(pa.array(run.classes)).to_pylist()
    labels = pa.array([sample[row_id] for row_id in scored["id"].to_pylist()], pa.string())
    kinds = scored["kind"].to_numpy(zero_copy_only=False)
    is_in_sample = kinds == IN_SAMPLE
    # Null where the reviewer could not tell.
    agreements = pc.equal(unify_class_names(labels, class_names), scored["prediction"])
    unknown_count = undecided_count - agreements.filter(is_in_sample).null_count
    agreements = agreements.filter(~is_in_sample).drop_null()
    agreed_count = pc.sum(agreements, min_count=0).as_py()
    compared_count = len(agreements)

    interval = None
    if compared_count:
        trial_count = compared_count + unknown_count
        low, _ = _compute_wilson_interval(agreed_count, trial_count)
        _, high = _compute_wilson_interval(agreed_count + unknown_count, trial_count)
        interval = (low, high)

    trained_kinds = [IN_SAMPLE, HELD_OUT] if run.parsed_record.was_refitted else [IN_SAMPLE]
    return Audit(
        sampled=len(sample),
        waiting=len(history.audit_labels) - len(sample),
        undecided=undecided_count,
        compared=compared_count,
        agreed=agreed_count,
        accuracy=agreed_count / compared_count if compared_count else None,
        interval=interval,
        trained_on=int(np.isin(kinds, trained_kinds).sum()),
        in_sample=int(is_in_sample.sum()),
        unverified=int((kinds == UNKNOWN_KIND).sum()),
    )


def _compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    return float(low), float(high)


def _predict_out_of_sample(store: Store, run: CachedRun, ids: list[str]) -> pa.Table:
    """Returns `id`, `prediction` as text, and `kind`. A duplicate of a run's row gets those of that row."""

    def predict_rows(source_run: CachedRun, row_ids: list[str]) -> pa.Table:
        rows = source_run.predict_stored_rows(store, row_ids)
        return pa.table({"id": rows["id"], "prediction": as_text(rows["prediction"]), "kind": rows["kind"]})

    scored = predict_rows(run, ids)
    originals = find_training_duplicates(store, run, scored.filter(pc.field("kind") == NEW)["id"].to_pylist())
    if not originals:
        return scored
    original_ids = pa.array(originals.values(), pa.string())
    duplicates = align_rows(
        predict_rows(get_cached_run(store, run.name), original_ids.unique().to_pylist()), original_ids
    ).set_column(0, "id", pa.array(originals, pa.string()))
    return pa.concat_tables([scored.filter(~pc.field("id").isin(list(originals))), duplicates])


def describe_audit(audit: Audit) -> list[str]:
    """Returns notes on the sampled rows that the accuracy omits, or that it cannot vouch for."""
    notes = []
    if audit.waiting:
        notes.append(
            f"{audit.waiting:,} audit labels do not count yet, because rows before them in the random order "
            "have none. The random queue offers those first, unless another reviewer has reserved them."
        )
    if audit.in_sample:
        notes.append(
            f"The audit leaves out {audit.in_sample:,} sampled rows that the run was trained on, which have "
            "no held-out prediction."
        )
    if audit.unverified:
        notes.append(
            "The run was trained in another store, and cannot recognise its training rows. "
            "The accuracy is too high if the sample has any."
        )
    return notes
