"""The `train_segmenter` operation."""

import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from placelens.encoders import registry
from placelens.encoders.loading import DEVICES, choose_device
from placelens.encoders.patch_probe import load_patch_encoder, save_patch_probe
from placelens.encoders.preprocess import Size
from placelens.encoders.segment_classes import normalize_label
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.pipeline.segmenters import has_trained_segmenter, publish_segmenter
from placelens.store import Store
from placelens.training.probe_fitting import compute_image_fractions, extract_patches, fit_probe
from placelens.training.segmentation_masks import UNLABELLED_VALUE, MaskedImage, pair_images_with_masks
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.progress import ProgressCallback, discard_progress

_SIZE_RANGE = (28, 2048)


@dataclass(frozen=True)
class TrainSegmenterResult:
    """The result of `train_segmenter`.

    Attributes
    ----------
    name : str
        The segmenter's name, for `segment_photos`.
    images : int
        Number of images that it was trained on.
    class_metrics : dict of str to dict
        For each class: `fraction`, its mean share of an image's labelled pixels, and the cross-validated
        `mean_absolute_error` and Pearson `correlation` of that share. A correlation is None if a share is
        constant.
    seconds : float
        Elapsed time.
    notes : list of str
        Remarks about the files.
    """

    name: str
    images: int
    class_metrics: dict[str, dict[str, float | None]]
    seconds: float
    notes: list[str]


@declare_inputs(Inputs(tracking="self", encoder_use="none"))
@guard_writes
def train_segmenter(
    store: Store,
    images: str | os.PathLike[str],
    masks: str | os.PathLike[str],
    *,
    classes: str | Sequence[str],
    name: str,
    encoder: str = "dinov2-small",
    size: int = 448,
    overwrite: bool = False,
    device: str = "auto",
    progress: ProgressCallback = discard_progress,
) -> TrainSegmenterResult:
    """Fit a linear probe on a frozen encoder's patches, and store it as a model for `segment_photos`.

    Parameters
    ----------
    store : Store, str or path
        The store, or its location.
    images : str or path
        A directory of images. They are not added to the store.
    masks : str or path
        A directory with a PNG, TIFF or BMP of the same name for each image. A pixel's value is its class's
        index in `classes`. 255 is ignored, and any further value is of the class "other".
    classes : str or sequence of str
        The names of the mask values 0, 1, 2 and so on. A string is split at commas.
    name : str
        The segmenter's name.
    encoder : str, default "dinov2-small"
        A transformers DINOv2, DINOv3 or ViT model, as "hf:NAME", a built-in name or a directory.
    size : int, default 448
        The longer side of the encoder's input, in pixels. A larger one resolves thinner objects.
    overwrite : bool, default False
        Replace an existing segmenter of that name.
    device : {"auto", "cpu", "cuda", "mps", "xpu"}, default "auto"
        Where the encoder runs.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    TrainSegmenterResult
        Each class's cross-validated error.

    Examples
    --------
    >>> placelens.train_segmenter("my-store", "images/", "masks/", classes=["other", "tree"], name="trees")
    >>> result = placelens.segment_photos("my-store", model="trees")
    """
    start_time = time.perf_counter()
    labels = _parse_classes(classes)
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise PlacelensError(f"--name must be at most 64 letters, digits, _, . or -, not {name!r}.")
    if not _SIZE_RANGE[0] <= size <= _SIZE_RANGE[1]:
        raise PlacelensError(f"--size must be from {_SIZE_RANGE[0]} to {_SIZE_RANGE[1]} pixels, not {size}.")
    if device not in DEVICES:
        raise PlacelensError(f"--device is one of {format_list(DEVICES)}, not {device!r}.")
    if has_trained_segmenter(store, name) and not overwrite:
        raise PlacelensError(
            f"There is already a segmenter {name!r}. Choose another --name, or add --overwrite."
        )
    notes: list[str] = []
    pairs = pair_images_with_masks(images, masks, notes)
    if len(pairs) < 2:
        raise PlacelensError(f"Cross-validation needs at least 2 images with masks, and {images} has 1.")
    values_by_label, input_size = _inspect_masks(pairs, labels, size, notes)
    labels = list(values_by_label)

    checkpoint = registry.resolve_checkpoint(encoder)
    patch_encoder = load_patch_encoder(checkpoint, input_size)
    patches = extract_patches(
        patch_encoder, pairs, list(values_by_label.values()), choose_device(device), progress
    )
    probe = fit_probe(patches, progress)
    with tempfile.TemporaryDirectory() as directory:
        save_patch_probe(Path(directory), checkpoint, input_size, labels, probe.weight, probe.bias)
        publish_segmenter(store, name, Path(directory))
    actual, predicted = compute_image_fractions(patches, probe.held_out_labels)
    metrics = {
        label: _score_class(actual[:, index], predicted[:, index]) for index, label in enumerate(labels)
    }
    return TrainSegmenterResult(name, len(pairs), metrics, time.perf_counter() - start_time, notes)


def _parse_classes(classes: str | Sequence[str]) -> list[str]:
    labels = [label.strip() for label in (classes.split(",") if isinstance(classes, str) else classes)]
    names = set(map(normalize_label, labels))
    if len(labels) < 2 or len(names) < len(labels) or "" in names:
        raise PlacelensError(
            f"--classes needs a different name for each mask value from 0, and at least two, such as "
            f"other,tree. It has: {format_list(labels)}."
        )
    return labels


def _inspect_masks(
    pairs: Sequence[MaskedImage], labels: list[str], size: int, notes: list[str]
) -> tuple[dict[str, list[int]], Size]:
    """Check that every class occurs. Return each class's mask values, and the encoder's input size."""
    pixel_counts = Counter[int]()
    aspect_ratios = []
    for pair in pairs:
        mask = pair.read_mask()
        values, counts = np.unique(mask, return_counts=True)
        pixel_counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        aspect_ratios.append(mask.shape[1] / mask.shape[0])
    if absent := [f"{label} ({index})" for index, label in enumerate(labels) if index not in pixel_counts]:
        raise PlacelensError(
            f"No mask has a pixel of {format_list(absent)}. A pixel's value must be its class's index in "
            f"--classes, and the masks have the values {format_list(sorted(pixel_counts))}."
        )
    unnamed_values = sorted(pixel_counts.keys() - range(len(labels)) - {UNLABELLED_VALUE})
    if unnamed_values:
        notes.append(
            f"Mask values that --classes does not name count as 'other': {format_list(unnamed_values)}."
        )
    if unlabelled_count := pixel_counts[UNLABELLED_VALUE]:
        fraction = unlabelled_count / pixel_counts.total()
        notes.append(f"Ignored the {fraction:.1%} of the pixels that have the value {UNLABELLED_VALUE}.")
    label_by_value = dict(enumerate(labels))
    other_label = next((label for label in labels if normalize_label(label) == "other"), "other")
    values_by_label: dict[str, list[int]] = {}
    for value in (*range(len(labels)), *unnamed_values):
        values_by_label.setdefault(label_by_value.get(value, other_label), []).append(value)
    aspect_ratio = float(np.median(aspect_ratios))
    return values_by_label, (round(size * min(1, aspect_ratio)), round(size / max(1, aspect_ratio)))


def _score_class(actual: NDArray[np.float64], predicted: NDArray[np.float64]) -> dict[str, float | None]:
    varies = np.ptp(actual) > 0 and np.ptp(predicted) > 0
    return {
        "fraction": float(actual.mean()),
        "mean_absolute_error": float(np.abs(actual - predicted).mean()),
        "correlation": float(np.corrcoef(actual, predicted)[0, 1]) if varies else None,
    }
