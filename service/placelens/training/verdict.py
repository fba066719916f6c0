"""Decides whether the photos help, or that the test cannot tell."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from placelens.training.metrics import MIN_GROUPS, Predictions
from placelens.utils.arrays import IndexArray, get_unique_values

# The fraction of a baseline's shortfall from a perfect score that the gain's lower bound must exceed. A large
# test would otherwise credit the photos with the baseline's approximation error.
RELATIVE_MARGIN = 0.01
MIN_TEST_UNITS = 20

BASELINE_DESCRIPTIONS = {
    "majority": "a constant guess",
    "captions_only": "the captions alone",
    "covariates_only": "the covariates alone",
    "location_only": "location alone",
    "dates_only": "the dates alone",
    "bag_size_only": "bag size alone",
    "all_except_photos": "everything except the photos",
}
_METRIC_TITLES = {"auroc": "AUROC", "r2": "R²"}
_MIN_EFFECTIVE_GROUPS = 4


class Verdict(NamedTuple):
    """Whether the photos help, which is None if the test cannot tell, and a sentence that explains it."""

    photos_help: bool | None
    sentence: str


def withhold_verdict(reason: str) -> Verdict:
    """Returns the absence of a verdict, because of `reason`."""
    return Verdict(None, f"No verdict on the photos: {reason}.")


def find_test_deficiency(predictions: Predictions, groups: IndexArray, unit_noun: str) -> str | None:
    """Returns why the test units, which belong to independent `groups`, cannot support a verdict, or None."""
    if len(groups) < MIN_TEST_UNITS:
        return f"only {len(groups)} {unit_noun} were tested, and it takes {MIN_TEST_UNITS}"
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_weights = np.bincount(group_indices, predictions.weights)
    if len(group_weights) < MIN_GROUPS:
        return f"the tested {unit_noun} form only {len(group_weights)} groups, and it takes {MIN_GROUPS}"
    if group_weights.sum() ** 2 / np.square(group_weights).sum() < _MIN_EFFECTIVE_GROUPS:  # Kish's formula
        fraction = group_weights.max() / group_weights.sum()
        return f"a few groups dominate the test, and the largest is {fraction:.0%} of it"
    if predictions.scores is not None:
        class_count = predictions.scores.shape[1]
        pairs = get_unique_values(group_indices * class_count + predictions.targets)
        if (np.bincount(pairs % class_count) >= MIN_GROUPS).sum() < 2:
            return f"fewer than two classes occur in {MIN_GROUPS} or more of the tested groups"
    return None


def decide_verdict(baselines: Mapping[str, Mapping[str, Any]], metric: str) -> Verdict:
    """Returns whether the gain in `metric` is significant against every baseline that uses no photos."""
    photo_free = {name: baseline for name, baseline in baselines.items() if name in BASELINE_DESCRIPTIONS}
    if any(None in (base[metric], *base["gain"]["intervals"][metric]) for base in photo_free.values()):
        return withhold_verdict(f"{_METRIC_TITLES[metric]} is undefined on the tested labels")

    def is_beaten(name: str) -> bool:
        baseline = photo_free[name]
        return baseline["gain"]["intervals"][metric][0] > RELATIVE_MARGIN * (1 - baseline[metric])

    unbeaten_names = [name for name in photo_free if not is_beaten(name)]
    strongest = max(unbeaten_names or photo_free, key=lambda name: photo_free[name][metric])
    gain = photo_free[strongest]["gain"]
    low, high = gain["intervals"][metric]
    comparison = (
        f"{BASELINE_DESCRIPTIONS[strongest]}: {_METRIC_TITLES[metric]} {gain[metric]:+.3f} "
        f"(95% interval {low:+.3f} to {high:+.3f})"
    )
    if not unbeaten_names:
        return Verdict(True, f"The photos help. Against the strongest model without them, {comparison}.")
    if low > 0:
        return Verdict(False, f"The photos add too little to count. Against {comparison}.")
    return Verdict(False, f"The photos add nothing that this test can detect. Against {comparison}.")
