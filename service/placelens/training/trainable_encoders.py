"""Trainable torch encoders, and the datasets that supply a task's photos and captions to them."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from placelens.encoders import augmentation
from placelens.encoders.augmentation import Augmentation
from placelens.encoders.cpu_training import optimize_convolutions
from placelens.encoders.decode import UnreadablePhotoError
from placelens.encoders.layers import SplitModel, try_split_model
from placelens.encoders.models import load_photo_model, load_text_model
from placelens.encoders.preprocess import preprocess_photo
from placelens.encoders.text import tokenize_texts
from placelens.encoders.unfreezing import TrainableLayers, unfreeze_layers
from placelens.formats.fetch import read_photo
from placelens.pipeline.encoder_config import EncoderConfig
from placelens.pipeline.texts import find_pending_texts
from placelens.store import Store, VectorSet
from placelens.training.examples import IndexArray
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError

# On a CPU, the allocator reuses the feature maps of batches this small instead of requesting new pages.
_FROZEN_BATCH_SIZE = 8


@dataclass(frozen=True)
class EncoderDataset:
    """One encoder's inputs for a task. It is picklable, for Ray workers."""

    encoder_config: EncoderConfig
    fingerprint: str
    dimensions: int
    contents: pa.Table  # each photo's location, or each masked caption
    content_indices: IndexArray  # into `contents`, of shape (rows, photos per row); -1 where there is none

    @classmethod
    def from_vector_set(
        cls, store: Store, vectors: VectorSet, ids: Sequence[pa.ChunkedArray]
    ) -> "EncoderDataset":
        """Reads the photo locations or captions of `ids`, which has one column for each photo of a row."""
        columns = [column.cast(pa.string()).combine_chunks() for column in ids]
        config = EncoderConfig.from_vector_set(vectors)
        all_ids = pa.concat_arrays(columns)
        if config.text:
            contents, _ = find_pending_texts(store, vectors.table, config, None, all_ids)
        else:
            rows = store.table(vectors.table).read(
                ["id", "_revision", "uri", "_offset", "_length"], keys=all_ids
            )
            contents = rows.rename_columns({"_revision": "revision"}).sort_by("uri")
        content_indices = np.stack([find_indices(column, contents["id"]) for column in columns], 1)
        return cls(
            config, vectors.fingerprint, vectors.dimensions, contents.combine_chunks(), content_indices
        )

    def get_photo_location(self, content_index: int) -> tuple[str, int | None, int | None]:
        """Returns the photo's URI, and its offset and length if it is in a tar shard."""
        row = self.contents.slice(content_index, 1).to_pylist()[0]
        return row["uri"], row["_offset"], row["_length"]


