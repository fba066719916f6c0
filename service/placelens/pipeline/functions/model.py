"""Calls a batch function on decoded photos, so that an exception fails only the photo that causes it."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import pyarrow as pa
from PIL import Image

from placelens.encoders.base import BatchEncoder, Record, RecordResult
from placelens.encoders.preprocess import PhotoBatch, Preprocessor, create_image_preprocessor
from placelens.pipeline.functions.outputs import InvalidOutputError, convert_record, split_output
from placelens.pipeline.functions.references import FunctionReference, describe_exception
from placelens.pipeline.inference import RecordSpec
from placelens.utils.errors import PlacelensError


@dataclass(frozen=True, kw_only=True)
class FunctionModel:
    """A `Model`. Its records are keyed by the stored names of the columns."""

    reference: FunctionReference
    default_column: str  # for a function that returns bare values
    prefix: str = ""  # of every column's name
    schema: pa.Schema | None = None  # None leaves the values unchecked
    batch_size: int
    max_size: int | None
    thread_safe: bool

    @property
    def output_spec(self) -> RecordSpec:
        return RecordSpec(batch_size=self.batch_size)

    @property
    def reads_photos(self) -> bool:
        return True

    def load_encoder(self, device: str, cores: int, job_size: int) -> "FunctionEncoder":
        return FunctionEncoder(self)


class FunctionEncoder(BatchEncoder):
    """One worker's copy of the function. A class is instantiated here."""

    def __init__(self, model: FunctionModel) -> None:
        self._model = model
        self._lock = nullcontext() if model.thread_safe else threading.Lock()
        function = model.reference.get_function()
        try:
            self._function = function() if isinstance(function, type) else function
        except Exception as error:
            raise PlacelensError(f"{model.reference.name}() raised {describe_exception(error)}") from error

    @property
    def backend(self) -> str:
        return "python"

    @property
    def batch_size(self) -> int:
        return self._model.batch_size

    @property
    def preprocessor(self) -> Preprocessor:
        return create_image_preprocessor(self._model.max_size)

    def encode_batch(self, batch: PhotoBatch) -> RecordResult:
        result = RecordResult()
        with self._lock, result.time_stage("model"):
            outcomes = self._call_function(batch, range(len(batch)))
        for index, outcome in enumerate(outcomes):
            result.records.append({})
            try:
                result.records[index] = self._to_stored_record(outcome)
            except InvalidOutputError as error:
                result.errors[index] = str(error).encode(errors="replace").decode()
        return result

    def _call_function(self, batch: PhotoBatch, indices: Sequence[int]) -> list[Record | Exception]:
        """If the function raises for several photos, it is called again for each of them."""
        images = [Image.fromarray(batch.pixels[index]) for index in indices]  # copies, which it may modify
        for image, index in zip(images, indices, strict=True):
            image.info["original_size"] = batch.sizes[index]
        try:
            return split_output(self._function(images), len(indices), self._model.default_column)
        except Exception as error:
            if len(indices) == 1:
                return [error]
        return [outcome for index in indices for outcome in self._call_function(batch, [index])]

    def _to_stored_record(self, outcome: Record | Exception) -> Record:
        if isinstance(outcome, InvalidOutputError):
            raise outcome
        if isinstance(outcome, Exception):
            raise InvalidOutputError(describe_exception(outcome))
        record = {self._model.prefix + name: value for name, value in outcome.items()}
        return record if self._model.schema is None else convert_record(record, self._model.schema)
