"""The /v1/runs routes that read a run or predict with it. A route's name is its OpenAPI operation id."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from placelens.api import browse_runs, limits, schemas
from placelens.api.routes import JsonObject, create_router
from placelens.api.schemas import Image, Name, RequestBody, ScalarValue, Text
from placelens.api.service import ServiceDependency
from placelens.operations.predict_photos import Predictions, predict_photos

ResultCount = Annotated[int, Query(ge=1, le=limits.MAX_K)]
RowOffset = Annotated[int, Query(ge=0, lt=2**31)]
router = create_router()


class PredictRequest(RequestBody):
    """Give photos, with any captions and covariates that the run takes, or the ids of stored rows."""

    photos: list[Image] = Field([], max_length=limits.MAX_INPUTS)
    captions: list[Text | None] = Field([], max_length=limits.MAX_INPUTS)
    covariates: dict[Name, ScalarValue] = Field({}, max_length=limits.MAX_K)
    ids: list[Name] = Field([], max_length=limits.MAX_LABELS)


@router.get("/runs", response_model=list[browse_runs.RunSummary], tags=["runs"])
async def list_runs(service: ServiceDependency) -> Response:
    """Lists every run with its held-out metrics."""
    return await service.run_json_operation(browse_runs.list_run_summaries)


@router.get("/runs/{run}", response_model=JsonObject, tags=["runs"])
async def get_run(run: Name, service: ServiceDependency) -> Response:
    """Returns the run's record, as `placelens train --json` printed it, and its `photo_table`."""
    return await service.run_json_operation(browse_runs.get_run_record, run)


@router.post("/runs/{run}/predict", name="predict", response_model=Predictions, tags=["runs"])
async def predict_inputs(run: Name, body: PredictRequest, service: ServiceDependency) -> Response:
    """Predicts each photo, or all of them as one bag if the run pools. Nothing is stored."""
    with service.limiters.inputs.acquire_capacity(len(body.photos) + len(body.captions)):
        return await service.run_json_operation(predict_photos, run, **dict(body))


@router.get("/runs/{run}/held-out", response_model=schemas.Rows, tags=["runs"])
async def get_held_out(
    run: Name,
    label: Name,
    prediction: Name,
    service: ServiceDependency,
    k: ResultCount = 24,
    offset: RowOffset = 0,
) -> Response:
    """Returns the rows or bags in one cell of the confusion matrix, most confident first."""
    return await service.run_json_operation(
        browse_runs.list_held_out_predictions, run, label=label, prediction=prediction, k=k, offset=offset
    )


@router.get("/runs/{run}/confusions", response_model=list[schemas.Confusion], tags=["runs"])
async def get_confusions(
    run: Name, label: Name, prediction: Name, service: ServiceDependency, k: ResultCount = 12
) -> Response:
    """Returns the closest pairs of photos between the two classes of a cell."""
    with service.limiters.scans.acquire_capacity():
        return await service.run_json_operation(
            browse_runs.find_nearest_confusions, run, label=label, prediction=prediction, k=k
        )


@router.get("/runs/{run}/map", response_model=JsonObject, tags=["runs"])
async def get_map(run: Name, service: ServiceDependency) -> Response:
    """Returns the held-out bags as GeoJSON, with their labels and predictions."""
    with service.limiters.scans.acquire_capacity():
        return await service.run_json_operation(browse_runs.build_bag_geojson, run)


@router.get("/runs/{run}/bag", response_model=schemas.Rows, tags=["runs"])
async def get_bag(
    run: Name, id: Name, service: ServiceDependency, k: ResultCount = 60, offset: RowOffset = 0
) -> Response:
    """Returns a bag's rows in descending order of attention weight."""
    return await service.run_json_operation(browse_runs.list_bag_rows, run, id, k=k, offset=offset)
