"""The /v1 routes. Each delegates to one operation.

A route's name, which defaults to its function's, is its OpenAPI operation id and must not change.
"""

import shlex
from base64 import b64encode
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from placelens.api import browse, limits, schemas
from placelens.api.embeddings import embed_inputs
from placelens.api.schemas import Name
from placelens.api.service import FastJsonRoute, ServiceDependency, make_json_response
from placelens.api.uploads import PhotoUpload, Uploaded, upload_photos
from placelens.operations.confusions import confusions
from placelens.operations.search import search
from placelens.query.filter_validation import validate_untrusted_filter
from placelens.utils.errors import PlacelensError

JsonObject = dict[str, Any]


def create_router() -> APIRouter:
    """Returns an empty /v1 router whose operation ids are its routes' names."""
    return APIRouter(
        prefix="/v1", route_class=FastJsonRoute, generate_unique_id_function=lambda route: route.name
    )


router = create_router()


def validate_options(body: schemas.RequestBody) -> dict[str, Any]:
    """Returns the fields of `body` as keyword arguments, after validating its `where` filter."""
    options = dict(body)
    if where := options.get("where"):
        validate_untrusted_filter(where)
    return options


@router.post("/search", response_model=schemas.Hits, tags=["search"])
async def search_rows(body: schemas.SearchRequest, service: ServiceDependency) -> Response:
    """Returns the `k` rows nearest to a text, a photo, a stored row or a vector, by cosine similarity."""
    options = validate_options(body)
    query_fields = {kind: options.pop(kind) for kind in ("text", "photo", "id", "vector")}
    queries = {kind: query for kind, query in query_fields.items() if query is not None}
    if len(queries) != 1:
        raise PlacelensError("Give exactly one of text, photo, id and vector.")
    if "id" in queries or "vector" in queries:
        kind, query = queries.popitem()
        rows = await service.search_batcher.submit_query(kind, query, options)
        return make_json_response({"results": rows})
    with service.limiters.inputs.acquire_capacity():
        return make_json_response({"results": await service.run_operation(search, **queries, **options)})


@router.post("/embeddings", response_model=schemas.Embeddings, tags=["embed"])
async def create_embeddings(body: schemas.EmbeddingsRequest, service: ServiceDependency) -> Response:
    """Returns unit vectors in the space of the vector set `model`. Compatible with OpenAI's API."""
    with service.limiters.inputs.acquire_capacity(len(body.input)):
        model, vectors = await service.run_operation(
            embed_inputs, body.input, encoder=body.model, table=body.table
        )
    if body.dimensions not in (None, vectors.shape[1]):
        raise PlacelensError(
            f"Vectors of {model!r} have {vectors.shape[1]} dimensions, and cannot be shortened."
        )
    for value in body.input:
        service.metrics.embedding_counter.labels("text" if isinstance(value, str) else "photo").inc()
    use_base64 = body.encoding_format == "base64"
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": b64encode(vector.data).decode() if use_base64 else vector,
        }
        for index, vector in enumerate(vectors.astype("<f4"))
    ]
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    return make_json_response({"object": "list", "model": model, "data": data, "usage": usage})


@router.get(
    "/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}}, tags=["rows"]
)
async def get_thumbnail(
    service: ServiceDependency,
    id: Name,
    table: Name = "photos",
    side: Annotated[int, Query(ge=16, le=1600)] = 320,
) -> Response:
    """Returns a row's photo as a JPEG of at most `side` by `side` pixels."""
    async with service.decode_semaphore:
        return Response(
            await service.run_operation(browse.render_thumbnail_jpeg, id, table=table, max_size=side),
            media_type="image/jpeg",
        )


@router.get("/models", response_model=JsonObject, tags=["embed"])
async def list_models(service: ServiceDependency) -> Response:
    """Lists the vector sets of `photos` that have an encoder. Compatible with OpenAI's API."""
    tables = (await service.run_operation(browse.get_store_overview)).tables
    overviews = [overview for table in tables if table.name == "photos" for overview in table.vector_sets]
    constant_fields = {"object": "model", "created": 0, "owned_by": "placelens"}
    data = [
        {"id": overview.name, **constant_fields}
        for overview in overviews
        if overview.takes_photos or overview.takes_text
    ]
    return make_json_response({"object": "list", "data": data})


@router.get("/store", response_model=browse.Overview, tags=["rows"])
async def get_store(service: ServiceDependency) -> Response:
    """Lists the tables with their columns and vector sets, and the names of the runs."""
    return await service.run_json_operation(browse.get_store_overview)


@router.get("/settings", tags=["service"])
async def get_settings(service: ServiceDependency) -> JsonObject:
    """Returns the server settings that the web page uses."""
    settings = {
        name: getattr(service.settings, name) for name in ("read_only", "base_map", "base_map_credit")
    }
    return settings | {"store_argument": shlex.quote(service.store.uri)}


@router.post("/rows", name="browse_rows", response_model=schemas.Rows, tags=["rows"])
async def sample_rows(body: schemas.BrowseRequest, service: ServiceDependency) -> Response:
    """Counts the rows that match the filters, and returns up to `k` of them, evenly spaced."""
    return await service.run_json_operation(browse.sample_rows, **validate_options(body))


@router.get("/row", response_model=schemas.Row, tags=["rows"])
async def get_row(
    service: ServiceDependency,
    id: Name,
    table: Name = "photos",
    columns: Annotated[list[Name] | None, Query(max_length=limits.MAX_K)] = None,
) -> Response:
    """Returns one row, with every column unless `columns` is given."""
    return await service.run_json_operation(browse.get_row, id, table=table, names=columns)


@router.get("/values", response_model=list[schemas.ValueCount], tags=["rows"])
async def list_values(
    service: ServiceDependency,
    column: Name,
    table: Name = "photos",
    contains: schemas.Text = "",
    k: Annotated[int, Query(ge=1, le=limits.MAX_K)] = 20,
) -> Response:
    """Returns a column's most frequent values, among those that contain a text in any letter case."""
    with service.limiters.scans.acquire_capacity():
        return await service.run_json_operation(
            browse.count_values, column, table=table, contains=contains, k=k
        )


@router.post("/photos", response_model=Uploaded, tags=["rows"])
async def add_photos(body: schemas.PhotosRequest, service: ServiceDependency) -> Response:
    """Stores and embeds photos. They are searchable when the response arrives."""
    service.check_writable()
    return await service.run_json_operation(
        upload_photos,
        [PhotoUpload(**dict(photo)) for photo in body.photos],
        table=body.table,
        device=service.settings.device,
    )


@router.post("/confusions", response_model=list[schemas.Confusion], tags=["search"])
async def find_confusions(body: schemas.ConfusionsRequest, service: ServiceDependency) -> Response:
    """Returns the closest pairs of rows with different labels."""
    with service.limiters.scans.acquire_capacity():
        return await service.run_json_operation(confusions, **validate_options(body))
