"""Stores the head of each cross-validation fold in a run's weights file. This module must not import torch.

`predict` applies a fold's head to that fold's rows, so that their predictions are held out.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from placelens.training.run_record import HeadConfig

_FOLD_PREFIX = "folds."
_CONFIG_KEY = "config"  # a fold's `HeadConfig` as JSON bytes: a grid may select another one in each fold


class HeadWeights(NamedTuple):
    """A head's architecture and its state dict, whose values are arrays or CPU tensors."""

    config: HeadConfig
    state: Mapping[str, Any]


def serialize_run_weights(state: Mapping[str, Any], fold_heads: Sequence[HeadWeights] = ()) -> bytes:
    """Returns a safetensors file with the saved head's `state`, and `fold_heads` in fold order."""
    arrays = dict(state)
    for fold, head in enumerate(fold_heads):
        config = np.frombuffer(head.config.model_dump_json(by_alias=True).encode(), np.uint8)
        for name, values in {**head.state, _CONFIG_KEY: config}.items():
            arrays[f"{_FOLD_PREFIX}{fold}.{name}"] = values
    return save({name: np.asarray(values, order="C") for name, values in arrays.items()})


def deserialize_run_weights(weights: bytes) -> tuple[dict[str, NDArray[Any]], list[HeadWeights]]:
    """Returns the arguments of `serialize_run_weights`. A run may have been stored without fold heads."""
    state = {}
    fold_states: dict[int, dict[str, NDArray[Any]]] = {}
    for key, values in load(weights).items():
        if key.startswith(_FOLD_PREFIX):
            fold, _, name = key.removeprefix(_FOLD_PREFIX).partition(".")
            fold_states.setdefault(int(fold), {})[name] = values
        else:
            state[key] = values
    fold_heads = []
    for _, fold_state in sorted(fold_states.items()):
        config = HeadConfig.model_validate_json(fold_state.pop(_CONFIG_KEY).tobytes())
        fold_heads.append(HeadWeights(config, fold_state))
    return state, fold_heads
