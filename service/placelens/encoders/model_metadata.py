"""The metadata that a back end needs about a model, readable without importing torch."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

# Part of every fingerprint. Raise it when the same weights would give different vectors.
PREPROCESSING_VERSION = 1


def _convert_lists_to_tuples(settings: dict[str, Any]) -> Any:
    """Restores the tuples that JSON serialises as lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, normalise. Sizes are (width, height)."""

    resize: int | tuple[int, int]  # the shorter side, or both
    crop: tuple[int, int]
    interpolation: str  # bilinear, bicubic or lanczos
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # With an odd margin torchvision rounds the crop's corner and transformers truncates it.
    rounds_corner: bool = True
    # With two sizes in `resize`: scale the photo until it covers both, instead of stretching it to them.
    keeps_aspect_ratio: bool = False

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> Self:
        return cls(**_convert_lists_to_tuples(settings))

    def compute_resized_size(self, width: int, height: int) -> tuple[int, int]:
        """Returns the (width, height) to which a photo is resized before it is cropped."""
        if not isinstance(self.resize, int):
            if not self.keeps_aspect_ratio:
                return self.resize[0], self.resize[1]
            ratio = min(width / self.resize[0], height / self.resize[1])
            return round(width / ratio), round(height / ratio)
        shorter = min(width, height)
        return self.resize * width // shorter, self.resize * height // shorter

    def compute_crop_offset(self, resized: tuple[int, int]) -> tuple[int, int]:
        """Returns the crop's (left, top) within a photo of size `resized`."""
        left, top = ((size - crop) / 2 for size, crop in zip(resized, self.crop, strict=True))
        return (round(left), round(top)) if self.rounds_corner else (int(left), int(top))


@dataclass(frozen=True)
class DetectorMetadata:
    """A detector's preprocessing, which never crops, and its class labels."""

    resize: int | tuple[int, int]  # the shorter side, or both
    longest: int | None  # the maximum length of the longer side
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    labels: tuple[str, ...]

    def get_preprocessing(self, width: int, height: int) -> Preprocessing:
        """Returns the preprocessing for a photo of this size, rounded as transformers does."""
        size = self.resize
        if isinstance(size, int):
            short, long = sorted((width, height))
            target_short: float = size
            if self.longest and long / short * size > self.longest:
                target_short = self.longest * short / long
            if round(target_short) != short:
                long = int(target_short * long / short)
                short = max(round(target_short), 1)
            size = (short, long) if width < height else (long, short)
        return Preprocessing(size, size, self.interpolation, self.mean, self.std)


@dataclass(frozen=True)
class SegmenterMetadata:
    """A segmenter's labels, and the layout of its output row."""

    labels: tuple[str, ...]
    output_size: tuple[int, int]  # (width, height) of the output's grid
    outputs_labels: bool  # a label index for each grid point, instead of a grid of scores for each label


@dataclass(frozen=True)
class ModelMetadata:
    """The contents of a prepared model's card.json. The field names, nested ones too, are its keys."""

    dimensions: int
    gigaflops: float  # for one photo or short text; it sizes the units of work
    preprocessing: Preprocessing | None = None  # None for a text encoder or a detector
    detection: DetectorMetadata | None = None
    segmentation: SegmenterMetadata | None = None

    def to_json(self) -> str:
        fields = asdict(self)
        if not self.segmentation:  # earlier releases share the cache, and reject the key
            del fields["segmentation"]
        return json.dumps(fields)

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        if settings := fields.pop("preprocessing"):
            fields["preprocessing"] = Preprocessing.from_dict(settings)
        if settings := fields.pop("detection", None):
            fields["detection"] = DetectorMetadata(**_convert_lists_to_tuples(settings))
        if settings := fields.pop("segmentation", None):
            fields["segmentation"] = SegmenterMetadata(**_convert_lists_to_tuples(settings))
        return cls(**fields)
