"""Synthetic classifiers with known error, applied to regions whose class proportions differ from training."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from placelens.analysis.proportions import PhotoGroups
from placelens.analysis.quantification import ClassifierError, ShareEstimator
from placelens.training.conformal import compute_class_thresholds
from placelens.training.training_rows import HeldOutSample


@dataclass(frozen=True)
class ShareSimulation:
    training_proportions: tuple = (0.95, 0.05)
    region_proportions: tuple = ((0.99, 0.01), (0.95, 0.05), (0.7, 0.3))
    held_out_count: int = 2_000
    region_size: int = 1_000  # posts
    photos_per_post: int = 1
    separation: float = 2.0  # between the classes' means, in standard deviations
    temperature: float = 1.0  # 1 gives calibrated probabilities
    min_confidence: float = 0.0

    def generate_vectors(self, rng, proportions, post_count, photos_per_post=1):
        """Returns labels and Gaussian vectors. A post's photos share their class and half of their noise."""
        class_count = len(proportions)
        labels = np.repeat(rng.choice(class_count, post_count, p=proportions), photos_per_post)
        post_noise = np.repeat(rng.normal(size=(post_count, class_count)), photos_per_post, 0)
        noise = (post_noise + rng.normal(size=post_noise.shape)) / np.sqrt(2)
        return labels, noise + self.separation / np.sqrt(2) * np.eye(class_count)[labels]

    def generate_scores(self, rng, proportions, post_count, photos_per_post=1):
        """Returns labels, and the probabilities of the Bayes classifier for the training proportions."""
        labels, vectors = self.generate_vectors(rng, proportions, post_count, photos_per_post)
        logits = vectors * self.separation / np.sqrt(2) + np.log(self.training_proportions)
        return labels, softmax(logits / self.temperature, 1).astype(np.float32)

    def generate_held_out_sample(self, rng):
        labels, scores = self.generate_scores(rng, self.training_proportions, self.held_out_count)
        return HeldOutSample(labels, scores, groups=np.arange(len(labels)), folds=np.zeros(len(labels), int))


def measure_share_coverage(simulation, trial_count, seed=0):
    """Returns the intervals' coverage, their mean width and the mean estimate, each as (regions, classes)."""
    rng = np.random.default_rng(seed)
    truth = np.array(simulation.region_proportions)
    post_indices = np.repeat(np.arange(len(truth) * simulation.region_size), simulation.photos_per_post)
    groups = PhotoGroups(post_indices, post_indices // simulation.region_size, len(truth))
    results = []
    for _ in range(trial_count):
        error = ClassifierError(simulation.generate_held_out_sample(rng), simulation.min_confidence)
        scores = np.vstack(
            [
                simulation.generate_scores(rng, region, simulation.region_size, simulation.photos_per_post)[1]
                for region in truth
            ]
        )
        estimator = ShareEstimator(error, list(scores.T), np.full(len(scores), -1))
        estimate, low, high = estimator.estimate_proportions(groups)[..., :-1]
        results.append([(low <= truth) & (truth <= high), high - low, estimate])
    return np.mean(results, 0)


def measure_set_coverage(simulation, trial_count, coverage=0.9, seed=0):
    """Returns, for each class, the fraction of its new rows whose conformal set contains it."""
    rng = np.random.default_rng(seed)
    class_count = len(simulation.training_proportions)
    results = []
    for _ in range(trial_count):
        sample = simulation.generate_held_out_sample(rng)
        thresholds = compute_class_thresholds(sample.targets, sample.scores, coverage)
        labels, scores = simulation.generate_scores(rng, [1 / class_count] * class_count, 100 * class_count)
        is_covered = scores[np.arange(len(labels)), labels] >= thresholds[labels]
        results.append(np.bincount(labels, is_covered) / np.bincount(labels))
    return np.mean(results, 0)
