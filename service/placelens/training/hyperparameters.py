"""The hyperparameters of a head, their validation, and the defaults that follow from a task's size."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypedDict,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from placelens.utils.errors import PlacelensError, format_list

PoolingMethod = Literal["none", "mean", "max", "gated"]
ClassWeighting = Literal["balanced", "none"]
DecisionRule = Literal["most_probable", "balanced"]
Solver = Literal["direct", "blend", "gradient"]

_AUGMENTATIONS = ("crop", "resized_crop", "flip", "rotate", "jitter")
# Up to this many values in all vectors together, an ensemble costs only seconds.
_MAX_SMALL_TASK_VALUES = 3_000_000
# Up to this many units, a directly solved head validates on five folds instead of one hold-out.
_MAX_CROSS_VALIDATED_UNITS = 2_500
_MAX_GRID_SIZE = 1_000
# The settings that have no effect on a directly solved head. Giving one selects the "gradient" solver.
GRADIENT_SETTINGS = (
    "members",
    "dropout",
    "weight_decay",
    "label_smoothing",
    "learning_rate",
    "batch_size",
    "epochs",
    "patience",
    "optimiser",
    "momentum",
    "decay_epochs",
    "weight_averaging",
    "select_epoch",
    "initialisation",
)
# Only the "gradient" solver supports other values of these settings.
_DIRECT_SOLVER_REQUIREMENTS = {"standardise": True, "loss": "softmax", "calibrate": True}


class InputRange(NamedTuple):
    """The half-open range of values that a user may give. Computed defaults may lie outside it."""

    start: float
    stop: float


class TaskSize(TypedDict):
    """The properties of a task that determine the default hyperparameters."""

    row_count: int
    unit_count: int
    feature_dim: int
    is_bagged: bool
    is_paired: bool


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Hyperparameters:
    """The architecture and optimization of a head. Field names are options of `train` and stored keys."""

    pool: PoolingMethod
    hidden: Annotated[int, InputRange(0, 65_537)]  # width of the hidden layer; 0 makes the head linear
    attention_width: Annotated[int, InputRange(1, 4_097)]
    # The ensemble size. Members are trained together, each with its own validation units, and averaged.
    members: Annotated[int, InputRange(1, 21)]
    dropout: Annotated[float, InputRange(0, 0.99)]
    weight_decay: Annotated[float, InputRange(0, 100)]
    label_smoothing: Annotated[float, InputRange(0, 1)]
    class_weight: ClassWeighting
    learning_rate: Annotated[float, InputRange(1e-9, 10)]
    batch_size: Annotated[int, InputRange(1, 1_000_001)]
    epochs: Annotated[int, InputRange(1, 100_001)]
    patience: Annotated[int, InputRange(1, 100_001)]  # epochs without improvement before early stopping
    # The fraction of the training units that each member validates on, with one or two members.
    validation_share: Annotated[float, InputRange(0, 0.51)] = 0.15
    # "balanced" predicts the class with the highest ratio of probability to training frequency.
    decision_rule: DecisionRule = "most_probable"
    # "direct" solves a linear head to convergence. "blend" averages that head with one trained by gradient
    # descent, which "gradient" uses alone.
    solver: Solver = "gradient"
    # "auto" chooses an optimiser for each group of parameters. Any other applies to all of them.
    optimiser: Literal["auto", "adamw", "adam", "sgd"] = "auto"
    momentum: Annotated[float, InputRange(0, 1)] = 0.9
    # The learning rate is divided by 10 at every multiple of this epoch count. 0 keeps it constant.
    decay_epochs: Annotated[int, InputRange(0, 100_001)] = 0
    weight_averaging: bool = True
    select_epoch: Literal["loss", "accuracy", "last"] = "loss"
    standardise: bool = True  # whether vectors are standardised and clipped
    # Applies to the output layer, the biases and the attention scores.
    initialisation: Literal["zeros", "pytorch"] = "zeros"
    loss: Literal["softmax", "sigmoid"] = "softmax"
    calibrate: bool = True

    def __post_init__(self) -> None:
        needs_validation = self.calibrate or self.select_epoch != "last" or self.members > 1
        if self.validation_share == 0 and needs_validation:
            raise PlacelensError(
                "--validation-share 0 leaves no validation rows. "
                "It needs --no-calibrate, --select-epoch last and --members 1."
            )


def validate_hyperparameter(name: str, value: Any, model: type[Hyperparameters] = Hyperparameters) -> Any:
    """Checks a user's `value` for the field `name` of `model`, and converts it to the field's type.

    Strings, as from a command line, are parsed. An invalid name or value raises `PlacelensError`.
    """
    annotations = get_type_hints(model, include_extras=True)
    if name not in annotations:
        raise PlacelensError(f"There is no setting {name!r}. There are: {format_list(annotations, 30)}.")
    annotation = annotations[name]
    option = "--" + name.replace("_", "-")
    if annotation is bool:
        if str(value).lower() not in ("true", "false"):
            raise PlacelensError(f"{name} must be true or false, not {value!r}.")
        return str(value).lower() == "true"
    if annotation is str:
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        return _normalize_augmentations(text) if name == "augment" else text
    if get_origin(annotation) is Literal:
        choices = get_args(annotation)
        if value not in choices:
            raise PlacelensError(f"{option} must be one of {format_list(choices)}, not {value!r}.")
        return value
    number_type, input_range = get_args(annotation)
    return _parse_number(option, value, input_range, is_integer=number_type is int)


def _parse_number(option: str, value: Any, input_range: InputRange, *, is_integer: bool) -> int | float:
    with suppress(TypeError, ValueError):
        number = float(value)
        if input_range.start <= number < input_range.stop and (number.is_integer() or not is_integer):
            return int(number) if is_integer else number
    expected = "a whole number" if is_integer else "a number"
    raise PlacelensError(
        f"{option} must be {expected} from {input_range.start:g} to below {input_range.stop:g}, "
        f"not {value!r}."
    )


def _normalize_augmentations(text: str) -> str:
    """Returns the augmentations that `text` names, sorted and comma-separated, or "none"."""
    names = set(re.findall(r"\w+", text)) - {"none"}
    if not names <= set(_AUGMENTATIONS):
        raise PlacelensError(f"--augment takes none, or any of {format_list(_AUGMENTATIONS)}; not {text!r}.")
    return ",".join(sorted(names)) or "none"


def expand_grid(
    overrides: Mapping[str, Any],
    grid: Mapping[str, Sequence[Any]],
    model: type[Hyperparameters] = Hyperparameters,
) -> list[dict[str, Any]]:
    """Returns validated `overrides` merged with each combination in `grid`. An override of None is unset."""
    fixed_values = {
        name: validate_hyperparameter(name, value, model)
        for name, value in overrides.items()
        if value is not None
    }
    axes = {name.replace("-", "_"): values for name, values in grid.items()}
    if not 0 < math.prod(map(len, axes.values())) <= _MAX_GRID_SIZE:
        raise PlacelensError(f"A grid needs from 1 to {_MAX_GRID_SIZE} combinations, as in dropout=0,0.5.")
    axis_values = [
        [validate_hyperparameter(name, value, model) for value in values] for name, values in axes.items()
    ]
    return [fixed_values | dict(zip(axes, values, strict=True)) for values in itertools.product(*axis_values)]


def compute_base_learning_rate(feature_dim: int) -> float:
    """Returns the default learning rate of a small task. A larger one doubles it, and its batch size."""
    return 0.04 / float(max(feature_dim, 1) ** 0.5)


def resolve_hyperparameters(
    overrides: Mapping[str, Any],
    *,
    row_count: int,
    unit_count: int,
    feature_dim: int,
    is_bagged: bool,
    is_paired: bool,
) -> Hyperparameters:
    """Completes `overrides` with defaults. These depend on the task's size, never on labels or vectors."""
    pool = overrides.get("pool", "gated" if is_bagged else "none")
    if is_bagged and pool == "none":
        raise PlacelensError("A bag needs --pool mean, max or gated.")
    if not is_bagged and pool != "none":
        raise PlacelensError(f"--pool {pool} needs --bag COLUMN.")
    is_small = row_count * feature_dim <= _MAX_SMALL_TASK_VALUES
    hidden = overrides.get("hidden", 128 if is_bagged or is_paired else 0)
    solver = _resolve_solver(overrides, is_linear=not hidden and pool != "gated")
    has_ensemble = is_small
    if solver == "direct":
        has_ensemble = unit_count <= _MAX_CROSS_VALIDATED_UNITS and "validation_share" not in overrides
    batch_size = overrides.get("batch_size", min(max(unit_count // (32 if is_small else 16), 32), 1024))
    defaults = Hyperparameters(
        pool=pool,
        hidden=hidden,
        solver=solver,
        attention_width=32,
        members=5 if has_ensemble else 1,
        dropout=min(feature_dim / 320, 0.5),  # a short vector has little redundancy
        weight_decay=0.01,
        label_smoothing=0.05,
        class_weight="none",
        decision_rule="balanced" if overrides.get("class_weight") == "balanced" else "most_probable",
        optimiser="adamw" if "learning_rate" in overrides else "auto",
        learning_rate=compute_base_learning_rate(feature_dim) * (1 if is_small else 2),
        batch_size=batch_size,
        epochs=40 if is_small else 20,
        # About 150 steps in a small task, whose validation loss is noisy.
        patience=min(max(150 * batch_size // unit_count, 4), 25) if is_small else 2,
    )
    return replace(defaults, **overrides)


def _resolve_solver(overrides: Mapping[str, Any], *, is_linear: bool) -> Solver:
    """Returns the solver in `overrides`, or else the best one with which every override takes effect."""
    unsupported = [
        name for name, value in _DIRECT_SOLVER_REQUIREMENTS.items() if overrides.get(name, value) != value
    ]
    gradient_names = [name for name in GRADIENT_SETTINGS if name in overrides]
    default: Solver = "direct" if is_linear else "blend"
    solver: Solver = overrides.get("solver", "gradient" if unsupported or gradient_names else default)
    if solver == "direct" and not is_linear:
        raise PlacelensError("--solver direct needs a linear head: --hidden 0, and no --pool gated.")
    conflicts = {"direct": unsupported + gradient_names, "blend": unsupported, "gradient": []}[solver]
    if conflicts:
        option = "--" + conflicts[0].replace("_", "-")
        raise PlacelensError(f"{option} {overrides[conflicts[0]]} needs --solver gradient, not {solver}.")
    return solver


def select_effective_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries of a run's stored `settings` that affected its fit."""
    unused = set(GRADIENT_SETTINGS) if settings.get("solver") == "direct" else set()
    if settings["pool"] != "gated":
        unused.add("attention_width")
    if settings["members"] > 2:
        unused.add("validation_share")
    return {name: value for name, value in settings.items() if name not in unused}


def resolve_baseline_hyperparameters(settings: Hyperparameters, unit_count: int) -> Hyperparameters:
    """Resolves a metadata-only baseline. It inherits only the class weights and the decision rule."""
    return resolve_hyperparameters(
        {"class_weight": settings.class_weight, "decision_rule": settings.decision_rule},
        row_count=unit_count,
        unit_count=unit_count,
        feature_dim=0,
        is_bagged=False,
        is_paired=False,
    )
