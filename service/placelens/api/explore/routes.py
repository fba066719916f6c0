"""The /v1/explore routes."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from joblib import cpu_count

from placelens.api.explore import schemas, views
from placelens.api.explore.cache import ExploreCache
from placelens.api.explore.options import get_explore_options
from placelens.api.explore.selection import save_selection
from placelens.api.explore.warming import CacheWarmer
from placelens.api.routes import create_router
from placelens.api.schemas import Name, Rows
from placelens.api.service import Service
from placelens.store.table import retry_on_missing_version

Argument = TypeVar("Argument")
router = create_router()


class Explorer:
    """The state that Explore's routes share."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.cache = ExploreCache(service.store)
        self.warmer = CacheWarmer(self.cache)
        self._semaphore = asyncio.Semaphore(2 * cpu_count())  # each query holds arrays of the table's length

    async def run_query(self, query: Callable[[ExploreCache, Argument], Any], argument: Argument) -> Response:
        call_query = retry_on_missing_version(query)
        async with self._semaphore:
            return await self.service.run_json_operation(lambda _: call_query(self.cache, argument))


async def _get_explorer(request: Request) -> Explorer:
    return request.app.state.explorer


ExplorerDependency = Annotated[Explorer, Depends(_get_explorer)]


@router.get("/explore", response_model=schemas.ExploreOptions, tags=["explore"])
async def list_explore_options(explorer: ExplorerDependency, table: Name = "photos") -> Response:
    """Lists the columns, regions and projections of a table, and starts to load them in the background."""
    response = await explorer.run_query(get_explore_options, table)
    explorer.warmer.schedule_table(table)
    return response


@router.post("/explore/areas", response_model=schemas.Areas, tags=["explore"])
async def aggregate_areas(body: schemas.AreasRequest, explorer: ExplorerDependency) -> Response:
    """Aggregates the selected rows by region or hexagon, for the areas in `bbox` that have a row."""
    return await explorer.run_query(views.aggregate_areas, body)


@router.post("/explore/projection", response_model=schemas.ProjectionBins, tags=["explore"])
async def aggregate_projection(body: schemas.ProjectionRequest, explorer: ExplorerDependency) -> Response:
    """Aggregates the selected rows in square bins of the 2-D projection."""
    return await explorer.run_query(views.aggregate_projection, body)


@router.post("/explore/distribution", response_model=schemas.Distribution, tags=["explore"])
async def count_distribution(body: schemas.ColumnRequest, explorer: ExplorerDependency) -> Response:
    """Counts all rows, and the selected ones, in each class or range of a column."""
    return await explorer.run_query(views.count_distribution, body)


@router.post("/explore/rows", response_model=Rows, tags=["explore"])
async def list_selected_rows(body: schemas.SelectedRowsRequest, explorer: ExplorerDependency) -> Response:
    """Counts the selected rows, and returns a page of them."""
    return await explorer.run_query(views.list_selected_rows, body)


@router.post("/explore/columns", response_model=schemas.SavedSelection, tags=["explore"])
async def save_selection_column(body: schemas.SaveSelectionRequest, explorer: ExplorerDependency) -> Response:
    """Saves the selection as a new boolean column. An existing column is never replaced."""
    explorer.service.check_writable()
    return await explorer.run_query(lambda cache, request: save_selection(cache.store, cache, request), body)
