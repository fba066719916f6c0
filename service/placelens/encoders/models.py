"""Loads checkpoints as torch modules that return one vector per input. It never runs a checkpoint's code."""

import json
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_model
from torch import Tensor, nn

from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.preprocess import resize_and_crop
from placelens.encoders.registry import Checkpoint, Modality
from placelens.utils.errors import PlacelensError, format_list, summarize_error

_PLACES365_CLASSES = 365
_MAX_TOKENS = 512
PROBE_SIZE = (412, 301)
# For a model that embeds both photos and text: the prefixes of the weights that each modality does not use.
UNUSED_WEIGHT_PREFIXES = {"photo": ("text_",), "text": ("vision_", "visual_"), "objects": (), "segments": ()}


class PhotoModel(nn.Module):
    """uint8 pixels (rows, height, width, 3) to vectors (rows, dimensions)."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.backbone = backbone
        self.preprocessing = preprocessing
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(1, 3, 1, 1))
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone((pixels.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) / self.std)


class _TransformersBackbone(nn.Module):
    """Pools the output of a transformers vision model to one vector per photo."""

    def __init__(self, model: Any, has_pooler: bool) -> None:
        super().__init__()
        self.model = model
        self.has_pooler = has_pooler

    def forward(self, pixels: Tensor) -> Tensor:
        if hasattr(self.model, "get_image_features"):
            return self.model.get_image_features(pixel_values=pixels).pooler_output
        output = self.model(pixel_values=pixels)
        if self.has_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))


class TextModel(nn.Module):
    """Token ids and their mask, each (rows, tokens), to vectors (rows, dimensions)."""

    def __init__(self, model: Any, pooling: str) -> None:
        super().__init__()
        self.model = model
        self.pooling = pooling
        self.eval()

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        if self.pooling == "siglip":  # trained on padded text with no mask
            return self.model.get_text_features(input_ids=tokens).pooler_output
        if self.pooling == "projected":
            return self.model.get_text_features(input_ids=tokens, attention_mask=mask).pooler_output
        output = self.model(input_ids=tokens, attention_mask=mask)
        if self.pooling == "pooler":  # BERT's dense layer and tanh on the first token
            return output.pooler_output
        hidden = output.last_hidden_state
        if self.pooling == "cls":
            return hidden[:, 0]
        weights = mask.unsqueeze(-1).to(hidden.dtype)
        return (hidden * weights).sum(1) / weights.sum(1)


@dataclass(frozen=True)
class TextModelWithTokenizer:
    model: TextModel
    tokenizer: Any  # a tokenizers.Tokenizer, set to truncate and pad as the model expects
    has_pooler: bool  # whether the checkpoint has the weights that "pooler" pooling needs


def load_photo_model(checkpoint: Checkpoint) -> PhotoModel:
    """Loads a weights file, a timm directory or a transformers directory as a photo encoder."""
    path = Path(checkpoint.path)
    if path.is_file():
        return _load_weights_file(checkpoint)
    if _is_timm(path):
        import timm

        tuned_preprocessing = _read_json(path / "config.json").get("placelens_preprocessing")
        backbone = timm.create_model(f"local-dir:{path}", pretrained=not tuned_preprocessing)
        backbone.reset_classifier(0)
        if tuned_preprocessing:
            load_model(backbone, path / "model.safetensors")
        return PhotoModel(
            backbone,
            Preprocessing.from_dict(tuned_preprocessing)
            if tuned_preprocessing
            else get_timm_preprocessing(backbone),
        )
    if not (path / "preprocessor_config.json").exists():
        raise PlacelensError(f"{checkpoint.name} does not embed photos. For captions, add --text COLUMN.")
    from transformers import AutoImageProcessor

    model, has_pooler = load_transformers_model(checkpoint, "photo")
    processor = AutoImageProcessor.from_pretrained(path, trust_remote_code=False, local_files_only=True)
    return PhotoModel(
        _TransformersBackbone(model, has_pooler), _get_transformers_preprocessing(processor, checkpoint)
    )


def load_text_model(checkpoint: Checkpoint) -> TextModelWithTokenizer:
    """Loads a transformers directory as a text encoder, with its tokenizer."""
    path = Path(checkpoint.path)
    if not checkpoint.supports_text:
        raise PlacelensError(f"{checkpoint.name} has no text side. siglip2, bert and minilm have one.")
    from tokenizers import normalizers
    from transformers import AutoTokenizer

    model, has_pooler_weights = load_transformers_model(checkpoint, "text")
    wrapper = AutoTokenizer.from_pretrained(path, trust_remote_code=False, local_files_only=True)
    max_positions = getattr(model.config.get_text_config(), "max_position_embeddings", _MAX_TOKENS)
    published_max_length = _read_json(path / "sentence_bert_config.json").get("max_seq_length") or _MAX_TOKENS
    max_length = min(max_positions, wrapper.model_max_length, published_max_length)
    pooling = _detect_text_pooling(model, path)

    tokenizer = wrapper.backend_tokenizer
    tokenizer.enable_truncation(max_length)
    tokenizer.enable_padding(
        pad_id=wrapper.pad_token_id or 0, length=max_length if pooling == "siglip" else None
    )
    if pooling == "siglip":  # trained on lower case, which its tokenizer.json does not declare
        steps = [normalizers.Lowercase(), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    has_pooler = has_pooler_weights and getattr(model, "pooler", None) is not None
    return TextModelWithTokenizer(TextModel(model, pooling), tokenizer, has_pooler)


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _is_timm(directory: Path) -> bool:
    return "architecture" in _read_json(directory / "config.json")


def _detect_text_pooling(model: Any, directory: Path) -> str:
    """Returns the model's pooling method: "siglip", "projected", "pooler", "cls" or "mean"."""
    if getattr(model.config, "placelens_pooling", None) == "pooler":  # written by `tune`
        return "pooler"
    if hasattr(model, "get_text_features"):
        return "siglip" if model.config.model_type.startswith("siglip") else "projected"
    steps = {step["type"].split(".")[-1] for step in _read_json(directory / "modules.json")}
    modes = {
        name.removeprefix("pooling_mode_").split("_token")[0] if value is True else value
        for name, value in _read_json(directory / "1_Pooling/config.json").items()
        if name.startswith("pooling_mode") and value
    }
    if unsupported_steps := (steps - {"Transformer", "Pooling", "Normalize"}) | (modes - {"cls", "mean"}):
        raise PlacelensError(
            f"This text model needs {format_list(unsupported_steps)}; only mean and first-token pooling work."
        )
    return "cls" if "cls" in modes else "mean"


