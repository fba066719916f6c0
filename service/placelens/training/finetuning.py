"""The fit job and the trainer that optimise encoders together with the head."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, tee
from typing import Any, TypeVar, cast

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor

from placelens.encoders.augmentation import sample_augmentations
from placelens.training.checkpoints import ENCODER_KEY_PREFIX
from placelens.training.examples import Examples, IndexArray, VectorSource
from placelens.training.fit_job import FitJob, extract_head_weights
from placelens.training.fitting import (
    combine_features,
    finalize_fit,
    fit_head,
    set_up_fit,
)
from placelens.training.hyperparameters import Hyperparameters
from placelens.training.micro_batches import MicroBatch, pack_micro_batches, split_into_chunks
from placelens.training.model import DropoutFunction, Head
from placelens.training.trainable_encoders import EncoderBatch, EncoderDataset, TrainableEncoders
from placelens.training.trainer import StateDict, Trainer, WorkerGroup
from placelens.training.training_mode import RunningStatistics, seed_torch
from placelens.training.tuning_hyperparameters import TuningHyperparameters
from placelens.utils.iteration import map_in_order

Result = TypeVar("Result")

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MAX_ACTIVATION_BYTES = 512 << 20  # per chunk; on CUDA, the limit is a quarter of the device's memory
_MAX_PHOTOS_PER_CHUNK = 64
_MAX_COMPUTE_THREADS = 4
_MAX_LOADER_THREADS = 16
_INITIAL_LOSS_SCALE = 4096.0
_MAX_LOSS_SCALE = 65536.0
# The last element of a seed sequence, which keeps these random streams independent.
_BAG_SAMPLE_STREAM = 2
_AUGMENTATION_STREAM = 3
_ENCODER_DROPOUT_STREAM = 5


@dataclass(frozen=True, kw_only=True)
class TuningJob(FitJob):
    """A fit job that also trains the encoders.

    `examples` holds the frozen vectors, which determine the head's scaling and its warm start.
    """

    settings: TuningHyperparameters
    encoder_datasets: Sequence[EncoderDataset]
    warm_start_settings: Hyperparameters  # for fitting the head on the frozen vectors
    precision: str
    include_encoder_weights: bool  # in the result, under `encoder.photo.` and `encoder.text.`

    def fit(self, worker_group: WorkerGroup) -> StateDict:
        """Trains the model, and returns `finalize_fit`'s result with the validation units added."""
        trainer = TuningTrainer(self, worker_group)
        history = trainer.run_training()
        result = finalize_fit(
            replace(self, examples=trainer.encode_examples(self.test_units)), trainer.head, trainer, history
        )
        if self.include_encoder_weights:
            result |= {
                name: weight.detach().cpu()
                for name, weight in trainer.weights.items()
                if name.startswith(ENCODER_KEY_PREFIX)
            }
        return result | {"validation": torch.from_numpy(trainer.validation_units)}


def resolve_precision(device: torch.device, requested: str) -> str:
    """Resolves "auto" to the fastest precision that `device` supports in hardware."""
    if requested != "auto":
        return requested
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return "bf16"
    return "fp32"


