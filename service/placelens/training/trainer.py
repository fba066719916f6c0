"""The training loop, which is the same for one process and for data-parallel workers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from placelens.training.hyperparameters import Hyperparameters
from placelens.training.model import DropoutFunction, skip_dropout
from placelens.training.objective import Objective
from placelens.training.optimizers import OptimizerConfig, apply_optimizer
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError

StateDict = dict[str, Tensor]
# Returns the model's outputs for the units, of shape (members, units, outputs).
ForwardFunction = Callable[[IndexArray, DropoutFunction], Tensor]

CURVE_COLUMNS = ("training_loss", "validation_loss", "validation_accuracy", "training_accuracy")
_VALIDATION_LOSS = CURVE_COLUMNS.index("validation_loss")
_VALIDATION_ACCURACY = CURVE_COLUMNS.index("validation_accuracy")

# With `optimiser="auto"` these parameters get Adam at a high rate, without weight decay: a few covariates
# must be learned before hundreds of vector weights have fitted the noise. In a balanced batch the bias
# gradient is only rounding error, which the usual epsilon would amplify.
_UNREGULARIZED_PARAMETERS = ("covariate_weight", "output_bias")
_UNREGULARIZED_OPTIMIZER = OptimizerConfig("adam", 0.03, weight_decay=0.0, momentum=0.9, epsilon=1e-4)
_DECAY_FACTOR = 0.1
_MIN_LOSS_IMPROVEMENT = 1e-3
_MIN_VALIDATION_BATCH_SIZE = 256
_DROPOUT_STREAM = 1  # the last element of a seed sequence, which keeps this random stream independent


@dataclass(frozen=True)
class WorkerGroup:
    """The processes that share a fit. This base class is a single process; see also `RayWorkerGroup`."""

    rank: int = 0
    world_size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    resume_state: StateDict = field(default_factory=dict)  # a checkpoint to resume from
    # Every worker calls it with the trainer's state and the fraction of epochs completed, wherever training
    # could resume.
    checkpoint_callback: Callable[[StateDict, float], object] = lambda state, completed_fraction: None

    def prepare_model(self, model: nn.Module) -> nn.Module:
        """Returns a module whose backward pass averages the gradients of `model` over the workers."""
        return model

    def all_reduce(self, tensors: list[Tensor]) -> None:
        """Replaces each tensor in place with its sum over all workers. It is for metrics and outputs."""

    def get_shard_slice(self, count: int) -> slice:
        """Returns this worker's contiguous shard of `count` items."""
        return slice(count * self.rank // self.world_size, count * (self.rank + 1) // self.world_size)

    def find_owned_indices(self, units: IndexArray) -> IndexArray:
        """Returns the indices into `units` of those in this worker's shard of the data set."""
        return np.flatnonzero(units % self.world_size == self.rank)

    def select_owned_units(self, units: IndexArray) -> IndexArray:
        """Returns those of `units` whose vectors this worker reads."""
        return units[self.find_owned_indices(units)]


@dataclass(frozen=True)
class TrainingHistory:
    """The outcome of `Trainer.run_training`."""

    curves: Tensor  # (epochs, CURVE_COLUMNS); NaN where a metric is undefined
    best_epoch: int  # counted from 1
    validation_outputs: Tensor  # at the best epoch, each from the member that did not train on the unit


class _TrainableModel(nn.Module):
    """Holds the parameters of a head and its encoders as the one module that DDP wraps."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(parameters)

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


class Trainer:
    """Runs the optimizer on shuffled batches, and keeps the weights of the selected epoch.

    `validator` gives, for each unit in `training`, the member that validates on it, or -1. `buffers` are
    tensors that training changes without gradients. Batches and dropout depend only on `seed`, the epoch and
    the step, so neither the worker count nor a restart changes them.

    `state` is the checkpoint, and is the same on every worker. Its keys are:

    - `curves`, and `kept` and `outputs`: the selected epoch and its validation outputs;
    - `steps` and `totals`: the current epoch's step count, and its summed loss and correct predictions;
    - for each parameter, its values (`now.`, `average.`, `best.`) and its optimizer state
      (`step.`, `moment.`, `square.`).
    """

    # The approximate standard deviation of one unit's loss between epochs, as a fraction of the mean loss.
    tolerance = 0.5

    def __init__(
        self,
        parameters: dict[str, Tensor],
        forward: ForwardFunction,
        objective: Objective,
        training: IndexArray,
        validator: IndexArray,
        settings: Hyperparameters,
        seed: int,
        worker_group: WorkerGroup,
        buffers: StateDict | None = None,
    ) -> None:
        self.parameters = parameters
        self.forward = forward
        self.objective = objective
        self.settings = settings
        self.seed = seed
        self.worker_group = worker_group
        device = self.worker_group.device
        self.is_classification = not objective.targets.is_floating_point()
        if settings.select_epoch == "accuracy" and not self.is_classification:
            raise PlacelensError("--select-epoch accuracy needs classes, but the label is a number.")
        # It gives every worker the first one's initial weights.
        self.model = worker_group.prepare_model(_TrainableModel(parameters.values()))

        self.validation_units = training[validator >= 0]
        self.validation_members = validator[validator >= 0]
        member_masks = validator != np.arange(settings.members)[:, None]  # (members, units)
        is_trained_on = member_masks.any(0)
        self.training_units = training[is_trained_on]
        self.training_mask = torch.from_numpy(member_masks[:, is_trained_on]).float().to(device)
        self.steps_per_epoch = math.ceil(len(self.training_units) / settings.batch_size)

        self.state: StateDict = {
            "curves": torch.zeros(0, len(CURVE_COLUMNS)),
            "outputs": torch.zeros(0),
            "kept": torch.zeros(()),
            "steps": torch.tensor(0),
            "totals": torch.zeros(2, device=device),
        }
        self.pending_totals = torch.zeros(2, device=device)  # this worker's, not yet added to the state
        self.weights = parameters | (buffers or {})
        for name, weight in self.weights.items():
            self.state[f"now.{name}"] = weight.detach()
            self.state[f"best.{name}"] = torch.zeros_like(weight)
            if settings.weight_averaging:
                self.state[f"average.{name}"] = weight.detach().clone()
        for name, weight in parameters.items():
            self.state[f"step.{name}"] = torch.zeros((), device=weight.device)
            self.state[f"moment.{name}"] = torch.zeros_like(weight)
            if settings.optimiser != "sgd":
                self.state[f"square.{name}"] = torch.zeros_like(weight)

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return len(self.state["curves"])

    def run_training(self) -> TrainingHistory:
        """Trains until the epoch limit or early stopping, and leaves the selected weights in the model."""
        resume_state = self.worker_group.resume_state
        while resume_state:  # emptied while it is copied, since a large model's state takes gigabytes
            key, saved = resume_state.popitem()
            self.state[key].resize_(saved.shape).copy_(saved)
        while not self._should_stop():
            training_loss, training_accuracy = self.train_epoch()
            if not math.isfinite(training_loss):
                raise self._build_divergence_error()
            validation_loss, validation_accuracy = self._validate_epoch()
            metrics = torch.tensor([[training_loss, validation_loss, validation_accuracy, training_accuracy]])
            self.state["curves"] = torch.cat([self.state["curves"], metrics])
            self.worker_group.checkpoint_callback(self.state, self.epoch / self.settings.epochs)
        self._copy_weights("best", "now")
        if not all(weight.isfinite().all() for weight in self.weights.values()):
            raise self._build_divergence_error()
        return TrainingHistory(self.state["curves"], int(self.state["kept"]), self.state["outputs"])

    def train_epoch(self) -> tuple[float, float]:
        """Makes one pass over the training units. Returns the mean loss and accuracy of its batches."""
        epoch = self.epoch
        batches = self.create_batches(epoch)
        for gradients in self.iter_gradients(batches):
            averaged_steps = len(batches) if epoch else int(self.state["steps"]) + 1
            self.update_weights(dict(zip(self.parameters, gradients, strict=True)), averaged_steps)
            self.state["steps"] += 1
        self.flush_totals()
        loss, accuracy = (self.state["totals"] / self.training_mask.sum()).tolist()
        self.state["totals"].zero_()
        self.state["steps"].zero_()
        return loss, accuracy if self.is_classification else math.nan

    def create_batches(self, epoch: int) -> list[IndexArray]:
        """Returns the epoch's batches, as indices into `training_units`."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.training_units))
        if self.settings.optimiser == "auto":  # equal sizes avoid a noisy step on a small remainder
            return np.array_split(order, self.steps_per_epoch)
        return np.split(order, range(self.settings.batch_size, len(order), self.settings.batch_size))

    def iter_gradients(self, batches: list[IndexArray]) -> Iterator[list[Tensor]]:
        """Yields, for each batch, the gradients of its mean loss. Each worker computes its own units."""
        for step, batch in enumerate(batches):
            loss = self.model(partial(self._compute_shard_loss, step, batch))
            # DDP averages over the workers, whose shards differ in size.
            (loss * (self.worker_group.world_size / len(batch))).backward()
            yield self.pop_gradients()

    def _compute_shard_loss(self, step: int, batch: IndexArray) -> Tensor:
        """Returns the summed loss of this worker's units in `batch`."""
        shard_indices = self.worker_group.find_owned_indices(self.training_units[batch])
        if not len(shard_indices):  # DDP still needs this worker's gradients
            return torch.stack([weight.sum() for weight in self.parameters.values()]).sum() * 0
        shard = batch[shard_indices]
        outputs = self.forward(self.training_units[shard], self.make_dropout(step, len(batch), shard_indices))
        loss, totals = self.score_outputs(outputs, shard)
        self.pending_totals += totals
        return loss

    def score_outputs(self, outputs: Tensor, unit_indices: IndexArray) -> tuple[Tensor, Tensor]:
        """Returns the summed loss of `training_units[unit_indices]`, and their contribution to `totals`."""
        units = self.training_units[unit_indices]
        mask = self.training_mask[:, unit_indices]
        loss = (self.objective.compute_losses(outputs, units) * mask).sum()
        is_correct = outputs.detach().argmax(2) == self.objective.targets[units].to(outputs.device)
        return loss, torch.stack([loss.detach(), (is_correct * mask).sum()])

    def pop_gradients(self) -> list[Tensor]:
        """Returns the parameters' gradients, and clears them."""
        gradients = []
        for weight in self.parameters.values():
            gradients.append(torch.zeros_like(weight) if weight.grad is None else weight.grad)
            weight.grad = None
        return gradients

    def flush_totals(self) -> None:
        """Moves every worker's `pending_totals` into the state."""
        self.worker_group.all_reduce([self.pending_totals])
        self.state["totals"] += self.pending_totals
        self.pending_totals.zero_()

    def make_dropout(self, step: int, batch_size: int, indices: IndexArray) -> DropoutFunction:
        """Returns dropout for the units at `indices` of a batch. It draws the masks of the whole batch."""
        rate = self.settings.dropout
        if not rate:
            return skip_dropout
        rng = np.random.default_rng([self.seed, self.epoch, step, _DROPOUT_STREAM])

        def apply_dropout(values: Tensor) -> Tensor:
            shape = (batch_size, values.shape[-1])
            if (rate * 256).is_integer():  # bytes are the fastest to draw
                draws = np.frombuffer(rng.bytes(math.prod(shape)), np.uint8).reshape(shape)
                keep_mask = draws >= int(rate * 256)
            else:
                keep_mask = rng.random(shape, np.float32) >= rate
            mask = keep_mask[indices] * np.float32(1 / (1 - rate))
            return values * torch.from_numpy(mask).to(values.device)

        return apply_dropout

    def get_learning_rate(self, name: str) -> float:
        """Returns the learning rate of the parameter `name`, before step decay."""
        return self.settings.learning_rate

    def _get_optimizer_config(self, name: str) -> OptimizerConfig:
        settings = self.settings
        if settings.optimiser == "auto" and name in _UNREGULARIZED_PARAMETERS:
            return _UNREGULARIZED_OPTIMIZER
        return OptimizerConfig(
            name="adamw" if settings.optimiser == "auto" else settings.optimiser,
            learning_rate=self.get_learning_rate(name),
            weight_decay=settings.weight_decay,
            momentum=settings.momentum,
        )

    @torch.no_grad()
    def update_weights(self, gradients: StateDict, averaged_steps: int) -> None:
        """Takes one optimizer step, and updates the moving average over about `averaged_steps` steps."""
        gradients_by_config = defaultdict[OptimizerConfig, StateDict](dict)
        for name, gradient in gradients.items():
            gradients_by_config[self._get_optimizer_config(name)][name] = gradient
        decay_count = self.epoch // self.settings.decay_epochs if self.settings.decay_epochs else 0
        for config, group in gradients_by_config.items():
            learning_rate = config.learning_rate * _DECAY_FACTOR**decay_count
            apply_optimizer(config._replace(learning_rate=learning_rate), group, self.state)
        if self.settings.weight_averaging:  # over about one epoch, it smooths out the noise of single steps
            for name in self.weights:
                self.state[f"average.{name}"].lerp_(self.state[f"now.{name}"], 1 / averaged_steps)

    @torch.no_grad()
    def _validate_epoch(self) -> tuple[float, float]:
        """Returns the validation loss and accuracy, and keeps the weights if the epoch is selected."""
        if self.settings.weight_averaging:
            current_weights = [weight.clone() for weight in self.weights.values()]
            self._copy_weights("average", "now")
            outputs = self._predict_validation_units()
            for weight, values in zip(self.weights.values(), current_weights, strict=True):
                weight.copy_(values)
        else:
            outputs = self._predict_validation_units()

        loss, accuracy = self._score_validation_outputs(outputs)
        if self._is_selected_epoch(loss, accuracy):
            self._copy_weights("average" if self.settings.weight_averaging else "now", "best")
            self.state["kept"].fill_(self.epoch + 1)
            self.state["outputs"] = outputs
        return loss, accuracy

    def _score_validation_outputs(self, outputs: Tensor) -> tuple[float, float]:
        """Returns the loss and the accuracy, which are NaN without validation units."""
        units = self.validation_units
        if not len(units):
            return math.nan, math.nan
        loss = self.objective.compute_validation_loss(outputs, units)
        if not math.isfinite(loss):
            raise self._build_divergence_error()
        return loss, self.objective.compute_accuracy(outputs, units)

    def _is_selected_epoch(self, loss: float, accuracy: float) -> bool:
        """Returns whether an epoch with these validation metrics replaces the one selected so far."""
        curves = self.state["curves"]
        if self.settings.select_epoch == "last":
            return True
        if self.settings.select_epoch == "accuracy":
            return bool((accuracy > curves[:, _VALIDATION_ACCURACY]).all())
        # With few validation units the lowest loss occurs at a random epoch, often before anything is
        # learned. So the best epoch is the latest one whose loss is within sampling noise of the lowest.
        noise_factor = 1 + self.tolerance / len(self.validation_units) ** 0.5
        return bool((loss <= curves[:, _VALIDATION_LOSS] * noise_factor).all())

    def find_validation_shard(self) -> IndexArray:
        """Returns the indices into `validation_units` that this worker predicts."""
        return self.worker_group.find_owned_indices(self.validation_units)

    def _predict_validation_units(self) -> Tensor:
        """Returns, on the CPU, each validation unit's output from the member that validates on it."""
        output_count = self.parameters["output_bias"].shape[-1]
        outputs = torch.zeros(len(self.validation_units), output_count, device=self.worker_group.device)
        shard = self.find_validation_shard()
        batch_size = max(self.settings.batch_size, _MIN_VALIDATION_BATCH_SIZE)
        for start in range(0, len(shard), batch_size):
            batch = shard[start : start + batch_size]
            member_outputs = self.forward(self.validation_units[batch], skip_dropout)
            outputs[batch] = member_outputs[self.validation_members[batch], np.arange(len(batch))]
        self.worker_group.all_reduce([outputs])
        return outputs.cpu()

    def _should_stop(self) -> bool:
        """Returns whether the epoch limit is reached, or the last `patience` epochs did not improve."""
        losses = self.state["curves"][:, _VALIDATION_LOSS]
        patience = self.settings.patience
        if len(losses) >= self.settings.epochs:
            return True
        if len(losses) <= patience or self.settings.select_epoch == "last":
            return False
        return bool(losses[-patience:].min() > losses[:-patience].min() - _MIN_LOSS_IMPROVEMENT)

    def _build_divergence_error(self) -> PlacelensError:
        return PlacelensError(
            f"Training diverged at a learning rate of {self.settings.learning_rate:g}. Lower --learning-rate."
        )

    def _copy_weights(self, source_prefix: str, target_prefix: str) -> None:
        for name in self.weights:
            self.state[f"{target_prefix}.{name}"].copy_(self.state[f"{source_prefix}.{name}"])
