"""Selects an encoder's trainable layers, and their default learning rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from placelens.encoders.layers import Layer, list_blocks, trace_layers
from placelens.utils.errors import PlacelensError, format_list

_TRANSFORMER_LEARNING_RATE = 2e-5
# Normalisation makes a convolution invariant to the scale of its weights, which differs tenfold between
# checkpoints. The learning rate is therefore proportional to that scale.
_LEARNING_RATE_TO_WEIGHT_RATIO = 0.01


@dataclass(frozen=True)
class TrainableLayers:
    """The result of `unfreeze_layers`."""

    first_layer: Layer | None  # None if every layer is trainable
    weights: dict[str, Tensor]
    activation_bytes: int  # estimated memory that one input retains for the backward pass

    @property
    def default_learning_rate(self) -> float:
        """A constant for transformers, or a fraction of the filters' RMS for convolutional networks."""
        matrices = [weight.detach() for weight in self.weights.values() if weight.ndim > 1]
        filters = [weight.flatten() for weight in matrices if weight.ndim == 4]
        if 2 * sum(map(len, filters)) <= sum(weight.numel() for weight in matrices):
            return _TRANSFORMER_LEARNING_RATE
        return float(f"{_LEARNING_RATE_TO_WEIGHT_RATIO * torch.cat(filters).square().mean().sqrt():.1e}")


def unfreeze_layers(model: nn.Module, example: Sequence[Tensor], choices: str) -> TrainableLayers:
    """Makes the layers from one layer on trainable, and freezes the others.

    `choices` is a comma-separated list of "all", layer names and fractions. The first item that applies to
    this model is used.
    """
    root = trace_layers(model.requires_grad_(False), example)
    first_layer = _find_first_trainable_layer(root, choices)
    layers = root.list_layers()
    layers = layers[next(index for index, layer in enumerate(layers) if layer is first_layer) :]
    for layer in layers:
        layer.module.requires_grad_(True)
    # Some weights do not affect the vector, such as the text encoder of a photo-and-text model.
    candidates = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    if not candidates:
        raise PlacelensError(f"There are no weights from layer {first_layer.name} on. Change --unfreeze.")
    gradients = torch.autograd.grad(model(*example).sum(), list(candidates.values()), allow_unused=True)
    for weight, gradient in zip(candidates.values(), gradients, strict=True):
        weight.requires_grad_(gradient is not None)
    trainable: dict[str, Tensor] = {
        name: weight for name, weight in candidates.items() if weight.requires_grad
    }
    outputs = {id(layer.output): layer.output.nbytes for layer in layers if isinstance(layer.output, Tensor)}
    return TrainableLayers(None if first_layer is root else first_layer, trainable, sum(outputs.values()))


def _find_first_trainable_layer(root: Layer, choices: str) -> Layer:
    """Returns the layer that `choices` selects, or `root` for the entire model."""
    blocks = [block for block in list_blocks(root) if block.weighted_layer_count]
    for choice in map(str.strip, choices.split(",")):
        matches = [layer for layer in root.list_layers() if f".{layer.name}".endswith(f".{choice}")]
        try:
            fraction = 1.0 if choice == "all" else float(choice)
        except ValueError:
            if matches:
                return min(matches, key=lambda layer: layer.name != choice)
            continue
        if 0 < fraction <= 1:
            depth = 0
            for block in reversed(blocks[1:] if fraction < 1 else []):
                depth += block.weighted_layer_count
                if depth >= fraction * root.weighted_layer_count:
                    return block
            return root
    raise PlacelensError(
        f"--unfreeze takes all, a fraction of the layers such as 0.25, or a layer's name, not {choices!r}. "
        f"This encoder has: {format_list((block.name for block in blocks), 40)}."
    )
