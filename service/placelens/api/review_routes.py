"""The /v1 routes for review queues, labels and retraining. A route's name is its OpenAPI operation id."""

from typing import Annotated

import pyarrow as pa
from fastapi import Query, Response

from placelens.api import limits, schemas
from placelens.api.browse_runs import get_photo_table
from placelens.api.class_keys import assign_class_keys
from placelens.api.review_schemas import (
    LabelsRequest,
    ReservationsRequest,
    ReservationsResult,
    ReviewQueue,
    ReviewRequest,
)
from placelens.api.routes import JsonObject, create_router, validate_options
from placelens.api.schemas import Name
from placelens.api.service import ServiceDependency
from placelens.formats.text_columns import as_text
from placelens.operations.label import Labelled, label, list_label_events
from placelens.operations.review import renew_reservations, review
from placelens.store import Store
from placelens.training.run_cache import get_cached_run

router = create_router()


@router.post("/runs/{run}/review", name="next_to_review", response_model=ReviewQueue, tags=["review"])
async def get_review_queue(run: Name, body: ReviewRequest, service: ServiceDependency) -> Response:
    """Returns the next rows to label and the current audit. The random queue records its sample."""
    options = validate_options(body)

    def run_review(store: Store) -> JsonObject:
        result = review(store, run, **options)
        class_keys = {}
        if body.by:
            cached_run = get_cached_run(store, run)
            new_classes = result.classes[len(cached_run.classes) :]
            class_names = as_text(pa.array(cached_run.classes)).to_pylist() + new_classes
            class_keys = assign_class_keys(store, cached_run.table, result.column, class_names)
        return vars(result) | {"class_keys": class_keys, "photo_table": get_photo_table(store, result.table)}

    if body.by or (body.queue == "random" and body.k):
        service.check_writable()
    with service.limiters.scans.acquire_capacity():
        return await service.run_json_operation(run_review)


@router.post("/reservations", response_model=ReservationsResult, tags=["review"])
async def reserve_rows(body: ReservationsRequest, service: ServiceDependency) -> JsonObject:
    """Renews or releases a reviewer's reservations of rows."""
    service.check_writable()
    return {"unavailable": await service.run_operation(renew_reservations, **dict(body))}


@router.post("/runs/{run}/retrain", response_model=JsonObject, tags=["review"])
async def retrain_run(run: Name, service: ServiceDependency) -> Response:
    """Trains RUN-r2 on the reviewed labels, and returns its record when training ends."""

    def run_retraining(store: Store) -> object:
        from placelens.operations.retrain import retrain  # lazy, because it imports torch

        return retrain(store, run)

    service.check_writable()
    with service.limiters.training.acquire_capacity():
        return await service.run_json_operation(run_retraining)


@router.post("/labels", response_model=Labelled, tags=["review"])
async def add_labels(body: LabelsRequest, service: ServiceDependency) -> Response:
    """Records labels. Those of rows in the random sample are used for auditing, never for training."""
    service.check_writable()
    return await service.run_json_operation(label, **dict(body))


@router.get("/labels", response_model=list[schemas.Row], tags=["review"])
async def get_label_history(
    service: ServiceDependency,
    column: Name,
    table: Name = "photos",
    id: Name | None = None,
    k: Annotated[int, Query(ge=1, le=limits.MAX_LABELS)] = limits.MAX_K,
) -> Response:
    """Returns the latest `k` sampling and labelling events of a column or of one row, oldest first."""
    return await service.run_json_operation(list_label_events, column, table=table, id=id, latest=k)
