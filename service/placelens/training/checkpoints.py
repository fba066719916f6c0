"""Checkpoints of running fits. They are in the store, so any node can read them and they survive a kill."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch
from pyarrow import fs
from safetensors.torch import load, save

from placelens.training.trainer import StateDict
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import write_atomically

# Marks a result's encoder weights. They are large, so they are stored apart and read only for the saved fit.
ENCODER_KEY_PREFIX = "encoder."
CHECKPOINT_INTERVAL_SECONDS = 30.0
# Limits checkpointing of a large model to a twentieth of the training time.
_MIN_INTERVAL_TO_SAVE_TIME_RATIO = 20


class CheckpointTimer:
    """Decides when the next checkpoint is due."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._next_save_time = time.monotonic() + interval_seconds

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    @contextmanager
    def time_save(self) -> Iterator[None]:
        """Schedules the next checkpoint after the block, and later if the block was slow."""
        start_time = time.monotonic()
        yield
        save_seconds = time.monotonic() - start_time if self._interval_seconds else 0
        delay_seconds = max(self._interval_seconds, _MIN_INTERVAL_TO_SAVE_TIME_RATIO * save_seconds)
        self._next_save_time = time.monotonic() + delay_seconds


@dataclass(frozen=True)
class CheckpointStore:
    """A directory with `N.result` for each finished job N, and the checkpoints of the running ones.

    A job that runs in this process saves `N.state`. Each Ray Train run has a subdirectory.
    """

    filesystem: fs.FileSystem
    directory: str
    interval_seconds: float = CHECKPOINT_INTERVAL_SECONDS

    def list_finished_jobs(self) -> set[int]:
        """Returns the indices of the jobs that have a result."""
        file_infos = self.filesystem.get_file_info(fs.FileSelector(self.directory, allow_not_found=True))
        return {int(info.base_name.split(".")[0]) for info in file_infos if info.extension == "result"}

    def read_state(self, job_index: int) -> StateDict:
        """Returns the job's checkpoint in this directory, or an empty dict."""
        return self._read_tensors(f"{job_index}.state")

    def write_state(self, job_index: int, state: StateDict) -> None:
        self._write_tensors(f"{job_index}.state", state)

    def write_result(self, job_index: int, result: StateDict) -> None:
        """Stores the result of a finished job, and deletes its checkpoint."""
        encoder_weights = {key: value for key, value in result.items() if key.startswith(ENCODER_KEY_PREFIX)}
        if encoder_weights:
            self._write_tensors(f"{job_index}.encoders", encoder_weights)
        other_values = {key: value for key, value in result.items() if key not in encoder_weights}
        self._write_tensors(f"{job_index}.result", other_values)
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.directory}/{job_index}.state")

    def record_failure(self, job_index: int, error: PlacelensError) -> None:
        """Stores a worker's `error` as the job's result, for `read_result` to raise."""
        message = torch.frombuffer(bytearray(str(error).encode()), dtype=torch.uint8)
        self._write_tensors(f"{job_index}.result", {"error": message})

    def read_result(self, job_index: int) -> StateDict:
        """Returns the job's result, or raises the error that it recorded."""
        result = self._read_tensors(f"{job_index}.result")
        if "error" in result:
            # The user may fix the cause and retry, and the job must then run again.
            self.filesystem.delete_file(f"{self.directory}/{job_index}.result")
            raise PlacelensError(result["error"].numpy().tobytes().decode())
        return result

    def read_encoder_weights(self, job_index: int, modality: str) -> StateDict:
        """Returns the weights that the job trained in the encoder of `modality`."""
        weights = self._read_tensors(f"{job_index}.encoders")
        prefix = f"{ENCODER_KEY_PREFIX}{modality}."
        return {key.removeprefix(prefix): weight for key, weight in weights.items() if key.startswith(prefix)}

    def _read_tensors(self, file_name: str) -> StateDict:
        """Returns an empty dict if the file does not exist."""
        try:
            with self.filesystem.open_input_stream(f"{self.directory}/{file_name}") as stream:
                return load(stream.read())
        except FileNotFoundError:
            return {}

    def _write_tensors(self, file_name: str, tensors: StateDict) -> None:
        content = save({key: tensor.contiguous() for key, tensor in tensors.items()})
        write_atomically(self.filesystem, f"{self.directory}/{file_name}", content)
