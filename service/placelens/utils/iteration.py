"""List coercion, and concurrent iteration in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def as_list(value: Any) -> list[Any]:
    """Convert a single value or an iterable to a list. None and "" give an empty list."""
    if isinstance(value, str | dict | os.PathLike) or not isinstance(value, Iterable):
        return [] if value is None or value == "" else [value]
    return list(value)


def map_in_order(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], max_in_flight: int
) -> Iterator[Result]:
    """Like `pool.map`, but only `max_in_flight` items are in flight, so memory does not grow with the job."""
    futures: deque[Future[Result]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) >= max_in_flight:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()


def prefetch_items(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Compute each item on another thread while the caller processes the previous one. No item is None."""
    try:
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(next, items, None)
            while (item := future.result()) is not None:
                future = pool.submit(next, items, None)
                yield item
    finally:
        items.close()
