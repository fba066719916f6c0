"""The result of a training run: its options, its provenance and its metrics."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RunReport:
    """The result of `train`, `tune` and `retrain`, also stored as the run's `run.json`.

    A metric is None where it is undefined, as AUROC is on a single class.

    Attributes
    ----------
    name : str
        The run's name.
    task : dict
        The options `table`, `label`, `where`, `bag`, `covariates`, `kind`, `difference`, `weight` and
        `label_unit`.
    inputs : dict
        `sets`, the vector sets with their fingerprints, and `paired`, whether rows are pairs of photos.
    from_run : str or None
        The run whose hidden layer is this run's input.
    classes : list
        The sorted classes. Empty in regression.
    positive : object
        With two classes, the one whose recall is ``metrics["recall"]``. Otherwise None.
    covariates : list of dict
        Each covariate's `column`, its `encoding`, its `levels` if it is a category, `has_gaps`, whether
        values were missing, and its `coefficients` in the saved head.
    settings : dict
        The hyperparameters of the saved head.
    shape : dict
        The architecture of the saved head.
    split : dict
        The split's options, with its resolved `kind`, its number of `folds` and a `description`.
    seed : int
        The random seed.
    counts : dict
        The number of usable `rows`, of `units` (bags, or rows without bags) and of `tested` units.
    versions : dict
        The versions of `placelens`, of `torch` and of the Lance `tables` that were read.
    metrics : dict
        Over the pooled held-out predictions: `accuracy`, `balanced_accuracy`, `macro_f1`, `recall`, `auroc`
        and `top3`, or `r2`, `mae`, `rmse` and `correlation` in regression. Sample weights apply.
    intervals : dict
        Each metric's 95% bootstrap interval, as ``[low, high]``.
    baselines : dict
        By name, each baseline's metrics, their `intervals`, and the head's paired `gain` over it. One that
        uses no photos also has its `sources`, its `candidates` and the strongest of them, its `model`.
    random_split : dict or None
        With a spatial split, the metrics and `intervals` on a random split, for comparison.
    photos_help : bool or None
        Whether the head significantly beats every baseline that uses no photos. None if the run cannot tell.
    verdict : str
        A sentence that explains `photos_help`.
    per_class : list of dict
        Each `class` with its `count`, `precision`, `recall`, `f1` and their `intervals`.
    confusion : list of list of int, or None
        The confusion matrix, with true classes as rows and predicted classes as columns.
    folds : list of dict
        Each fold's `name`, its numbers of `training` and `test` units, its `best_epoch` and its metrics.
    grid : list of dict
        Each grid combination's `settings`, `validation_loss`, `chosen_in_folds` and metrics.
    notes : list of str
        Warnings about the data and the split.
    tuning : dict or None
        After `tune`, the `frozen` vector sets that it started from and the `layers` that it trained.
    preparation : dict or None
        The excluded rows and classes, the merged classes, the label unit, how copies were detected, and the
        sizes of spatial blocks and of the buffer.
    subgroups : dict or None
        With `by`, its `column`, and under `values` each `value` with its `tested` count, metrics and
        `intervals`.
    residual_autocorrelation : dict or None
        With coordinates, the held-out residuals' `morans_i`, with its `expected` value, `z_score` and
        `p_value`, and the numbers of `neighbours` and `units`.
    evaluation : dict or None
        How the intervals and the verdict were computed.
    """

    name: str
    task: dict[str, Any]
    inputs: dict[str, Any]
    from_run: str | None
    classes: list[Any]
    positive: Any
    covariates: list[dict[str, Any]]
    settings: dict[str, Any]
    shape: dict[str, Any]
    split: dict[str, Any]
    seed: int
    counts: dict[str, int]
    versions: dict[str, Any]

    metrics: dict[str, float | None]
    intervals: dict[str, list[float | None]]
    baselines: dict[str, dict[str, Any]]
    random_split: dict[str, Any] | None
    photos_help: bool | None
    verdict: str
    per_class: list[dict[str, Any]]
    confusion: list[list[int]] | None
    folds: list[dict[str, Any]]
    grid: list[dict[str, Any]]
    notes: list[str]
    tuning: dict[str, Any] | None = None
    preparation: dict[str, Any] | None = None
    subgroups: dict[str, Any] | None = None
    residual_autocorrelation: dict[str, Any] | None = None
    evaluation: dict[str, Any] | None = None