def load_transformers_model(checkpoint: Checkpoint, modality: Modality) -> tuple[Any, bool]:
    """Returns the model, and whether the checkpoint has its pooler. A missing pooler has random weights."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model_class = _get_model_class(checkpoint, modality)
        model, loading_info = model_class.from_pretrained(
            checkpoint.path,
            dtype=torch.float32,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
        raise PlacelensError(f"Cannot load {checkpoint.name}: {summarize_error(error)}") from error
    absent_keys = [
        key for key in loading_info["missing_keys"] if not key.startswith(UNUSED_WEIGHT_PREFIXES[modality])
    ]
    if missing := [key for key in absent_keys if not re.search("pooler|mask_token|num_batches", key)]:
        raise PlacelensError(f"{checkpoint.name} lacks weights for {format_list(missing, 3)}.")
    return model, not any("pooler" in key for key in absent_keys)


def _get_model_class(checkpoint: Checkpoint, modality: Modality) -> Any:
    import transformers

    if modality != "segments":
        return transformers.AutoModelForObjectDetection if modality == "objects" else transformers.AutoModel
    config = transformers.AutoConfig.from_pretrained(
        checkpoint.path, trust_remote_code=False, local_files_only=True
    )
    if type(config) in transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING:
        return transformers.AutoModelForSemanticSegmentation
    if type(config) in transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING and config.model_type != "detr":
        return transformers.AutoModelForUniversalSegmentation
    raise PlacelensError(f"{checkpoint.name} is a {config.model_type} model, not a semantic segmenter.")


def get_timm_preprocessing(backbone: nn.Module) -> Preprocessing:
    """Returns the preprocessing in a timm model's published configuration."""
    from timm.data import resolve_model_data_config

    config = resolve_model_data_config(backbone)
    channels, height, width = config["input_size"]
    if channels != 3 or config["crop_mode"] == "border":
        raise PlacelensError("This timm model's preprocessing is not a resize and a centre crop of RGB.")
    scaled = (int(width / config["crop_pct"]), int(height / config["crop_pct"]))
    is_stretched = config["crop_mode"] == "squash"
    return Preprocessing(
        resize=scaled if is_stretched or height != width else scaled[0],
        crop=(width, height),
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        keeps_aspect_ratio=height != width and not is_stretched,
    )


