"""Copies between host and device that leave the CPU's cores to the loader processes."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copies asynchronously through pinned memory. `array` may be reused at once."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.clone()


def copy_to_host(tensor: Tensor) -> NDArray[Any]:
    copy = tensor.to("cpu", non_blocking=True)
    if tensor.is_cuda:
        wait_for_stream()
    return copy.numpy().copy()  # returns the pinned block to torch's pool


def wait_for_stream() -> None:
    """Sleeps until the current stream is done. `Stream.synchronize` and `Tensor.cpu` spin on a core."""
    event = torch.cuda.Event(blocking=True)
    event.record()
    event.synchronize()
