"""Turns the results of a run's fits into its metrics, its baselines and its verdict."""

from dataclasses import asdict
from typing import Any

import numpy as np

from placelens.training.autocorrelation import compute_residual_autocorrelation
from placelens.training.baselines.scoring import (
    PairedScorer,
    merge_groups_into_regions,
    score_photo_free_baselines,
)
from placelens.training.experiment import (
    FROZEN_VARIANT,
    HEAD_VARIANT,
    MEAN_POOLING_VARIANT,
    RANDOM_SPLIT_VARIANT,
    Variant,
    find_caption_sources,
    get_min_validation_loss,
    predict_majority_baseline,
)
from placelens.training.metrics import (
    CONFIDENCE_LEVEL,
    MIN_GROUPS,
    RESAMPLE_COUNT,
    GroupBootstrap,
    Predictions,
    compute_metric_intervals,
    compute_point_metrics,
    get_point_estimates,
    summarize_metrics,
    to_finite_float,
)
from placelens.training.preparation import PreparedTask
from placelens.training.spatial_blocks import compute_positions
from placelens.training.splits import Split
from placelens.training.subgroups import Subgroups, summarize_subgroups
from placelens.training.verdict import RELATIVE_MARGIN, decide_verdict, find_test_deficiency, withhold_verdict
from placelens.utils.arrays import IndexArray, get_unique_values


def select_bootstrap_groups(split: Split, notes: list[str]) -> IndexArray:
    """Returns the groups to resample: the split's own, or its leakage groups if too few were tested."""
    group_count = len(get_unique_values(split.groups[split.fold_indices >= 0]))
    if group_count >= MIN_GROUPS:
        return split.groups
    notes.append(
        f"Only {group_count} groups were tested, too few to resample. The intervals resample within them, "
        "and say nothing of other groups."
    )
    return split.leakage_groups


def evaluate_variants(
    prepared: PreparedTask,
    groups: IndexArray,
    variants: dict[str, Variant],
    *,
    fits_baselines: bool,
    subgroups: Subgroups | None,
) -> dict[str, Any]:
    """Returns the fields of `RunReport` that hold metrics. Intervals resample `groups`."""
    dataset = prepared.dataset
    split = prepared.split
    positive_index = prepared.positive_class_index
    head = variants[HEAD_VARIANT]
    test_units = head.test_units
    predictions = head.get_predictions()
    scorer = PairedScorer(predictions, groups[test_units], positive_index)
    positions = compute_positions(dataset.rows, dataset.examples.offsets)
    test_positions = None if positions is None else positions[test_units]

    baseline_scorer = scorer
    if test_positions is not None and split.block_metres is None:
        regions = merge_groups_into_regions(scorer.groups, test_positions)
        if regions is not scorer.groups:
            baseline_scorer = PairedScorer(predictions, regions, positive_index)
    baselines = {"majority": baseline_scorer.summarize_baseline(predict_majority_baseline(head))}
    for name in (MEAN_POOLING_VARIANT, FROZEN_VARIANT):
        if name in variants:
            baselines[name] = scorer.summarize_baseline(variants[name].get_predictions())
    caption_sources = find_caption_sources(prepared.inputs)
    has_photos = len(caption_sources) < len(dataset.examples.sources)
    if fits_baselines:
        baselines |= score_photo_free_baselines(
            dataset, variants, baseline_scorer, caption_sources if has_photos else [], positions
        )

    # Where the split has too few groups, `groups` are finer ones, which are not independent.
    independent_groups = baseline_scorer.groups if groups is split.groups else split.groups[test_units]
    if not has_photos:
        verdict = withhold_verdict("the run has only text vectors")
    elif not fits_baselines:
        verdict = withhold_verdict("the baselines were skipped")
    elif deficiency := find_test_deficiency(predictions, independent_groups, dataset.unit_noun):
        verdict = withhold_verdict(deficiency)
    else:
        verdict = decide_verdict(baselines, predictions.primary_metric)

    subgroup_metrics = None
    if subgroups is not None:
        bags = split.leakage_groups[test_units] if dataset.task.bag else None
        subgroup_metrics = summarize_subgroups(
            subgroups, test_units, predictions, positive_index, scorer.groups, bags
        )
    return summarize_predictions(scorer, dataset.classes) | {
        "baselines": baselines,
        "random_split": _summarize_random_split(variants.get(RANDOM_SPLIT_VARIANT), split, positive_index),
        "photos_help": verdict.photos_help,
        "verdict": verdict.sentence,
        "folds": _summarize_folds(head, predictions, split, positive_index),
        "grid": _summarize_grid(head, positive_index),
        "subgroups": subgroup_metrics,
        "residual_autocorrelation": compute_residual_autocorrelation(
            predictions, test_positions, positive_index
        ),
        "evaluation": {
            "interval_method": "group_bootstrap",
            "confidence_level": CONFIDENCE_LEVEL,
            "resamples": RESAMPLE_COUNT,
            "resampled": "split_groups" if groups is split.groups else "leakage_groups",
            "groups": len(get_unique_values(scorer.groups)),
            "baseline_regions": None if baseline_scorer is scorer else baseline_scorer.bootstrap.group_count,
            "baselines_fitted": fits_baselines,
            "verdict_metric": predictions.primary_metric,
            "verdict_margin": RELATIVE_MARGIN,
        },
    }


