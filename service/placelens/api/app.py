"""Builds the ASGI app that both uvicorn and Ray Serve run."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from threadpoolctl import threadpool_limits

from placelens.api import review_routes, routes, run_routes, schemas
from placelens.api.embeddings import warm_search_cache
from placelens.api.explore import routes as explore_routes
from placelens.api.limits import RequestRejectedError
from placelens.api.metrics import MetricsMiddleware
from placelens.api.security import SecurityMiddleware, make_error_response
from placelens.api.service import Service, ServiceDependency
from placelens.api.settings import ServerSettings
from placelens.pipeline.query_embedding import set_query_device
from placelens.retrieval.read_cache import NotFoundError
from placelens.store import Store
from placelens.store.table import VersionNotFoundError
from placelens.utils.errors import PlacelensError

_WEB_DIRECTORY = Path(__file__).with_name("web")
_ROUTERS = (
    routes.router,
    run_routes.router,
    review_routes.router,
    explore_routes.router,
)
_ERROR_DESCRIPTIONS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "The Host or Origin is not allowed, or the service is read-only.",
    404: "There is no such run, row or bag.",
    413: "The body is too large.",
    422: "The request is invalid or exceeds a limit. The message gives the cause.",
    429: "A queue is full. Try again after Retry-After seconds.",
    503: "The store is temporarily unavailable.",
}
_logger = logging.getLogger("placelens")
# A route's name is its OpenAPI operation id, so it must not change.
service_router = APIRouter(tags=["service"], generate_unique_id_function=lambda route: route.name)


@service_router.get("/healthz", name="health", response_class=PlainTextResponse)
async def check_liveness() -> str:
    """Liveness probe: returns 200 while the process is responsive. It needs no token."""
    return "ok"


@service_router.get(
    "/readyz",
    name="readiness",
    response_class=PlainTextResponse,
    responses={503: {"description": "Loading."}},
)
async def check_readiness(service: ServiceDependency) -> Response:
    """Readiness probe: returns 200 once the index and the encoder are loaded. It needs no token."""
    return PlainTextResponse("loading", 503) if service.is_loading else PlainTextResponse("ready")


@service_router.get("/metrics", name="metrics", response_class=PlainTextResponse)
async def get_metrics(service: ServiceDependency) -> Response:
    """Returns the Prometheus metrics of this process."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@service_router.get("/", include_in_schema=False)
async def get_page() -> Response:
    return FileResponse(_WEB_DIRECTORY / "index.html")


def create_app(store: Store, settings: ServerSettings, *, preload: bool = False) -> FastAPI:
    """Creates the app for `store`.

    With `preload`, startup blocks until the index and the encoder are loaded. Otherwise they load in the
    background, and /readyz returns 503 meanwhile.
    """
    set_query_device(settings.device)
    service = Service(store, settings)
    explorer = explore_routes.Explorer(service)

    @asynccontextmanager
    async def run_lifespan(app: FastAPI) -> AsyncIterator[None]:
        loading_task = asyncio.create_task(_warm_service(service))
        loading_task.add_done_callback(lambda _: explorer.warmer.schedule_table("photos"))
        if preload:
            await loading_task
        # A search's matrix products are small, and idle BLAS threads would spin on the requests' cores.
        with threadpool_limits(1, "blas"):
            yield
        await asyncio.to_thread(explorer.warmer.stop_warming)

    app = FastAPI(
        title="placelens",
        version=version("placelens"),
        summary="Embeddings, search, predictions and review labels over one store.",
        lifespan=run_lifespan,
        docs_url=None,  # those pages load scripts from another host
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    app.state.explorer = explorer
    error_responses: dict[int | str, Any] = {
        code: {"model": schemas.Error, "description": text} for code, text in _ERROR_DESCRIPTIONS.items()
    }
    for router in _ROUTERS:
        app.include_router(router, responses=error_responses)
    app.include_router(service_router)
    app.mount("/web", StaticFiles(directory=_WEB_DIRECTORY))
    for error_type in (
        PlacelensError,
        RequestRejectedError,
        RequestValidationError,
        HTTPException,
        Exception,
    ):
        app.add_exception_handler(error_type, _handle_error)
    app.add_middleware(SecurityMiddleware, settings=settings, limiters=service.limiters)
    paths = {getattr(route, "path", "") for router in _ROUTERS for route in router.routes}
    app.add_middleware(MetricsMiddleware, metrics=service.metrics, paths=paths)

    generate_schema = app.openapi
    app.openapi = lambda: _add_token_scheme(generate_schema())  # type: ignore[method-assign]
    return app


def _add_token_scheme(schema: dict[str, Any]) -> dict[str, Any]:
    """Declares the bearer token, which `SecurityMiddleware` checks and no route does."""
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return schema | {"security": [{"token": []}]}


async def _warm_service(service: Service) -> None:
    """Loads the index and the encoder, then marks the service as ready."""
    try:
        await service.run_operation(warm_search_cache)
    except PlacelensError as error:  # other routes still work, and a search will report the same error
        _logger.warning("Cannot preload the index and the encoder: %s", error)
    except Exception:
        _logger.exception("The service cannot become ready.")
        raise
    service.is_loading = False


async def _handle_error(request: Request, error: Exception) -> Response:
    """Maps an exception to an HTTP status and a message."""
    if isinstance(error, RequestValidationError):
        messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:3])
        return make_error_response(422, "; ".join(messages).replace("Value error, ", "") + ".")
    if isinstance(error, HTTPException):
        response = make_error_response(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestRejectedError):
        return make_error_response(error.status, str(error))
    is_io_error = isinstance(error, PlacelensError) and isinstance(error.__cause__, OSError)
    if is_io_error or isinstance(error, VersionNotFoundError):
        return make_error_response(503, str(error))  # a disk or bucket failure, which a retry may resolve
    if isinstance(error, PlacelensError):
        return make_error_response(404 if isinstance(error, NotFoundError) else 422, str(error))
    return make_error_response(500, "Internal server error. The server log has the cause.")
