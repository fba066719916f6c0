"""Traces a model's layers in execution order, and splits a model at one of them."""

import copy
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Layer:
    """One call of a module during a traced forward pass."""

    name: str  # as in timm or transformers, without the prefixes of wrapper modules
    module: nn.Module
    children: list["Layer"] = field(default_factory=list)
    output: Any = None

    def list_layers(self) -> list["Layer"]:
        """Returns this layer and its descendants, in the order in which they are called."""
        return [self, *(layer for child in self.children for layer in child.list_layers())]

    @property
    def weighted_layer_count(self) -> int:
        """The number of layers in `list_layers` that have parameters of their own."""
        return sum(any(True for _ in layer.module.parameters(recurse=False)) for layer in self.list_layers())


def trace_layers(model: nn.Module, inputs: Sequence[Tensor]) -> Layer:
    """Runs `model` on `inputs`, and returns the tree of the layers that were called, with their outputs."""
    call_stack = [Layer("", model)]

    def enter_layer(name: str, module: nn.Module, _: Any) -> None:
        layer = Layer(name, module)
        call_stack[-1].children.append(layer)
        call_stack.append(layer)

    def record_output(module: nn.Module, _: Any, output: Any) -> None:
        call_stack.pop().output = output

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            short_name = name.removeprefix("backbone.").removeprefix("model.")
            hooks.enter_context(module.register_forward_pre_hook(partial(enter_layer, short_name)))
            hooks.enter_context(module.register_forward_hook(record_output))
        model(*inputs)
    return call_stack[0].children[0]


def list_blocks(root: Layer) -> list[Layer]:
    """Returns the sequence of blocks that the model consists of, such as a ResNet's residual blocks."""
    max_block_size = root.weighted_layer_count / 2

    def flatten_layer(layer: Layer) -> list[Layer]:
        is_container = layer.children and (
            isinstance(layer.module, nn.Sequential) or layer.weighted_layer_count > max_block_size
        )
        return (
            [block for child in layer.children for block in flatten_layer(child)] if is_container else [layer]
        )

    return flatten_layer(root)


class _LayerReachedError(Exception):
    """Aborts a forward pass at a layer. Its argument is that layer's input."""


class SplitModel:
    """A model as a prefix, up to `layer`, and a suffix, from `layer` on. Both share its weights."""

    def __init__(self, model: nn.Module, layer: nn.Module, example: Tensor) -> None:
        shared_tensors = {id(tensor): tensor for tensor in [*model.parameters(), *model.buffers()]}
        self._prefix_model, prefix_end = copy.deepcopy((model, layer), dict(shared_tensors))
        self._suffix_model, suffix_start = copy.deepcopy((model, layer), dict(shared_tensors))
        self._example = example
        self._per_thread = threading.local()
        prefix_end.register_forward_pre_hook(self._abort_forward)
        # A hook cannot skip a layer, so the layers before the split return their outputs for `example`.
        with torch.no_grad():
            ancestor = trace_layers(self._suffix_model, [example])
        while ancestor.module is not suffix_start:
            for child in ancestor.children:
                if any(descendant.module is suffix_start for descendant in child.list_layers()):
                    ancestor = child
                    break
                child.module.forward = partial(_return_constant, child.output)
        suffix_start.register_forward_pre_hook(
            lambda _, inputs: (self._per_thread.activations.clone(), *inputs[1:])
        )

    @staticmethod
    def _abort_forward(_: nn.Module, inputs: tuple[Any, ...]) -> None:
        raise _LayerReachedError(inputs[0])

    @torch.no_grad()
    def run_prefix(self, pixels: Tensor) -> Tensor:
        """Returns the input of the layer at which the model is split."""
        try:
            self._prefix_model(pixels)
        except _LayerReachedError as reached:
            return reached.args[0]
        raise ValueError("The layer at which the model is split was not called.")

    def run_suffix(self, activations: Tensor) -> Tensor:
        """Returns the model's output, given the result of `run_prefix`. Thread-safe."""
        self._per_thread.activations = activations
        return self._suffix_model(self._example)


def _return_constant(output: Any, *_: Any, **__: Any) -> Any:
    return output


def try_split_model(model: nn.Module, layer: nn.Module, examples: Tensor) -> SplitModel | None:
    """Splits `model` at `layer`. Returns None if that changes its output, as with a skip connection."""
    try:
        split_model = SplitModel(model, layer, examples[:1])
        with torch.no_grad():
            actual = split_model.run_suffix(split_model.run_prefix(examples[1:]))
            expected = model(examples[1:])
    except Exception:  # any model may raise anything here, and the unsplit model is the fallback
        return None
    is_equivalent = actual.shape == expected.shape and (actual - expected).norm() <= 1e-5 * expected.norm()
    return split_model if is_equivalent else None
