"""Keeps encoders in training mode reproducible: their dropout masks and batch normalisation statistics."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from placelens.training.trainer import StateDict, WorkerGroup


@contextmanager
def seed_torch(entropy: list[int], device: torch.device) -> Iterator[None]:
    """Seeds torch's global generators, which dropout layers use, and restores them after the block."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        yield


class RunningStatistics:
    """The running means and variances of the batch normalisation layers in `models`, keyed by prefix."""

    def __init__(self, models: Mapping[str, nn.Module]) -> None:
        self.buffers: StateDict = {}
        retention_parts = []  # for each value, the fraction of it that one forward pass retains
        for prefix, model in models.items():
            for name, layer in model.named_modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.track_running_stats:
                    for buffer_name in ("running_mean", "running_var"):
                        buffer = layer.get_buffer(buffer_name)
                        self.buffers[f"{prefix}{name}.{buffer_name}"] = buffer
                        retention_parts.append(torch.full_like(buffer, 1 - (layer.momentum or 0)))
        self._retention = self._concatenate_tensors(retention_parts)

    def copy_values(self) -> Tensor:
        """Returns a flat copy of all buffers."""
        return self._concatenate_tensors(list(self.buffers.values()))

    def set_values(self, values: Tensor) -> None:
        """The inverse of `copy_values`."""
        buffers = list(self.buffers.values())
        for buffer, part in zip(buffers, values.split([len(buffer) for buffer in buffers]), strict=True):
            buffer.copy_(part)

    @contextmanager
    def discard_updates(self) -> Iterator[None]:
        """Restores the statistics after the block, whose forward passes will be repeated."""
        previous_values = self.copy_values()
        yield
        if self.buffers:
            self.set_values(previous_values)

    @contextmanager
    def merge_updates(self, group: WorkerGroup, pass_counts: list[int]) -> Iterator[None]:
        """Ends the block with the statistics of one process that ran every worker's passes in rank order.

        `pass_counts` has each worker's number of forward passes in the block. An exponential moving average
        is linear, so each worker's contribution only decays once for each later pass.
        """
        if group.world_size == 1 or not self.buffers:
            yield
            return
        previous_values = self.copy_values()
        yield
        contribution = self.copy_values() - previous_values * self._retention ** pass_counts[group.rank]
        contribution *= self._retention ** sum(pass_counts[group.rank + 1 :])
        group.all_reduce([contribution])
        self.set_values(previous_values * self._retention ** sum(pass_counts) + contribution)

    @staticmethod
    def _concatenate_tensors(tensors: list[Tensor]) -> Tensor:
        return torch.cat(tensors) if tensors else torch.zeros(0)
