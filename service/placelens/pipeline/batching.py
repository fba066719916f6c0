"""Micro-batching: the inputs of concurrent callers are processed in shared batches."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from threading import Lock
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from placelens.encoders.base import Encoder
from placelens.encoders.decode import UnreadablePhotoError

Vector = NDArray[np.float32]


class ResultFuture(Protocol):
    """What `concurrent.futures.Future` and `asyncio.Future` have in common."""

    def cancelled(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...
    def set_exception(self, exception: BaseException, /) -> None: ...


class MicroBatcher(ABC):
    """A queue that is processed in batches on the threads of `executor`.

    No input waits for a batch to fill: a batch holds the inputs that arrived while the previous one ran.
    One thread processes the queue. Under high load, which is `queue_threshold` or more unresolved inputs,
    `max_threads` do.
    """

    def __init__(
        self, executor: Executor, *, max_threads: int = 1, queue_threshold: float = math.inf
    ) -> None:
        self._executor = executor
        self._max_threads = max_threads
        self._queue_threshold = queue_threshold
        self._lock = Lock()  # guards the queue and both counts
        self._queue: deque[tuple[Any, ResultFuture]] = deque()
        self._unresolved_count = 0  # queued, or in a running batch
        self._thread_count = 0

    @abstractmethod
    def get_batch_size(self, is_high_load: bool) -> int:
        """Returns the maximum length of the next batch. An exception fails every queued input."""

    @abstractmethod
    def process_batch(self, inputs: list[Any], is_high_load: bool) -> Sequence[Any]:
        """Returns the output or the error of each input. An exception fails the whole batch."""

    def enqueue_inputs(self, inputs: Sequence[Any], futures: Sequence[ResultFuture]) -> None:
        """Queues `inputs`. The outcome of each resolves its future, so an invalid input fails alone."""
        with self._lock:
            self._queue.extend(zip(inputs, futures, strict=True))
            self._unresolved_count += len(inputs)
            while self._thread_count < (self._max_threads if self._is_high_load else 1):
                self._thread_count += 1
                self._executor.submit(self._drain_queue)

    def resolve_futures(self, futures: Sequence[ResultFuture], outcomes: Sequence[Any]) -> None:
        """Delivers the outcomes of one batch. It is called on the thread that processed the batch."""
        for future, outcome in zip(futures, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    @property
    def _is_high_load(self) -> bool:
        return self._unresolved_count >= self._queue_threshold

    def _drain_queue(self) -> None:
        """Processes batches until the queue is empty or the load no longer needs this thread."""
        while True:
            with self._lock:
                is_high_load = self._is_high_load
                if not self._queue or (self._thread_count > 1 and not is_high_load):
                    self._thread_count -= 1
                    return
            batch = []
            try:
                batch = self._pop_batch(self.get_batch_size(is_high_load))
                if not batch:
                    continue
                outcomes = self.process_batch([value for value, _ in batch], is_high_load)
            except Exception as error:  # the callers would otherwise wait forever
                batch = batch or self._pop_batch(len(self._queue))
                outcomes = [error] * len(batch)
            with self._lock:
                self._unresolved_count -= len(batch)
            self.resolve_futures([future for _, future in batch], outcomes)

    def _pop_batch(self, max_size: int) -> list[tuple[Any, ResultFuture]]:
        with self._lock:
            return [self._queue.popleft() for _ in range(min(max_size, len(self._queue)))]


class DynamicBatcher(MicroBatcher):
    """Keeps an encoder loaded and micro-batches its inputs.

    `load_encoder(False)` returns the low-latency encoder, which spreads one call over all cores.
    `load_encoder(True)` returns the high-throughput encoder, which `cores` threads call concurrently once
    `queue_threshold` inputs are unresolved.
    """

    def __init__(
        self, load_encoder: Callable[[bool], Encoder], *, cores: int, queue_threshold: float
    ) -> None:
        executor = ThreadPoolExecutor(cores, "placelens-encoder")
        super().__init__(executor, max_threads=cores, queue_threshold=queue_threshold)
        self._load_encoder = load_encoder
        self._encoders: dict[bool, Encoder] = {}
        self._loading_lock = Lock()

    def submit_inputs(self, inputs: Sequence[Any]) -> list[Future[Vector]]:
        """Queues `inputs` and returns a future for each. An unreadable input fails only its own future."""
        futures: list[Future[Vector]] = [Future() for _ in inputs]
        self.enqueue_inputs(inputs, futures)
        return futures

    def get_encoder(self, is_high_load: bool) -> Encoder:
        """Returns the encoder for this load, and loads it on first use."""
        if is_high_load not in self._encoders:
            with self._loading_lock:
                if is_high_load not in self._encoders:
                    self._encoders[is_high_load] = self._load_encoder(is_high_load)
        return self._encoders[is_high_load]

    def get_batch_size(self, is_high_load: bool) -> int:
        return self.get_encoder(is_high_load).batch_size

    def process_batch(self, inputs: list[Any], is_high_load: bool) -> list[Vector | Exception]:
        encoded = self.get_encoder(is_high_load)(inputs)
        return [
            UnreadablePhotoError(reason) if (reason := encoded.errors.get(index)) else encoded.vectors[index]
            for index in range(len(inputs))
        ]
