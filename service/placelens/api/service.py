"""State that the routes share, and JSON parsing and serialisation."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from joblib import cpu_count
from pydantic_core import from_json

from placelens.api.limits import ConcurrencyLimiters, RequestRejectedError
from placelens.api.metrics import Metrics
from placelens.api.search_batching import SearchBatcher
from placelens.api.settings import ServerSettings
from placelens.store import Store
from placelens.store.read_only import ReadOnlyStore
from placelens.utils.serialization import to_json

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Service:
    """The open store, the concurrency limiters and the thread pool that runs operations."""

    def __init__(self, store: Store, settings: ServerSettings) -> None:
        self.store = ReadOnlyStore(store.uri) if settings.read_only else store
        self.settings = settings
        self.limiters = ConcurrencyLimiters()
        self.metrics = Metrics(self.limiters)
        self.is_loading = True
        # A thread for each accepted request: most of them only wait for an encoder's batch.
        self._executor = ThreadPoolExecutor(self.limiters.max_concurrent_requests, "placelens-request")
        self.search_batcher = SearchBatcher(self.store, self._executor)
        self.decode_semaphore = asyncio.Semaphore(2 * cpu_count())  # each decode holds a full-size photo

    async def run_operation(
        self,
        operation: Callable[Concatenate[Store, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Calls `operation` with the store on a worker thread."""
        call = partial(operation, self.store, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._executor, call)

    async def run_json_operation(
        self,
        operation: Callable[Concatenate[Store, Parameters], Any],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Response:
        """Calls `operation` and serialises its result as JSON, both on a worker thread."""
        return await self.run_operation(lambda store: make_json_response(operation(store, *args, **kwargs)))

    def check_writable(self) -> None:
        if self.settings.read_only:
            raise RequestRejectedError(403, "The service was started with --read-only.")


def make_json_response(result: Any) -> Response:
    return Response(to_json(result), media_type="application/json")


class _FastJsonRequest(Request):
    """A request whose body is parsed by pydantic-core."""

    async def json(self) -> Any:
        try:
            return from_json(await self.body())
        except ValueError as error:
            raise HTTPException(422, f"The body is not JSON: {error}.") from error


class FastJsonRoute(APIRoute):
    """A route with a faster JSON parser.

    The standard library takes a quarter as long to parse a vector as FAISS takes to search by it.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        default_handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            return await default_handler(_FastJsonRequest(request.scope, request.receive))

        return handle_request


async def _get_service(request: Request) -> Service:
    return request.app.state.service


ServiceDependency = Annotated[Service, Depends(_get_service)]
