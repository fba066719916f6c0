"""The hyperparameters of fine-tuning, and their defaults."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal, Unpack

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from placelens.training.hyperparameters import (
    Hyperparameters,
    InputRange,
    TaskSize,
    compute_base_learning_rate,
    resolve_hyperparameters,
)
from placelens.utils.errors import PlacelensError

# The hyperparameters that also apply to a head on frozen vectors. The others suit only tuning.
_ARCHITECTURE_FIELDS = (
    "pool",
    "hidden",
    "attention_width",
    "dropout",
    "label_smoothing",
    "class_weight",
    "decision_rule",
    "validation_share",
)
# Batch normalisation in training mode depends on it, so it must not vary with the device.
_DEFAULT_TRAINING_MODE_PHOTOS_PER_PASS = 64


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class TuningHyperparameters(Hyperparameters):
    """Adds the hyperparameters of fine-tuning. Field names are options of `tune` and stored keys."""

    unfreeze: str = "0.25"  # "all", a layer's name, or a fraction of the layers
    augment: str = "flip"  # "none", or a comma-separated list of augmentations
    rotation_degrees: Annotated[float, InputRange(0, 181)] = 15.0  # the maximum, in either direction
    hue_jitter: Annotated[float, InputRange(0, 0.51)] = 0.03  # the maximum, as a fraction of a turn
    # None derives it from the encoder's weights.
    encoder_learning_rate: Annotated[float | None, InputRange(1e-9, 10)] = None
    # Adam's first steps move every weight by the full rate, whatever its gradient.
    warmup_steps: Annotated[int, InputRange(0, 1_000_001)] = 10
    # "train" enables the encoders' dropout, and normalises by the statistics of each forward pass.
    encoder_mode: Literal["eval", "train"] = "eval"
    photos_per_pass: Annotated[int, InputRange(0, 100_001)] = 0  # 0 derives it from the device's memory
    text_pooling: Literal["auto", "pooler"] = "auto"  # "auto" pools as `embed` does
    bag_sample: Annotated[int, InputRange(0, 250_001)] = 0  # rows sampled per bag and epoch; 0 uses all
    warm_start: bool = True  # whether the head is first fitted on the frozen vectors

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_pooling == "pooler" and (self.warm_start or self.standardise):
            raise PlacelensError(
                "--text-pooling pooler differs from the pooling of the frozen vectors, so it needs "
                "--no-warm-start and --no-standardise."
            )


def resolve_frozen_hyperparameters(overrides: Mapping[str, Any], **size: Unpack[TaskSize]) -> Hyperparameters:
    """Resolves the baseline on frozen vectors. The tuning `overrides` set only its architecture and loss."""
    return resolve_hyperparameters(_select_frozen_overrides(overrides), **size)


def resolve_warm_start_hyperparameters(
    overrides: Mapping[str, Any], **size: Unpack[TaskSize]
) -> Hyperparameters:
    """Resolves the fit on frozen vectors whose weights initialise the tuned head."""
    head_overrides = {name: overrides[name] for name in ("standardise", "loss") if name in overrides}
    return resolve_hyperparameters(
        _select_frozen_overrides(overrides) | head_overrides | {"members": 1, "solver": "gradient"}, **size
    )


def _select_frozen_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    selected = {name: overrides[name] for name in _ARCHITECTURE_FIELDS if name in overrides}
    if selected.get("validation_share") == 0:  # a frozen head always validates
        del selected["validation_share"]
    return selected


def resolve_tuning_hyperparameters(
    overrides: Mapping[str, Any], **size: Unpack[TaskSize]
) -> TuningHyperparameters:
    """Completes `overrides` with the defaults for fine-tuning."""
    if overrides.get("members", 1) != 1:
        raise PlacelensError(
            "Ensemble members would share an encoder that was trained on their validation rows. "
            "Use one member (--members 1)."
        )
    if overrides.get("solver", "gradient") != "gradient":
        raise PlacelensError(f"An encoder needs --solver gradient, not {overrides['solver']!r}.")
    head = resolve_warm_start_hyperparameters(overrides, **size)
    defaults = {
        "optimiser": "adamw" if "learning_rate" in overrides else "auto",
        "learning_rate": compute_base_learning_rate(size["feature_dim"]) / 4,
        "encoder_learning_rate": overrides.get("learning_rate"),
        "batch_size": 8 if size["is_bagged"] else 32,
        "epochs": 8,
        "patience": overrides.get("epochs", 3),  # an explicit number of epochs disables early stopping
        "augment": "crop,flip,jitter" if size["is_paired"] else TuningHyperparameters.augment,
    }
    values = asdict(head) | defaults | dict(overrides)
    if values.get("encoder_mode") == "train" and not values.get("photos_per_pass"):
        values["photos_per_pass"] = _DEFAULT_TRAINING_MODE_PHOTOS_PER_PASS
    if {"crop", "resized_crop"} <= set(values["augment"].split(",")):
        raise PlacelensError("--augment takes either crop or resized_crop, not both.")
    return TuningHyperparameters(**values)
