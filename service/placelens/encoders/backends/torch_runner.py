"""Plain torch: for any device, for models that do not convert, and as the fallback of faster paths."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from placelens.encoders.fidelity import is_within_tolerance
from placelens.utils.errors import PlacelensError

Comparison = Callable[[NDArray[np.float32], NDArray[np.float32]], bool]

_VERIFIED_ROW_COUNT = 8


class TorchRunner:
    """Runs `model` on arrays that have one row for each input. Thread-safe.

    With `half_precision` it uses fp16 autocast, unless the first inputs' results and those in fp32 differ
    according to `is_close`. It halves its batch whenever the device runs out of memory.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        device: str,
        *,
        half_precision: bool = False,
        is_close: Comparison = is_within_tolerance,
    ) -> None:
        self._model = model.to(device)
        self._device = device
        self._half_precision = half_precision
        self._is_close = is_close
        self._verified_row_count = 0
        self._max_batch_size: int | None = None
        # One call saturates the device, and Apple's MPS back end is not thread-safe.
        self._lock = threading.Lock()

    @property
    def backend(self) -> str:
        return f"torch {self._device}" + (" f16" if self._half_precision else "")

    def __call__(self, *arrays: NDArray[Any] | Tensor) -> NDArray[np.float32]:
        if not self._half_precision:
            return self.run_in_fp32(*arrays)
        try:
            outputs = self._run_in_batches(arrays, autocast=True)
        except RuntimeError:  # an operator without an fp16 kernel; any other error recurs in fp32
            self._half_precision = False
            return self.run_in_fp32(*arrays)
        if self._verified_row_count < _VERIFIED_ROW_COUNT:
            reference = self.run_in_fp32(*arrays)
            if not self._is_close(outputs, reference):
                self._half_precision = False
            self._verified_row_count += len(reference)
            return reference
        if not self._half_precision:  # another thread's verification has failed meanwhile
            return self.run_in_fp32(*arrays)
        return self.repair_overflows(outputs, *arrays)

    def run_in_fp32(self, *arrays: NDArray[Any] | Tensor) -> NDArray[np.float32]:
        return self._run_in_batches(arrays, autocast=False)

    def repair_overflows(
        self, outputs: NDArray[np.float32], *arrays: NDArray[Any] | Tensor
    ) -> NDArray[np.float32]:
        """Recomputes in fp32 the rows of `outputs` that are not finite."""
        if overflowed := np.flatnonzero(~np.isfinite(outputs).all(axis=1)).tolist():
            outputs[overflowed] = self.run_in_fp32(*(array[overflowed] for array in arrays))
        return outputs

    def _run_in_batches(self, arrays: tuple[Any, ...], *, autocast: bool) -> NDArray[np.float32]:
        row_count = len(arrays[0])
        start = 0
        outputs = []
        with self._lock, torch.inference_mode():
            while start < row_count:
                size = min(self._max_batch_size or row_count, row_count - start)
                try:
                    outputs.append(
                        self._run_batch([array[start : start + size] for array in arrays], autocast)
                    )
                    start += size
                except torch.OutOfMemoryError as error:
                    if size == 1:
                        raise PlacelensError(
                            f"The {self._device} device has too little free memory for this model on one "
                            "input. Free some, or use --device cpu."
                        ) from error
                    self._max_batch_size = size // 2
        return np.concatenate(outputs)

    def _run_batch(self, arrays: list[Any], autocast: bool) -> NDArray[np.float32]:
        inputs = [torch.as_tensor(array, device=self._device) for array in arrays]
        with torch.autocast(self._device, torch.float16) if autocast else nullcontext():
            return self._model(*inputs).float().cpu().numpy()