def _compute_photos_per_pass(device: torch.device, activation_bytes: int) -> int:
    """Returns how many photos fit the activation memory limit, given one photo's `activation_bytes`."""
    max_bytes = _MAX_ACTIVATION_BYTES
    if device.type == "cuda":
        max_bytes = torch.cuda.get_device_properties(device).total_memory // 4
    photo_count = 2 ** (max_bytes // activation_bytes).bit_length() // 2  # rounded down to a power of two
    return min(photo_count, _MAX_PHOTOS_PER_CHUNK)


def _accumulate_gradients(sums: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    for total, gradient in zip(sums, gradients, strict=True):
        total.add_(gradient)


class TuningTrainer(Trainer):
    """Accumulates gradients over micro-batches, so that memory depends on neither batch nor bag size.

    The gradient is the same for any number of workers. In evaluation mode, batch normalisation uses its
    stored statistics. In training mode, the micro-batches depend only on the batch and `photos_per_pass`.
    """

    settings: TuningHyperparameters
    tolerance = 0.0

    def __init__(self, job: TuningJob, worker_group: WorkerGroup) -> None:
        self.examples = job.examples
        self.head = Head(job.shape, job.seed)
        if job.settings.warm_start:  # the same seed selects the same validation units, so they do not leak
            warm_start_job = replace(cast(FitJob, job), settings=job.warm_start_settings)
            self.head.load_state_dict(extract_head_weights(fit_head(warm_start_job, WorkerGroup())))
        parameters, objective, _ = set_up_fit(job, self.head, worker_group)
        self.trainable_encoders = TrainableEncoders(
            job.encoder_datasets, worker_group.device, job.memory_budget_bytes
        )
        self.trainable_encoders.set_text_pooling(job.settings.text_pooling)
        self.uses_training_mode = job.settings.encoder_mode == "train"
        self.covariates = torch.tensor(job.examples.covariates, device=worker_group.device)
        self.encoder_learning_rates: dict[str, float] = {}
        activation_bytes = 0
        self.training_mode_models: dict[str, torch.nn.Module] = {}
        for encoder in self.trainable_encoders.encoders:
            prefix = f"{ENCODER_KEY_PREFIX}{encoder.dataset.encoder_config.modality}."
            if self.uses_training_mode:
                self.training_mode_models[prefix] = encoder.model
            # In training mode the frozen layers' outputs vary, so they cannot be cached.
            unfrozen = encoder.unfreeze_layers(
                job.settings.unfreeze, cache_prefix=not self.uses_training_mode
            )
            weights = {prefix + name: weight for name, weight in unfrozen.weights.items()}
            self.encoder_learning_rates |= dict.fromkeys(
                weights, job.settings.encoder_learning_rate or unfrozen.default_learning_rate
            )
            parameters = parameters | weights
            activation_bytes += unfrozen.activation_bytes
        self.running_statistics = RunningStatistics(self.training_mode_models)
        self.dtype = PRECISIONS[resolve_precision(worker_group.device, job.precision)]
        photos_per_pass = job.settings.photos_per_pass or _compute_photos_per_pass(
            worker_group.device, activation_bytes
        )
        self.rows_per_chunk = max(photos_per_pass // self.trainable_encoders.photos_per_row, 1)
        self._torch_thread_count = torch.get_num_threads()
        # In training mode, passes share the running statistics and the random generator.
        is_parallel = worker_group.device.type == "cpu" and not self.uses_training_mode
        self.thread_count = min(self._torch_thread_count, _MAX_COMPUTE_THREADS) if is_parallel else 1
        self._compute_pool = ThreadPoolExecutor(
            self.thread_count,
            initializer=torch.set_num_threads,
            initargs=(self._torch_thread_count // self.thread_count,),
        )
        super().__init__(
            parameters,
            self._compute_unit_outputs,
            objective,
            job.training_units,
            job.validation_members,
            job.settings,
            job.seed,
            worker_group,
            self.running_statistics.buffers,
        )
        self.state["loss_scale"] = torch.tensor(_INITIAL_LOSS_SCALE)

    def find_validation_shard(self) -> IndexArray:
        unit_count = len(self.validation_units)
        return np.arange(unit_count)[self.worker_group.get_shard_slice(unit_count)]

    def _compute_unit_outputs(self, units: IndexArray, dropout: DropoutFunction) -> Tensor:
        """The forward pass for validation: no augmentation, and no gradients through the encoders."""
        chunks = split_into_chunks(self.examples.get_row_indices(units), self.rows_per_chunk)
        loaded_chunks = self._prefetch_chunks(self.trainable_encoders.load_batch, chunks)
        vectors = torch.cat(
            list(self._map_in_parallel(torch.no_grad()(self._encode_features), loaded_chunks))
        )
        return self._apply_head(vectors, units, self.examples.get_unit_sizes(units), dropout)

    @torch.no_grad()
    def encode_examples(self, units: IndexArray) -> Examples:
        """Returns the examples with new vectors for `units`, computed in fp32 and stored in fp16.

        That is how `embed` will compute and store them.
        """
        rows = self.examples.get_row_indices(units)
        feature_dims = [source.feature_dim for source in self.examples.sources]
        vectors = torch.zeros(len(rows), sum(feature_dims), dtype=torch.float16)
        shard = np.arange(len(rows))[self.worker_group.get_shard_slice(len(rows))]
        chunks = split_into_chunks(shard, self.rows_per_chunk)
        loaded_chunks = self._prefetch_chunks(
            lambda chunk: self.trainable_encoders.load_batch(rows[chunk], use_cache=False), chunks
        )
        encoded = self._map_in_parallel(torch.no_grad()(self.trainable_encoders.encode_batch), loaded_chunks)
        for chunk, parts in zip(chunks, encoded, strict=True):
            vectors[chunk] = torch.cat(parts, 1).half().cpu()
        vectors = vectors.to(self.worker_group.device)
        self.worker_group.all_reduce([vectors])
        vector_indices = np.full(self.examples.row_count, -1)
        vector_indices[rows] = np.arange(len(rows))
        sources = [
            VectorSource(part.numpy(), vector_indices) for part in vectors.cpu().split(feature_dims, 1)
        ]
        return replace(self.examples, sources=sources)

    def train_epoch(self) -> tuple[float, float]:
        for model in self.training_mode_models.values():
            model.train()
        metrics = super().train_epoch()
        for model in self.training_mode_models.values():
            model.eval()
        return metrics

    def iter_gradients(self, batches: list[IndexArray]) -> Iterator[list[Tensor]]:
        """Yields the gradients of each remaining batch, and checkpoints after each."""
        epoch = self.epoch
        rank = self.worker_group.rank
        first_step = int(self.state["steps"])
        plans, prefetch_plans = tee(self._plan_micro_batches(batch, epoch) for batch in batches[first_step:])
        first_chunks = self._prefetch_chunks(
            partial(self._load_augmented_rows, epoch),
            (micro_batch.chunks[0] for plan in prefetch_plans for micro_batch in plan[rank]),
        )
        for step, plan in enumerate(plans, first_step):
            compute_gradients = partial(self._compute_micro_batch_gradients, step, batches[step])
            pass_counts = [sum(len(micro_batch.chunks) for micro_batch in shard) for shard in plan]
            with self.running_statistics.merge_updates(self.worker_group, pass_counts):
                results = self._map_in_parallel(
                    compute_gradients, zip(plan[rank], first_chunks, strict=False)
                )
                sums = next(results, None)
                if sums is None:  # this worker's shard of the batch is empty
                    sums = list(map(torch.zeros_like, [*self.parameters.values(), self.pending_totals]))
                for gradients in results:
                    _accumulate_gradients(sums, gradients)
            self.pending_totals += sums.pop()
            self.flush_totals()
            yield self._sum_over_workers(sums)
            completed_epochs = epoch + (step + 1) / len(batches)
            self.worker_group.checkpoint_callback(self.state, completed_epochs / self.settings.epochs)

    def _sum_over_workers(self, gradients: list[Tensor]) -> list[Tensor]:
        """Backpropagates this worker's accumulated `gradients` through DDP, once for the whole batch.

        DDP's own accumulation, `no_sync`, does not allow micro-batches on several threads.
        """
        world_size = self.worker_group.world_size
        if world_size == 1:
            return gradients
        views = self.model(lambda: [weight.view_as(weight) for weight in self.parameters.values()])
        torch.autograd.backward(views, [gradient.mul_(world_size) for gradient in gradients])
        return self.pop_gradients()

    def update_weights(self, gradients: StateDict, averaged_steps: int) -> None:
        """Takes an optimiser step. In fp16 it adapts the loss scale, and skips a step that overflows."""
        if self.dtype == torch.float16:
            scale = self.state["loss_scale"]
            for gradient in gradients.values():
                gradient.div_(float(scale))
            if not torch.stack([gradient.sum() for gradient in gradients.values()]).isfinite().all():
                scale /= 2
                return
            scale.mul_(1.002).clamp_(max=_MAX_LOSS_SCALE)
        super().update_weights(gradients, averaged_steps)

    def get_learning_rate(self, name: str) -> float:
        """Returns the warmed-up learning rate of the parameter `name`."""
        step_count = self.epoch * self.steps_per_epoch + int(self.state["steps"]) + 1
        warmup_factor = min(1, step_count / max(self.settings.warmup_steps, 1))
        return self.encoder_learning_rates.get(name, self.settings.learning_rate) * warmup_factor

    def _plan_micro_batches(self, batch: IndexArray, epoch: int) -> list[list[MicroBatch]]:
        """Returns each worker's micro-batches of `batch`, after sampling the rows of large bags."""
        unit_rows = []
        for unit in self.training_units[batch]:
            rows = np.arange(*self.examples.offsets[unit : unit + 2])
            if 0 < self.settings.bag_sample < len(rows):
                rng = np.random.default_rng([self.seed, epoch, unit, _BAG_SAMPLE_STREAM])
                rows = rng.choice(rows, self.settings.bag_sample, replace=False)
            unit_rows.append(rows)
        pack = partial(pack_micro_batches, rows_per_chunk=self.rows_per_chunk)
        workers = [replace(self.worker_group, rank=rank) for rank in range(self.worker_group.world_size)]
        if self.uses_training_mode:
            micro_batches = pack(unit_rows, 0, target_rows=self.rows_per_chunk)
            return [micro_batches[worker.get_shard_slice(len(micro_batches))] for worker in workers]
        plan = []
        for worker in workers:
            shard = worker.get_shard_slice(len(batch))
            rows_per_thread = -(-sum(map(len, unit_rows[shard])) // self.thread_count)
            plan.append(
                pack(unit_rows[shard], shard.start, target_rows=min(self.rows_per_chunk, rows_per_thread))
            )
        return plan

    def _compute_micro_batch_gradients(
        self, step: int, batch: IndexArray, item: tuple[MicroBatch, list[EncoderBatch]]
    ) -> list[Tensor]:
        """Returns the gradients, followed by the totals. `item` is a micro-batch and its first chunk."""
        micro_batch, first_chunk = item
        weights = list(self.parameters.values())
        unit_indices = batch[micro_batch.batch_indices]
        is_single_chunk = len(micro_batch.chunks) == 1

        def encode_chunks() -> Iterator[Tensor]:
            other_chunks = self._prefetch_chunks(
                partial(self._load_augmented_rows, self.epoch), micro_batch.chunks[1:]
            )
            return map(self._encode_training_chunk, micro_batch.chunks, chain([first_chunk], other_chunks))

        if is_single_chunk:
            vectors = next(encode_chunks())
        else:
            with torch.no_grad(), self.running_statistics.discard_updates():
                vectors = torch.cat(list(encode_chunks()))
        dropout = self.make_dropout(step, len(batch), micro_batch.batch_indices)
        units = self.training_units[unit_indices]
        outputs = self._apply_head(vectors.requires_grad_(), units, micro_batch.unit_sizes, dropout)
        loss, totals = self.score_outputs(outputs, unit_indices)
        loss_scale = float(self.state["loss_scale"]) if self.dtype == torch.float16 else 1
        vector_gradients, *weight_gradients = torch.autograd.grad(
            loss * loss_scale / len(batch), [vectors, *weights], materialize_grads=True
        )
        sums = [gradient.contiguous() for gradient in weight_gradients]
        if not is_single_chunk:  # re-encode a large bag chunk by chunk, to backpropagate into the encoders
            chunk_gradients = vector_gradients.split([len(chunk) for chunk in micro_batch.chunks])
            for chunk_vectors, gradient in zip(encode_chunks(), chunk_gradients, strict=True):
                _accumulate_gradients(
                    sums, torch.autograd.grad(chunk_vectors, weights, gradient, materialize_grads=True)
                )
        return [*sums, totals]

    def _encode_training_chunk(self, rows: IndexArray, loaded: list[EncoderBatch]) -> Tensor:
        """Encodes `rows`, with dropout masks that depend only on the seed, the epoch and the first row."""
        entropy = [self.seed, self.epoch, int(rows[0]), _ENCODER_DROPOUT_STREAM]
        with seed_torch(entropy, self.worker_group.device) if self.uses_training_mode else nullcontext():
            return self._encode_features(loaded)

    def _map_in_parallel(self, function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        """Maps `function` over `items` on the compute threads, in order.

        On a CPU, one micro-batch per core is much faster than parallelism within each operation.
        """
        if self.thread_count == 1:
            yield from map(function, items)
            return
        try:
            yield from map_in_order(self._compute_pool, function, items, self.thread_count)
        finally:
            # The pool's initialiser also changes the default for threads that start later.
            torch.set_num_threads(self._torch_thread_count)

    def _load_augmented_rows(self, epoch: int, rows: IndexArray) -> list[EncoderBatch]:
        """Loads `rows` with augmentations that depend only on the seed, `epoch` and the row."""
        kinds = self.settings.augment.split(",")
        augmentations = []
        for row in rows:
            rng = np.random.default_rng([self.seed, epoch, row, _AUGMENTATION_STREAM])
            augmentations += sample_augmentations(
                kinds,
                self.trainable_encoders.photos_per_row,
                rng,
                max_rotation_degrees=self.settings.rotation_degrees,
                max_hue_turns=self.settings.hue_jitter,
            )
        return self.trainable_encoders.load_batch(rows, augmentations)

    def _encode_features(self, loaded: list[EncoderBatch]) -> Tensor:
        """Runs the encoders at the training precision, and returns one feature vector per row."""
        with torch.autocast(self.worker_group.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return combine_features(self.trainable_encoders.encode_batch(loaded), self.examples.difference)

    def _apply_head(
        self, vectors: Tensor, units: IndexArray, sizes: IndexArray, dropout: DropoutFunction
    ) -> Tensor:
        """Scales `vectors`, pools them into `units` of `sizes` rows, and returns the head's outputs."""
        pooled, _ = self.head.pool_bags(
            self.head.scale_rows(vectors), torch.from_numpy(sizes).to(vectors.device)
        )
        return self.head.compute_outputs(pooled, self.covariates[units], dropout)

    @staticmethod
    def _prefetch_chunks(
        load: Callable[[IndexArray], list[EncoderBatch]], chunks: Iterable[IndexArray]
    ) -> Iterator[list[EncoderBatch]]:
        """Yields `load(chunk)` in order, while threads read and decode the following chunks."""
        threads = min(2 * cpu_count(), _MAX_LOADER_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            yield from map_in_order(pool, load, chunks, threads)
