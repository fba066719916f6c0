"""Replays a photo model in half precision as one CUDA graph."""

import copy
import threading
from collections.abc import Callable

import torch
from torch import Tensor

from placelens.encoders.models import PhotoModel

_WARM_UP_RUNS = 3  # cuDNN chooses its kernels, and lazy modules allocate, before the capture


class GraphRunner:
    """Maps uint8 pixels on the device to fp32 vectors there, on the caller's stream. Thread-safe.

    The constructor halves `batch_size` until the graph fits in the device's memory, and raises whatever else
    prevents a capture. `compiled` adds torch.compile.
    """

    def __init__(self, model: PhotoModel, batch_size: int, *, compiled: bool = False) -> None:
        self._model = copy.deepcopy(model).cuda().half().to(memory_format=torch.channels_last)
        self._lock = threading.Lock()
        # torch hands out streams from a pool for each priority, so no calling thread has this one.
        self._stream = torch.cuda.Stream(priority=-1)
        forward = torch.compile(self._model, dynamic=False) if compiled else self._model
        self.batch_size = batch_size
        while not self._try_capture(forward):
            self.batch_size //= 2
            torch.cuda.empty_cache()

    @torch.no_grad()
    def _try_capture(self, forward: Callable[[Tensor], Tensor]) -> bool:
        width, height = self._model.preprocessing.crop
        try:
            self._input = torch.zeros(self.batch_size, height, width, 3, dtype=torch.uint8, device="cuda")
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream), torch.backends.cudnn.flags(enabled=True, benchmark=True):
                for _ in range(_WARM_UP_RUNS):
                    forward(self._input)
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._output = forward(self._input).float()
        except torch.OutOfMemoryError:
            if self.batch_size == 1:
                raise
            return False
        return True

    def __call__(self, pixels: Tensor) -> Tensor:
        caller_stream = torch.cuda.current_stream()
        vectors = self._output.new_empty(len(pixels), self._output.shape[1])
        with self._lock, torch.cuda.stream(self._stream):
            self._stream.wait_stream(caller_stream)
            for start in range(0, len(pixels), self.batch_size):
                row_count = min(self.batch_size, len(pixels) - start)
                self._input[:row_count] = pixels[start : start + row_count]
                self._graph.replay()
                vectors[start : start + row_count] = self._output[:row_count]
            caller_stream.wait_stream(self._stream)
        return vectors
