"""The papers' models and training loop in plain PyTorch, as a reference for the `paper` variants."""

from collections.abc import Callable
from dataclasses import dataclass

import timm
import torch
import transformers
from PIL import Image
from torch import nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as transforms

from placelens.encoders.augmentation import sample_resized_crop_box
from tests.training.finetuning.synthetic_inputs import IMAGE_SIZE

RESIZED_SIZE = round(IMAGE_SIZE * 256 / 224)
COLOR_FUNCTIONS = (transforms.adjust_brightness, transforms.adjust_contrast, transforms.adjust_saturation)


@dataclass(frozen=True)
class PublishedSettings:
    """What a paper, its code or the study's guide states."""

    create_optimizer: Callable
    batch_size: int
    is_sigmoid: bool
    pool: str = "none"
    hidden_dim: int = 0
    dropout: float = 0
    label_smoothing: float = 0
    weights_positives: bool = False
    decay_epochs: int = 10**6
    transforms: tuple[str, ...] = ()


class ReferenceModel(nn.Module):
    """Encoders, attention (Ilse et al. 2018), and one or two linear layers."""

    def __init__(
        self, published, photo_directory, text_directory, feature_dim, covariate_count, output_count
    ):
        super().__init__()
        self.pool = published.pool
        if photo_directory:
            self.photo = timm.create_model(f"local-dir:{photo_directory}", pretrained=True)
        if text_directory:
            self.text = transformers.BertModel.from_pretrained(text_directory)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(text_directory)
        if self.pool == "gated":
            self.v = nn.Linear(feature_dim, 128, bias=False)
            self.u = nn.Linear(feature_dim, 128, bias=False)
            self.w = nn.Linear(128, 1, bias=False)
        self.hidden = nn.Linear(feature_dim, published.hidden_dim) if published.hidden_dim else None
        self.output = nn.Linear((published.hidden_dim or feature_dim) + covariate_count, output_count)

    def encode_captions(self, captions):
        vectors = torch.zeros(len(captions), self.text.config.hidden_size)
        if present := [index for index, caption in enumerate(captions) if caption]:
            tokens = self.tokenizer([captions[index] for index in present], padding=True, return_tensors="pt")
            vectors[present] = self.text(**tokens).pooler_output
        return vectors

    def forward(self, features, bag_sizes, covariates, dropout_mask):
        pooled = []
        for bag in features.split(bag_sizes):
            if self.pool == "gated":
                attention = self.w(torch.tanh(self.v(bag)) * torch.sigmoid(self.u(bag))).softmax(0)
                pooled.append((attention * bag).sum(0))
            else:
                pooled.append(bag.mean(0))
        values = torch.stack(pooled) * dropout_mask
        if self.hidden:
            values = self.hidden(values).relu()
        return self.output(torch.cat([values, covariates], 1))


def convert_weights(weights, is_sigmoid):
    """Renames and reshapes placelens's `weights` to a state dict of `ReferenceModel`."""
    outputs = slice(1, 2) if is_sigmoid else slice(None)
    output_weights = [weights[name][0] for name in ("output_weight", "covariate_weight") if name in weights]
    state = {
        "output.weight": torch.cat(output_weights).T[outputs],
        "output.bias": weights["output_bias"].flatten()[outputs],
    }
    if "hidden_weight" in weights:
        state["hidden.weight"] = weights["hidden_weight"][0].T
        state["hidden.bias"] = weights["hidden_bias"].flatten()
    if "attention.w" in weights:
        state["v.weight"] = weights["attention.v"].T
        state["u.weight"] = weights["attention.u"].T
        state["w.weight"] = weights["attention.w"]
    for name, weight in weights.items():
        for prefix, replacement in {
            "encoder.photo.backbone.": "photo.",
            "encoder.text.model.": "text.",
        }.items():
            if name.startswith(prefix):
                state[name.replace(prefix, replacement)] = weight
    return state


def load_photo(path, kinds, draws):
    """Applies the torchvision transforms in `kinds`, with the random values in the Augmentation `draws`."""
    image = Image.open(path).convert("RGB")
    if "crop" in kinds:
        image = transforms.resize(image, [RESIZED_SIZE] * 2, InterpolationMode.BICUBIC)
        left, top = (int(fraction * (RESIZED_SIZE - IMAGE_SIZE + 1)) for fraction in draws.crop_offset)
        image = transforms.crop(image, top, left, IMAGE_SIZE, IMAGE_SIZE)
    if "resized_crop" in kinds:
        left, top, right, bottom = sample_resized_crop_box(*image.size, draws.resized_crop_seed)
        image = transforms.resized_crop(image, top, left, bottom - top, right - left, [IMAGE_SIZE] * 2)
    if "flip" in kinds and draws.flipped:
        image = transforms.hflip(image)
    if "rotate" in kinds:
        image = transforms.rotate(image, draws.rotation_degrees)
    if "jitter" in kinds:
        for index in draws.jitter_order:
            image = COLOR_FUNCTIONS[index](image, 1 + 0.3 * draws.color_jitter[index])
    mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    return transforms.normalize(transforms.to_tensor(image), mean, std)


def compute_loss(published, logits, targets, training_targets):
    if not published.is_sigmoid:
        return nn.functional.cross_entropy(logits, targets)
    positive_weight = (training_targets == 0).sum() / (training_targets == 1).sum()
    smoothed_targets = targets * (1 - published.label_smoothing) + published.label_smoothing / 2
    return nn.functional.binary_cross_entropy_with_logits(
        logits[:, 0], smoothed_targets, pos_weight=positive_weight if published.weights_positives else None
    )


def compute_positive_probabilities(published, logits):
    return logits[:, 0].sigmoid() if published.is_sigmoid else logits.softmax(1)[:, 1]
