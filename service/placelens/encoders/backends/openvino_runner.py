"""Runs a converted model on the CPU, with one single-threaded stream per core."""

import threading
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops

from placelens.encoders.backends import winograd
from placelens.encoders.backends.stages import clone_with_batch_size, split_model

_DEFAULT_BATCH_SIZE = 4


def has_bf16() -> bool:
    """Returns whether OpenVINO has bf16 kernels for this CPU."""
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class Precision(NamedTuple):
    """The floating-point precision of inference. It is cached as a JSON list, so the field order is fixed."""

    kind: str  # "bf16" or "f32"
    last_fp32_node: str | None = None  # with "bf16", the layers up to this node still run in fp32


class OpenVinoRunner:
    """A `Backend` for an OpenVINO model.

    With `bulk`, each calling thread uses one core; otherwise one call uses all `cores`. `batch_size` None
    selects the batch size with the highest throughput, and `precision` None the fastest precision.
    """

    def __init__(
        self,
        path: Path,
        *,
        cores: int,
        bulk: bool,
        quantized: bool = False,
        batch_size: int | None = None,
        precision: Precision | None = None,
    ) -> None:
        self._path = path
        self._cores = cores
        self._bulk = bulk
        self._quantized = quantized
        self._requested_batch_size = batch_size
        try:
            # Always explicit: Arm would default to f16, which overflows.
            self._compile_stages(precision or Precision("bf16" if has_bf16() else "f32"))
        except RuntimeError:  # a few layers, such as some padded poolings, have no bf16 kernel
            self._compile_stages(Precision("f32"))
        self._per_thread = threading.local()
        _initialize_bindings()

    def _compile_stages(self, precision: Precision) -> None:
        """Reads and compiles the model, and sets `backend` and `batch_size`."""
        core = openvino.Core()
        self.backend = f"openvino {'int8' if self._quantized else precision.kind}"
        self.batch_size: int | None = None  # None for text and detectors, whose shapes vary
        stages = self._build_stages(core.read_model(self._path), precision)
        settings = {
            "NUM_STREAMS": self._cores if self._bulk else 1,
            "INFERENCE_NUM_THREADS": self._cores,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # every process would pin itself to the same first cores
        }
        precision_hints = ["f32"] * (len(stages) - 1) + [precision.kind]
        self._stages = [
            core.compile_model(stage, "CPU", settings | {"INFERENCE_PRECISION_HINT": hint})
            for stage, hint in zip(stages, precision_hints, strict=True)
        ]

    def _build_stages(self, model: openvino.Model, precision: Precision) -> list[openvino.Model]:
        """Returns the models to run in sequence, with Winograd convolutions where those are faster."""
        shape = model.input(0).partial_shape
        is_fp32 = precision.kind == "f32"
        if len(shape) != 4:  # a text encoder
            return [model]
        if shape[1].is_dynamic:  # a detector
            if is_fp32 and winograd.rewrite_for_any_shape(model):
                self.backend = "openvino f32 winograd"
            return [model]
        batch_size = self._requested_batch_size or winograd.BATCH_SIZE
        can_use_winograd = (
            self._bulk and is_fp32 and not self._quantized and batch_size >= _DEFAULT_BATCH_SIZE
        )
        if can_use_winograd and (stages := winograd.build_stages(model, batch_size)):
            self.batch_size = batch_size
            self.backend = "openvino f32 winograd"
            return stages
        self.batch_size = (self._requested_batch_size or _DEFAULT_BATCH_SIZE) if self._bulk else 1
        if precision.last_fp32_node:
            return split_model(model, precision.last_fp32_node, self.batch_size)
        return [clone_with_batch_size(model, self.batch_size)]

    def __call__(self, *arrays: NDArray[Any]) -> NDArray[np.float32]:
        if not hasattr(self._per_thread, "requests"):
            self._per_thread.requests = [stage.create_infer_request() for stage in self._stages]
        if self.batch_size is None:
            return self._per_thread.requests[0].infer(arrays, share_inputs=True)[0]
        (values,) = arrays
        for request in self._per_thread.requests:
            values = _infer_in_batches(request, values)
        return values


@cache
def _initialize_bindings() -> None:
    """Runs a trivial model through the calls that `OpenVinoRunner` makes, on a single thread.

    OpenVINO's bindings initialise C++ statics on first use, and release the GIL meanwhile. A second thread
    would then wait for the static while holding the GIL, which is a deadlock.
    """
    value = ops.parameter([1, 1], np.uint8)
    model = openvino.Model([ops.convert(value, np.float32)], [value])
    request = openvino.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1}).create_infer_request()
    request.infer((np.zeros((1, 1), np.uint8),), share_inputs=True)
    _infer_in_batches(request, np.zeros((1, 1), np.uint8))


def _infer_in_batches(request: Any, values: NDArray[Any]) -> NDArray[np.float32]:
    """Runs any number of rows through a model with a fixed batch size, zero-padding the last batch."""
    batch_size, *output_shape = request.model_outputs[0].shape
    result = np.empty((len(values), *output_shape), np.float32)
    for start in range(0, len(values), batch_size):
        batch = values[start : start + batch_size]
        row_count = len(batch)
        if row_count < batch_size:
            batch = np.concatenate([batch, np.zeros((batch_size - row_count, *batch.shape[1:]), batch.dtype)])
        result[start : start + row_count] = request.infer(batch, share_inputs=True, share_outputs=True)[0][
            :row_count
        ]
    return result