def summarize_predictions(scorer: PairedScorer, classes: list[Any]) -> dict[str, Any]:
    """Returns the `metrics`, `intervals`, `per_class` and `confusion` of the scorer's own predictions."""
    samples = scorer.samples
    per_class = []
    for class_index, name in enumerate(classes):
        class_samples = {
            metric: samples[f"class_{metric}"][:, class_index] for metric in ("precision", "recall", "f1")
        }
        summary = {"class": name, "count": int((scorer.predictions.targets == class_index).sum())}
        per_class.append(summary | summarize_metrics(class_samples, scorer.bootstrap, class_index))
    return {
        "metrics": get_point_estimates(samples),
        "intervals": compute_metric_intervals(samples, scorer.bootstrap),
        "per_class": per_class,
        "confusion": scorer.predictions.compute_confusion_matrix() if classes else None,
    }


def _summarize_random_split(
    variant: Variant | None, split: Split, positive_index: int | None
) -> dict[str, Any] | None:
    """Returns the metrics of the head on the random counterpart of a spatial `split`, if it was fitted."""
    if variant is None:
        return None
    bootstrap = GroupBootstrap(split.leakage_groups[variant.test_units])
    return summarize_metrics(
        bootstrap.score_predictions(variant.get_predictions(), positive_index), bootstrap
    )


def _summarize_folds(
    head: Variant, predictions: Predictions, split: Split, positive_index: int | None
) -> list[dict[str, Any]]:
    """Returns each fold's sizes, best epoch and metrics."""
    unit_folds = split.fold_indices[head.test_units]
    folds = zip(split.fold_names, head.jobs, head.get_selected_results(), strict=True)
    return [
        {
            "fold": fold,
            "name": name,
            "training": len(jobs[0].training_units),
            "test": len(jobs[0].test_units),
            "best_epoch": int(result["best_epoch"]),
            **compute_point_metrics(predictions.take_units(unit_folds == fold), positive_index),
        }
        for fold, (name, jobs, result) in enumerate(folds)
    ]


def _summarize_grid(head: Variant, positive_index: int | None) -> list[dict[str, Any]]:
    """Returns each candidate's hyperparameters and metrics, or nothing if there is only one candidate."""
    if len(head.jobs[0]) == 1:
        return []
    selected_candidates = [head.select_candidate(fold) for fold in range(len(head.jobs))]
    return [
        {
            "settings": asdict(job.settings),
            "validation_loss": to_finite_float(
                np.mean([get_min_validation_loss(results[candidate]) for results in head.results])
            ),
            "chosen_in_folds": selected_candidates.count(candidate),
            **compute_point_metrics(head.get_predictions(candidate), positive_index),
        }
        for candidate, job in enumerate(head.jobs[0])
    ]
