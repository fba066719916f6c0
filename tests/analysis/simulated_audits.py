"""Simulated audits of a classifier, on synthetic photos that are clustered by post."""

from dataclasses import dataclass

import numpy as np

from placelens.analysis.proportions import ClassProportions, PhotoGroups


@dataclass(frozen=True)
class AuditSimulation:
    proportions: tuple = (0.5, 0.25, 0.15, 0.07, 0.03)
    post_count: int = 2_000
    photos_per_post: float = 3
    accuracy: float = 0.8
    audit_size: int = 300  # photos, on average
    whole_posts: bool = False  # whether the audit draws posts, and not photos

    def generate_sample(self, rng):
        """Returns each photo's post, true class and predicted class, and the indices of audited photos."""
        class_count = len(self.proportions)
        post_indices = np.repeat(
            np.arange(self.post_count), rng.geometric(1 / self.photos_per_post, self.post_count)
        )

        def sample_clustered(draw):
            """Returns a value per photo: its post's with probability 0.85, and otherwise its own."""
            return np.where(
                rng.random(len(post_indices)) < 0.85,
                draw(self.post_count)[post_indices],
                draw(len(post_indices)),
            )

        true_classes = sample_clustered(lambda count: rng.choice(class_count, count, p=self.proportions))
        # Errors are clustered too, and favour the next class, so the predicted proportions are biased.
        is_error = sample_clustered(lambda count: rng.random(count) > self.accuracy)
        class_offset = sample_clustered(lambda count: np.minimum(rng.geometric(0.6, count), class_count - 1))
        predicted = np.where(is_error, (true_classes + class_offset) % class_count, true_classes)
        if self.whole_posts:
            audited_indices = np.flatnonzero(post_indices < self.audit_size / self.photos_per_post)
        else:
            audited_indices = rng.choice(len(post_indices), self.audit_size, replace=False)
        return post_indices, true_classes, predicted, audited_indices


def measure_coverage(simulation, audit_count=2_000, seed=0, ignore_posts=False, batch_size=200):
    """Returns, by class, the corrected interval's coverage and mean width, and the uncorrected coverage.

    Each audit is one group, with independently sampled photos.
    """
    rng = np.random.default_rng(seed)
    true_proportions = np.array(simulation.proportions)
    results = []
    for _ in range(audit_count // batch_size):
        posts, truths, predictions, samples = zip(
            *(simulation.generate_sample(rng) for _ in range(batch_size)), strict=True
        )
        sizes = np.array([len(indices) for indices in posts])
        group_indices = np.repeat(np.arange(batch_size), sizes)
        true_classes = np.hstack(truths)
        predicted = np.hstack(predictions)
        audited_indices = np.hstack(
            [sample + start for sample, start in zip(samples, sizes.cumsum() - sizes, strict=True)]
        )
        photo_indices = np.arange(len(group_indices))
        post_indices = (
            photo_indices if ignore_posts else np.hstack(posts) + group_indices * simulation.post_count
        )
        proportions = ClassProportions(
            PhotoGroups(post_indices, group_indices, batch_size),
            photo_indices,
            predicted,
            len(true_proportions),
        )
        _, low, high = proportions.estimate_corrected(
            audited_indices, predicted[audited_indices], true_classes[audited_indices]
        )
        uncorrected_low, uncorrected_high = proportions.compute_intervals()
        results.append(
            [
                (low <= true_proportions) & (true_proportions <= high),
                high - low,
                (uncorrected_low <= true_proportions) & (true_proportions <= uncorrected_high),
            ]
        )
    return np.mean(results, (0, 2))