def _get_transformers_preprocessing(processor: Any, checkpoint: Checkpoint) -> Preprocessing:
    """Returns the equivalent of an image processor, or raises PlacelensError if there is none."""
    unsupported = PlacelensError(f"{checkpoint.name}'s preprocessing is not a resize and a centre crop.")
    size = processor.size or {}
    resize: Any = size.get("shortest_edge") or (size.get("width"), size.get("height"))
    if getattr(processor, "do_center_crop", False):
        crop = (processor.crop_size["width"], processor.crop_size["height"])
    elif getattr(processor, "crop_pct", None) and isinstance(resize, int):  # ConvNeXt's rule
        crop = (resize, resize)
        resize = int(resize / processor.crop_pct) if resize < 384 else crop
    else:
        crop = resize
    if not isinstance(crop, tuple) or None in crop:
        raise unsupported
    interpolation = Image.Resampling(int(processor.resample)).name.lower()
    preprocessing = Preprocessing(
        resize, crop, interpolation, *get_normalization(processor), rounds_corner=False
    )
    if not is_equivalent_preprocessing(preprocessing, processor):
        raise unsupported
    return preprocessing


def get_normalization(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns an image processor's mean and standard deviation for each channel."""
    if processor.do_normalize:
        return tuple(processor.image_mean), tuple(processor.image_std)
    return (0.0,) * 3, (1.0,) * 3


def is_equivalent_preprocessing(preprocessing: Preprocessing, processor: Any) -> bool:
    """Compares `preprocessing` with `processor` on noise: some processors do more than they declare."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*PROBE_SIZE[::-1], 3), np.uint8))
    expected = processor(images=noise, return_tensors="pt")["pixel_values"]
    pixels = torch.tensor(resize_and_crop(noise.tobytes(), noise.size, noise.size, preprocessing))
    actual = PhotoModel(nn.Identity(), preprocessing)(pixels[None])
    return bool(actual.shape == expected.shape and (actual - expected).abs().mean() < 0.02 * expected.std())


def _load_weights_file(checkpoint: Checkpoint) -> PhotoModel:
    """Loads a state dict, bare or beside an `arch` entry as Places365 and timm's scripts save it."""
    import timm

    try:
        contents = torch.load(checkpoint.path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise PlacelensError(
            f"{checkpoint.path} is not a file of plain weights. A pickled model is never opened, "
            "because that would run its code: save its state_dict instead."
        ) from error
    if not isinstance(contents, dict):
        raise PlacelensError(f"{checkpoint.path} does not hold a state_dict.")
    architecture = checkpoint.architecture or contents.get("arch")
    if not isinstance(architecture, str) or not timm.is_model(architecture):
        raise PlacelensError(
            f"Specify this file's timm architecture, as in --encoder timm:resnet18={checkpoint.path}"
        )
    weights = {
        # DataParallel adds the prefix, and early DenseNets wrote norm.1 for norm1.
        re.sub(r"(denselayer\d+\.[a-z]+)\.([12])", r"\1\2", name.removeprefix("module.")): value
        for name, value in contents.get("state_dict", contents).items()
    }
    backbone = timm.create_model(architecture)
    head = backbone.pretrained_cfg.get("classifier") or ()
    head_prefixes = tuple(f"{name}." for name in ([head] if isinstance(head, str) else head))
    class_counts = [len(value) for name, value in weights.items() if name.startswith(head_prefixes)]
    backbone.reset_classifier(0)
    try:
        backbone.load_state_dict(
            {name: value for name, value in weights.items() if not name.startswith(head_prefixes)}
        )
    except RuntimeError as error:
        raise PlacelensError(
            f"The weights in {checkpoint.path} do not match the architecture {architecture}."
        ) from error
    if _PLACES365_CLASSES in class_counts:
        imagenet = (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
        return PhotoModel(backbone, Preprocessing((256, 256), (224, 224), "bilinear", *imagenet))
    return PhotoModel(backbone, get_timm_preprocessing(backbone))
