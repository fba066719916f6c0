"""Fits a multinomial logistic regression from patch features to the classes that cover each patch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from placelens.encoders.models import PhotoModel
from placelens.encoders.preprocess import create_preprocessor
from placelens.training.segmentation_masks import MaskedImage, compute_patch_coverage
from placelens.utils.progress import ProgressCallback

_MAX_PATCHES = 200_000  # beyond this, each image gives a random sample of its patches
_FOLD_COUNT = 4
_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)  # on the squared weights of standardised features
_MAX_ITERATIONS = 60


@dataclass(frozen=True)
class Patches:
    features: Tensor  # (patches, features)
    coverage: Tensor  # (patches, classes). A row sums to the fraction of the patch that is labelled
    image_indices: Tensor  # (patches,), ascending


@dataclass(frozen=True)
class FittedProbe:
    weight: Tensor  # (classes, features)
    bias: Tensor
    held_out_labels: Tensor  # each patch's class, as predicted by a probe that did not see its image


def extract_patches(
    encoder: PhotoModel,
    images: Sequence[MaskedImage],
    class_values: Sequence[Sequence[int]],
    device: str,
    progress: ProgressCallback,
) -> Patches:
    """`encoder` gives `PatchFeatures`. `class_values` has the mask values of each class."""
    preprocessor = create_preprocessor(encoder.preprocessing)
    random = np.random.default_rng(0)
    features, coverage, image_indices = [], [], []
    encoder.to(device)
    for index, image in enumerate(images):
        progress("Encoding patches", index, len(images))
        mask = image.read_mask()
        pixels = image.read_pixels(preprocessor, (mask.shape[1], mask.shape[0]))
        with torch.no_grad():
            (grid,) = encoder(torch.tensor(pixels[None], device=device)).cpu()
        sample = random.permutation(grid[0].numel())[: max(1, _MAX_PATCHES // len(images))]
        features.append(grid.flatten(1).T[sample])
        coverage.append(compute_patch_coverage(mask, class_values, (grid.shape[2], grid.shape[1]))[sample])
        image_indices.append(torch.full((len(sample),), index))
    return Patches(torch.cat(features), torch.from_numpy(np.concatenate(coverage)), torch.cat(image_indices))


def fit_probe(patches: Patches, progress: ProgressCallback) -> FittedProbe:
    """Chooses the penalty by cross-validation. A fold is a run of consecutive images, as frames are alike."""
    mean = patches.features.mean(0)
    scale = patches.features.std(0).clamp(min=1e-6)
    features = (patches.features - mean).div_(scale)
    image_count = int(patches.image_indices[-1]) + 1
    fold_count = min(_FOLD_COUNT, image_count)
    folds = patches.image_indices * fold_count // image_count
    losses = torch.zeros(len(_PENALTIES))
    labels = torch.zeros((len(_PENALTIES), len(features)), dtype=torch.int64)
    for fold in range(fold_count):
        progress("Fitting the probe", fold, fold_count)
        is_held_out = folds == fold
        training_rows = (features[~is_held_out], patches.coverage[~is_held_out])
        parameters = None
        for index, penalty in enumerate(_PENALTIES):
            parameters = _fit_classifier(*training_rows, penalty, parameters)
            logits = _compute_logits(features[is_held_out], parameters)
            losses[index] += _sum_cross_entropy(logits, patches.coverage[is_held_out])
            labels[index, is_held_out] = logits.argmax(1)
    best_index = int(losses.argmin())
    parameters = None
    for penalty in _PENALTIES[: best_index + 1]:
        parameters = _fit_classifier(features, patches.coverage, penalty, parameters)
    assert parameters is not None
    weight = parameters[:, :-1] / scale
    return FittedProbe(weight, parameters[:, -1] - weight @ mean, labels[best_index])


def _compute_logits(features: Tensor, parameters: Tensor) -> Tensor:
    return torch.nn.functional.linear(features, parameters[:, :-1], parameters[:, -1])


def _sum_cross_entropy(logits: Tensor, coverage: Tensor) -> Tensor:
    return -(coverage * logits.log_softmax(1)).sum()


def _fit_classifier(features: Tensor, coverage: Tensor, penalty: float, initial: Tensor | None) -> Tensor:
    """Returns (classes, features + 1), with the bias last. scikit-learn would not take fractional labels."""
    shape = (coverage.shape[1], features.shape[1] + 1)
    parameters = (torch.zeros(shape) if initial is None else initial.clone()).requires_grad_()
    optimizer = torch.optim.LBFGS([parameters], max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe")
    labelled_area = coverage.sum().clamp(min=1)

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = _sum_cross_entropy(_compute_logits(features, parameters), coverage) / labelled_area
        loss = loss + penalty / 2 * parameters[:, :-1].square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return parameters.detach()


def compute_image_fractions(
    patches: Patches, labels: Tensor
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the true and the predicted fractions (images, classes) of each image's labelled area."""
    labelled_areas = patches.coverage.sum(1, keepdim=True)
    predicted = torch.nn.functional.one_hot(labels, patches.coverage.shape[1]) * labelled_areas
    shape = (int(patches.image_indices[-1]) + 1, patches.coverage.shape[1])
    true_areas, predicted_areas = (
        torch.zeros(shape).index_add(0, patches.image_indices, areas).double().numpy()
        for areas in (patches.coverage, predicted)
    )
    totals = true_areas.sum(1, keepdims=True)
    has_labels = totals[:, 0] > 0
    return true_areas[has_labels] / totals[has_labels], predicted_areas[has_labels] / totals[has_labels]