class TrainableTextEncoder:
    """A text model and its tokenizer. It ignores augmentations and caches nothing."""

    def __init__(self, dataset: EncoderDataset, device: torch.device) -> None:
        loaded = load_text_model(dataset.encoder_config.resolve_verified_checkpoint(dataset.fingerprint))
        self.dataset = dataset
        self.device = device
        self._tokenizer = loaded.tokenizer
        self._has_pooler = loaded.has_pooler
        self._default_pooling = loaded.model.pooling
        self.model = loaded.model.requires_grad_(False).to(device)

    def set_pooling(self, pooling: str) -> None:
        """Applies the hyperparameter `text_pooling`."""
        if pooling == "pooler" and not self._has_pooler:
            raise PlacelensError(
                f"--text-pooling pooler needs a model with pooler weights, such as bert; "
                f"{self.dataset.encoder_config.name} has none."
            )
        self.model.pooling = self._default_pooling if pooling == "auto" else pooling

    def unfreeze_layers(self, choices: str, *, cache_prefix: bool = True) -> TrainableLayers:
        texts = self.dataset.contents["text"]
        # The example determines the chunk size, so it is the text at the 90th percentile of length.
        longest_indices = pc.sort_indices(pc.binary_length(texts))[len(texts) * 9 // 10 :]
        example = tokenize_texts(self._tokenizer, texts.take(longest_indices[:1]).to_pylist() or ["a street"])
        return unfreeze_layers(
            self.model, [torch.from_numpy(array).to(self.device) for array in example], choices
        )

    def load_batch(
        self, content_indices: IndexArray, augmentations: Sequence[Augmentation], use_cache: bool
    ) -> Any:
        return tokenize_texts(
            self._tokenizer, self.dataset.contents["text"].take(content_indices).to_pylist()
        )

    def encode_batch(self, loaded: Any) -> Tensor:
        return self.model(*(torch.from_numpy(array).to(self.device) for array in loaded))


@dataclass(frozen=True)
class _LoadedPhoto:
    key: Hashable | None  # the cache key of the frozen layers' output; None if it is not cacheable
    pixels: NDArray[np.uint8] | None  # None if that output is already cached


class TrainablePhotoEncoder:
    """A photo model that caches decoded photos and the frozen layers' outputs, up to `cache_bytes`.

    `load_batch` is thread-safe.
    """

    def __init__(self, dataset: EncoderDataset, device: torch.device, cache_bytes: float = 0) -> None:
        self.dataset = dataset
        self.device = device
        self.model = load_photo_model(dataset.encoder_config.resolve_verified_checkpoint(dataset.fingerprint))
        self.model.requires_grad_(False).to(device)
        size = (3, *self.model.preprocessing.crop[::-1], 3)
        self._noise = torch.from_numpy(np.random.default_rng(0).integers(0, 256, size, np.uint8)).to(device)
        if device.type == "cpu":
            optimize_convolutions(self.model, self._noise[:1])
        self._split_model: SplitModel | None = None
        self._cache: dict[Hashable, Any] = {}
        self._free_cache_bytes = cache_bytes
        self._lock = threading.Lock()

    def unfreeze_layers(self, choices: str, *, cache_prefix: bool = True) -> TrainableLayers:
        """Unfreezes the selected layers. `cache_prefix` splits off the frozen ones to cache their output."""
        unfrozen = unfreeze_layers(self.model, [self._noise[:1]], choices)
        if cache_prefix and unfrozen.first_layer and self._free_cache_bytes:
            self._split_model = try_split_model(self.model, unfrozen.first_layer.module, self._noise)
        return unfrozen

    def load_batch(
        self, content_indices: IndexArray, augmentations: Sequence[Augmentation], use_cache: bool
    ) -> list[_LoadedPhoto]:
        photos = []
        for content_index, photo_augmentation in zip(content_indices.tolist(), augmentations, strict=True):
            key = (
                (content_index, photo_augmentation)
                if use_cache and self._split_model and photo_augmentation.is_cacheable
                else None
            )
            pixels = (
                None
                if key in self._cache
                else self._load_pixels(content_index, photo_augmentation, use_cache and not key)
            )
            photos.append(_LoadedPhoto(key, pixels))
        return photos

    def encode_batch(self, photos: list[_LoadedPhoto]) -> Tensor:
        uncached = [photo.pixels for photo in photos if photo.pixels is not None]
        pixels = torch.from_numpy(np.stack(uncached)).to(self.device) if uncached else torch.empty(0)
        if self.model.training and pixels.is_cpu:
            # Batch statistics of channels-last maps lose about three digits on a CPU.
            pixels = pixels.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
        if self._split_model is None:
            return self.model(pixels)
        parts = pixels.split(_FROZEN_BATCH_SIZE if pixels.is_cpu else len(pixels))
        computed = chain.from_iterable(map(self._split_model.run_prefix, parts))
        activations = []
        for photo in photos:
            activations.append(self._cache[photo.key] if photo.pixels is None else next(computed))
            if photo.key and photo.key not in self._cache:
                self._cache_value(photo.key, activations[-1].to("cpu", copy=True))
        batch = torch.stack([activation.to(self.device) for activation in activations])
        if batch.ndim == 4 and activations[0].stride(0) == 1:
            batch = batch.contiguous(memory_format=torch.channels_last)
        return self._split_model.run_suffix(batch)

    def _load_pixels(
        self, content_index: int, photo_augmentation: Augmentation, use_cache: bool
    ) -> NDArray[np.uint8]:
        """Returns one photo, decoded and augmented. With `use_cache`, it caches the decoded pixels."""
        preprocessing = self.model.preprocessing
        decode: Callable[..., NDArray[np.uint8]] = preprocess_photo
        if photo_augmentation.crop_offset:
            decode = augmentation.decode_with_crop_margin
        elif photo_augmentation.resized_crop_seed is not None:
            decode = augmentation.decode_whole_photo
        pixels = self._cache.get((content_index, decode))
        if pixels is None:
            photo = self.dataset.get_photo_location(content_index)
            try:
                pixels = decode(read_photo(*photo), preprocessing)
            except UnreadablePhotoError as error:
                raise UnreadablePhotoError(
                    f"Cannot use {photo[0]}: {error}. Restore it, or exclude it with --where."
                ) from error
            if use_cache:
                self._cache_value((content_index, decode), pixels)
        if photo_augmentation == Augmentation():
            return pixels
        return augmentation.apply_augmentation(pixels, photo_augmentation, preprocessing.crop)

    def _cache_value(self, key: Hashable, value: Any) -> None:
        """Caches `value` if it fits. Nothing is evicted."""
        with self._lock:
            if value.nbytes <= self._free_cache_bytes:
                self._cache[key] = value
                self._free_cache_bytes -= value.nbytes


TrainableEncoder = TrainablePhotoEncoder | TrainableTextEncoder


@dataclass(frozen=True)
class EncoderBatch:
    """One encoder's loaded inputs for some rows."""

    present_mask: NDArray[np.bool_]  # (rows, photos per row)
    inputs: Any = None


class TrainableEncoders:
    """The encoders of one task. Vectors come in the order of `Examples.sources`."""

    def __init__(
        self, datasets: Sequence[EncoderDataset], device: torch.device, cache_bytes: float = 0
    ) -> None:
        self.device = device
        self.encoders: list[TrainableEncoder] = [
            TrainableTextEncoder(dataset, device)
            if dataset.encoder_config.text
            else TrainablePhotoEncoder(dataset, device, cache_bytes)
            for dataset in datasets
        ]
        self.photos_per_row = datasets[0].content_indices.shape[1]

    def set_text_pooling(self, pooling: str) -> None:
        """Applies the hyperparameter `text_pooling` to the text encoder, if there is one."""
        for encoder in self.encoders:
            if isinstance(encoder, TrainableTextEncoder):
                encoder.set_pooling(pooling)

    def load_batch(
        self, rows: IndexArray, augmentations: Sequence[Augmentation] | None = None, *, use_cache: bool = True
    ) -> list[EncoderBatch]:
        """Loads each encoder's inputs for `rows`.

        `augmentations` has an item for each photo of each row. None preprocesses them as `embed` does.
        """
        batches = []
        for encoder in self.encoders:
            content_indices = encoder.dataset.content_indices[rows]
            batch = EncoderBatch(content_indices >= 0)
            present_indices = np.flatnonzero(batch.present_mask)
            if len(present_indices):
                selected = [
                    augmentations[index] if augmentations else Augmentation()
                    for index in present_indices.tolist()
                ]
                batch = replace(
                    batch,
                    inputs=encoder.load_batch(content_indices.ravel()[present_indices], selected, use_cache),
                )
            batches.append(batch)
        return batches

    def encode_batch(self, batches: Sequence[EncoderBatch]) -> list[Tensor]:
        """Returns a (rows, dimensions) tensor for each photo and encoder, with NaN for missing captions."""
        outputs = []
        for encoder, batch in zip(self.encoders, batches, strict=True):
            vectors = torch.full(
                (*batch.present_mask.shape, encoder.dataset.dimensions), torch.nan, device=self.device
            )
            if batch.inputs is not None:
                vectors[torch.from_numpy(batch.present_mask)] = encoder.encode_batch(batch.inputs).float()
            outputs.append(vectors)
        return [vectors[:, photo] for photo in range(self.photos_per_row) for vectors in outputs]
