"""Micro-batching of concurrent searches by vector or id that differ only in their query.

A search is many short NumPy calls. With a thread each, searches would mostly wait for the GIL.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

from placelens.operations.search import search_batch
from placelens.pipeline.batching import MicroBatcher, ResultFuture
from placelens.store import Store

_BATCH_SIZE = 6  # small enough that one batch's responses are sent while FAISS scans for the next

SearchRows = list[dict[str, Any]]


class _SearchQueue(MicroBatcher):
    """The queries that share one `kind` and one set of `options`."""

    def __init__(self, store: Store, executor: Executor, kind: str, options: dict[str, Any]) -> None:
        super().__init__(executor)
        self._store = store
        self._kind = kind
        self._options = options
        self._loop = asyncio.get_running_loop()
        self.request_count = 0

    def get_batch_size(self, is_high_load: bool) -> int:
        return _BATCH_SIZE

    def process_batch(self, inputs: list[Any], is_high_load: bool) -> Sequence[SearchRows | Exception]:
        return search_batch(self._store, self._kind, inputs, **self._options)

    def resolve_futures(self, futures: Sequence[ResultFuture], outcomes: Sequence[Any]) -> None:
        # Asyncio's futures are not thread-safe. This wakes the event loop once per batch, not per query.
        self._loop.call_soon_threadsafe(super().resolve_futures, futures, outcomes)


class SearchBatcher:
    """Routes each search to the queue for its options. Only the event loop may call it."""

    def __init__(self, store: Store, executor: Executor) -> None:
        self._store = store
        self._executor = executor
        self._queues: dict[str, _SearchQueue] = {}

    async def submit_query(self, kind: str, query: Any, options: dict[str, Any]) -> SearchRows:
        """Returns the result rows for `query`, where `kind` is "id" or "vector"."""
        key = repr((kind, options))
        if key not in self._queues:
            self._queues[key] = _SearchQueue(self._store, self._executor, kind, options)
        queue = self._queues[key]
        queue.request_count += 1
        try:
            future: asyncio.Future[SearchRows] = asyncio.get_running_loop().create_future()
            queue.enqueue_inputs([query], [future])
            return await future
        finally:
            queue.request_count -= 1
            if not queue.request_count:  # clients choose the options, so idle queues must not accumulate
                del self._queues[key]
