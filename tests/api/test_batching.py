"""Micro-batching of encoder inputs and of searches."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import numpy as np
import pytest

from placelens.api import search_batching
from placelens.encoders.base import EncodingResult
from placelens.encoders.decode import UnreadablePhotoError
from placelens.pipeline.batching import DynamicBatcher


class EchoEncoder:
    """An encoder that blocks until `release` is set, then returns each input as its vector."""

    def __init__(self, batch_size):
        self.batch_size = batch_size
        self.batches = []
        self.started = Semaphore(0)
        self.release = Event()

    def __call__(self, inputs):
        self.batches.append(list(inputs))
        self.started.release()
        assert self.release.wait(60)
        if 13 in inputs:
            raise MemoryError
        errors = {index: "negative" for index, value in enumerate(inputs) if value < 0}
        return EncodingResult(np.array(inputs)[:, None], errors=errors)


def test_queued_inputs_share_a_batch_and_fail_independently():
    encoder = EchoEncoder(4)
    batcher = DynamicBatcher(lambda is_high_load: encoder, cores=2, queue_threshold=np.inf)
    futures = batcher.submit_inputs([0])
    encoder.started.acquire()
    futures += [future for value in (1, -2, 3, 4, 5) for future in batcher.submit_inputs([value])]
    encoder.release.set()
    with pytest.raises(UnreadablePhotoError, match="negative"):
        futures.pop(2).result()
    assert [future.result()[0] for future in futures] == [0, 1, 3, 4, 5]
    assert encoder.batches == [[0], [1, -2, 3, 4], [5]]
    with pytest.raises(MemoryError):
        batcher.submit_inputs([13])[0].result()
    assert batcher.submit_inputs([6])[0].result()[0] == 6


def test_high_load_runs_one_batch_per_core():
    latency_encoder = EchoEncoder(1)
    throughput_encoder = EchoEncoder(3)
    batcher = DynamicBatcher(
        lambda is_high_load: throughput_encoder if is_high_load else latency_encoder,
        cores=2,
        queue_threshold=4,
    )
    futures = batcher.submit_inputs(range(8))
    assert throughput_encoder.started.acquire(timeout=60) and throughput_encoder.started.acquire(timeout=60)
    latency_encoder.release.set()
    throughput_encoder.release.set()
    assert [future.result()[0] for future in futures] == list(range(8))
    assert batcher.submit_inputs([9])[0].result()[0] == 9 and latency_encoder.batches[-1] == [9]


def test_searches_are_batched_by_options_and_survive_a_cancelled_request(monkeypatch):
    batches = []
    started = Semaphore(0)
    release = Event()

    def search_batch(store, kind, queries, k):
        batches.append((k, queries))
        started.release()
        assert release.wait(60)
        return [[{"id": query, "k": k}] for query in queries]

    async def run_searches(batcher):
        def start_search(query, k):
            return asyncio.create_task(batcher.submit_query("id", query, {"k": k}))

        first = start_search("a", 1)
        assert await asyncio.to_thread(started.acquire, timeout=60)
        cancelled, same_options, other_options = (
            start_search("b", 1),
            start_search("c", 1),
            start_search("d", 2),
        )
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        release.set()
        return await asyncio.wait_for(asyncio.gather(first, same_options, other_options), 60)

    monkeypatch.setattr(search_batching, "search_batch", search_batch)
    with ThreadPoolExecutor(2) as executor:
        batcher = search_batching.SearchBatcher(None, executor)
        results = asyncio.run(run_searches(batcher))
    assert results == [[{"id": "a", "k": 1}], [{"id": "c", "k": 1}], [{"id": "d", "k": 2}]]
    assert sorted(batches) == [(1, ["a"]), (1, ["b", "c"]), (2, ["d"])]
    assert not batcher._queues
