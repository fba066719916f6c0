"""Coverage of share intervals, conformal sets and conformal intervals, on synthetic data.

python -m benchmarks.reporting.prediction_coverage known      # classifiers with known probabilities
python -m benchmarks.reporting.prediction_coverage trained    # `train`, `predict` and `trends` on a store
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

import placelens
from tests.analysis.simulated_shares import ShareSimulation, measure_set_coverage, measure_share_coverage
from tests.training.synthetic_stores import put_embedded_rows

DEFAULT = ShareSimulation()
FIVE_CLASSES = replace(
    DEFAULT,
    training_proportions=(0.5, 0.25, 0.15, 0.08, 0.02),
    region_proportions=(
        (0.5, 0.25, 0.16, 0.08, 0.01),
        (0.25, 0.5, 0.1, 0.1, 0.05),
        (0.1, 0.1, 0.2, 0.3, 0.3),
    ),
)
SIMULATIONS = {
    "Default": DEFAULT,
    "Weak classifier (separation 1)": replace(DEFAULT, separation=1),
    "Strong classifier (separation 5)": replace(DEFAULT, separation=5),
    "400 held-out rows": replace(DEFAULT, held_out_count=400),
    "Regions of 50 photos": replace(DEFAULT, region_size=50),
    "300 posts of 4 photos": replace(DEFAULT, region_size=300, photos_per_post=4),
    "Overconfident probabilities": replace(DEFAULT, temperature=0.4),
    "`--min-confidence 0.7`": replace(DEFAULT, min_confidence=0.7),
    "Five classes, the rarest 2% in training": FIVE_CLASSES,
    "Five classes, `--min-confidence 0.7`": replace(FIVE_CLASSES, min_confidence=0.7),
}


def print_row(title: str, fractions: Iterable[float]) -> None:
    print(f"| {title} | {' | '.join(f'{100 * fraction:.1f}' for fraction in fractions)} |", flush=True)


def measure_known_classifiers(trial_count: int) -> None:
    print("The rare class's share in each region, the lowest of any share, and the rare class's sets")
    for title, simulation in SIMULATIONS.items():
        coverage = measure_share_coverage(simulation, trial_count)[0]
        set_coverage = measure_set_coverage(simulation, trial_count // 2)
        print_row(title, [*coverage[:, -1], coverage.min(), set_coverage[-1]])


def run_trained_trial(store: placelens.Store, rng: np.random.Generator, noise_dimensions: int) -> list[float]:
    """Returns the coverage of the rare class's share in each region, of sets by class, and of intervals."""
    regions = [DEFAULT.training_proportions, *DEFAULT.region_proportions]
    sizes = [DEFAULT.held_out_count] + [DEFAULT.region_size] * (len(regions) - 1)
    samples = [DEFAULT.generate_vectors(rng, *arguments) for arguments in zip(regions, sizes, strict=True)]
    labels, vectors = map(np.concatenate, zip(*samples, strict=True))
    vectors = np.hstack([vectors, rng.normal(size=(len(labels), noise_dimensions))])
    values = vectors[:, -1] + rng.standard_t(3, len(labels))
    region_indices = np.repeat(np.arange(len(sizes)), sizes)
    put_embedded_rows(store, vectors, label=labels, value=values, region=region_indices)
    for label in ("label", "value"):
        placelens.train(store, label=label, name=label, where="region = 0", baselines=False)
        placelens.predict(store, label, where="region > 0")

    cells = placelens.trends(store, "label", region="region", min_count=0).cells.to_pandas()
    rare = cells[(cells["class"] == "1") & cells["region"].notna()]
    truth = np.array(DEFAULT.region_proportions)[:, 1]
    rows = placelens.scan(store, where="region > 0").to_pandas()
    is_in_set = [label in classes for label, classes in zip(rows["label"], rows["label_set"], strict=True)]
    return [
        *((rare["low"] <= truth) & (truth <= rare["high"])),
        *(np.bincount(rows["label"], is_in_set) / np.bincount(rows["label"])),
        rows["value"].between(rows["value_low"], rows["value_high"]).mean(),
    ]


def measure_trained_runs(trial_count: int, noise_dimensions: int) -> None:
    warnings.simplefilter("ignore", placelens.PlacelensWarning)
    rng = np.random.default_rng(0)
    results = []
    for _ in range(trial_count):
        with tempfile.TemporaryDirectory() as directory:
            results.append(run_trained_trial(placelens.open(directory), rng, noise_dimensions))
    print("The rare class's share in each region, each class's sets, and a number's intervals")
    print_row(f"{noise_dimensions + 2} dimensions, {trial_count} runs", np.mean(results, 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classifiers", choices=["known", "trained"])
    parser.add_argument("--trials", type=int, default=1_000)
    parser.add_argument("--dimensions", type=int, default=64)
    options = parser.parse_args()
    if options.classifiers == "known":
        measure_known_classifiers(options.trials)
    else:
        measure_trained_runs(options.trials, options.dimensions - 2)
