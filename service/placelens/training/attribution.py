"""Grad-CAM heatmaps for a run, backpropagated through its head, pooling and encoder."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor

from placelens.encoders.decode import decode_image, decode_upright
from placelens.encoders.gradcam import capture_layer_outputs, compute_grad_cam, find_last_spatial_layer
from placelens.formats.fetch import read_photo
from placelens.training.fitting import combine_features
from placelens.training.model import Head, Scaler
from placelens.training.trainable_encoders import TrainableEncoders, TrainablePhotoEncoder

_MAX_OVERLAY_OPACITY = 0.7


@dataclass(frozen=True)
class HeatMap:
    """The Grad-CAM heatmap of one photo.

    Attributes
    ----------
    id : str
        The id of the explained row.
    photo_id : str
        The id of the photo. It differs from `id` for a pair.
    side : str
        "photo", or for a pair "before" or "after".
    bag : str or None
        The row's bag, if the run pools bags.
    target : object
        The explained class. None for regression.
    score : float
        The probability of `target`, or the predicted number.
    heat : numpy.ndarray
        A (height, width) map with values from 0 to 1. The photos of a pair share one scale.
    box : tuple of float
        The left, top, right and bottom of the encoder's crop, as fractions of the photo's size.
    peak : tuple of float or None
        The x and y of the map's maximum, in the same units. None if the map is all zero.
    photo : tuple
        The photo's URI, and its offset and length if it is in a tar shard.
    """

    id: str
    photo_id: str
    side: str
    bag: str | None
    target: Any
    score: float
    heat: NDArray[np.float32]
    box: tuple[float, ...]
    peak: tuple[float, ...] | None
    photo: tuple[str, int | None, int | None]

    def draw(self, side: int = 448) -> Image.Image:
        """Returns the desaturated photo under its heatmap, darkened outside `box`.

        `side` is the length of the image's longer side in pixels.
        """
        photo = ImageOps.contain(decode_upright(read_photo(*self.photo), side), (side, side))
        grey = ImageEnhance.Color(photo).enhance(0.25)
        left, top, right, bottom = np.round(np.multiply(self.box, photo.size * 2)).astype(int).tolist()
        crop = grey.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        heat = Image.fromarray((255 * self.heat).astype(np.uint8)).resize(crop.size, Image.Resampling.BICUBIC)
        colours = ImageOps.colorize(heat, black="#5b0f8f", mid="#e8352a", white="#fff23a")
        crop.paste(colours, mask=heat.point(lambda level: level * _MAX_OVERLAY_OPACITY))
        image = ImageEnhance.Brightness(grey).enhance(0.45)
        image.paste(crop, (left, top))
        return image


class GradCamExplainer:
    """Computes heatmaps on the last spatial layer of a run's first photo encoder."""

    def __init__(self, encoders: TrainableEncoders, head: Head, difference: str | None) -> None:
        self.encoders = encoders
        self.head = head.requires_grad_(False)
        self.difference = difference
        self.photo_encoders = [
            encoder for encoder in encoders.encoders if isinstance(encoder, TrainablePhotoEncoder)
        ]
        self.layers = [find_last_spatial_layer(encoder.model) for encoder in self.photo_encoders]
        # Scaling clips the features that an object activates most, so their gradients must pass through.
        for scaler in head.modules():
            if isinstance(scaler, Scaler):
                scaler.cuts_gradient = False

    def compute_heatmaps(
        self, row: int, other_vectors: Tensor, covariates: Tensor, target: int | None
    ) -> tuple[int, float, NDArray[np.float32]]:
        """Returns the class index, its probability or the predicted number, and a map for each photo.

        `other_vectors` are the features of the other rows in the bag of `row`. `target` None selects the
        predicted class.
        """
        with capture_layer_outputs(self.layers[0].module) as outputs:
            vectors = combine_features(
                self.encoders.encode_batch(self.encoders.load_batch(np.array([row]))), self.difference
            )
        (logits,), _ = self.head(
            torch.cat([vectors, other_vectors]), torch.tensor([1 + len(other_vectors)]), covariates
        )
        target = int((logits + self.head.preference).argmax()) if target is None else target
        is_regression = len(logits) == 1
        # Subtract the mean, because a change common to all logits changes no probability.
        maps = compute_grad_cam(logits[0] if is_regression else logits[target] - logits.mean(), outputs[-1])
        value = logits.detach()[0] if is_regression else logits.detach().softmax(0)[target]
        return target, float(value), (maps / maps.max().clamp(min=1e-30)).numpy()


class HeatMapLocation(NamedTuple):
    """The fields of a `HeatMap` that position it on its photo."""

    box: tuple[float, ...]
    peak: tuple[float, ...] | None
    photo: tuple[str, int | None, int | None]


def locate_heatmap(
    encoder: TrainablePhotoEncoder, content_index: int, heat: NDArray[np.float32]
) -> HeatMapLocation:
    """Maps the encoder's crop, and the maximum of `heat`, to fractions of the upright photo."""
    preprocessing = encoder.model.preprocessing
    photo = encoder.dataset.get_photo_location(content_index)
    _, photo_size = decode_image(read_photo(*photo), min_side=1)
    resized = preprocessing.compute_resized_size(*photo_size)
    corner = np.divide(preprocessing.compute_crop_offset(resized), resized)
    size = np.divide(preprocessing.crop, resized)
    cell = np.array(np.unravel_index(heat.argmax(), heat.shape))
    peak = tuple((corner + size * ((cell + 0.5) / heat.shape)[::-1]).tolist()) if heat.any() else None
    return HeatMapLocation(box=(*corner.tolist(), *(corner + size).tolist()), peak=peak, photo=photo)
