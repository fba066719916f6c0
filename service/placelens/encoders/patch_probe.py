"""A linear classifier of a frozen vision transformer's patches, and its files."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.models import PhotoModel, get_normalization, load_transformers_model
from placelens.encoders.preprocess import Size
from placelens.encoders.registry import Checkpoint, resolve_checkpoint
from placelens.utils.errors import PlacelensError

PROBE_KEY = "placelens_probe"  # in config.json
_SUPPORTED_MODEL_TYPES = ("dinov2", "dinov2_with_registers", "dinov3_vit", "vit")


class PatchFeatures(nn.Module):
    """Normalised pixels to the last layer's patch tokens (rows, features, grid height, grid width)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.patch_size: int = model.config.patch_size
        # DINOv2 always adapts its position embeddings to the input's size, and ViT only on request.
        has_option = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if has_option else {}

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = (int(length) // self.patch_size for length in pixels.shape[2:])
        tokens = self.model(pixel_values=pixels, **self._options).last_hidden_state
        return tokens[:, -height * width :].transpose(1, 2).unflatten(2, (height, width))


def load_patch_encoder(checkpoint: Checkpoint, size: Size) -> PhotoModel:
    """Returns a model that gives `PatchFeatures`, for photos stretched to about `size` in whole patches."""
    from transformers import AutoImageProcessor

    directory = Path(checkpoint.path)
    config = json.loads((directory / "config.json").read_bytes()) if directory.is_dir() else {}
    has_processor = (directory / "preprocessor_config.json").exists()
    if config.get("model_type") not in _SUPPORTED_MODEL_TYPES or not has_processor:
        raise PlacelensError(
            f"--encoder must be a transformers DINOv2, DINOv3 or ViT model, and {checkpoint.name} is not."
        )
    features = PatchFeatures(load_transformers_model(checkpoint, "photo")[0])
    processor = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False, local_files_only=True)
    width, height = (max(1, round(length / features.patch_size)) * features.patch_size for length in size)
    preprocessing = Preprocessing((width, height), (width, height), "bicubic", *get_normalization(processor))
    return PhotoModel(features, preprocessing)


def save_patch_probe(
    directory: Path, encoder: Checkpoint, size: Size, labels: Sequence[str], weight: Tensor, bias: Tensor
) -> None:
    """Writes the classifier, whose `weight` is (labels, features), and a reference to its encoder."""
    reference = {
        key: value for key, value in asdict(encoder).items() if key in ("name", "revision", "digest")
    }
    settings = {"encoder": reference, "size": size, "labels": list(labels)}
    (directory / "config.json").write_text(json.dumps({PROBE_KEY: settings}, indent=1))
    save_file({"weight": weight.contiguous(), "bias": bias.contiguous()}, directory / "model.safetensors")


def load_patch_probe(directory: Path) -> tuple[nn.Module, Preprocessing, tuple[str, ...]]:
    """Returns a module from normalised pixels to scores (rows, labels, height, width), and the labels."""
    settings = json.loads((directory / "config.json").read_bytes())[PROBE_KEY]
    checkpoint = resolve_checkpoint(settings["encoder"]["name"], settings["encoder"]["revision"])
    if checkpoint.digest != settings["encoder"]["digest"]:
        raise PlacelensError(f"The weights of {checkpoint.name} are not those that the probe was trained on.")
    encoder = load_patch_encoder(checkpoint, settings["size"])
    weights = load_file(directory / "model.safetensors")
    label_count, feature_count = weights["weight"].shape
    classifier = nn.Conv2d(feature_count, label_count, kernel_size=1)
    classifier.load_state_dict({"weight": weights["weight"][..., None, None], "bias": weights["bias"]})
    return nn.Sequential(encoder.backbone, classifier), encoder.preprocessing, tuple(settings["labels"])
