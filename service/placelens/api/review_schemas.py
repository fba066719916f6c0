"""Request and response bodies of the review routes. The class names are part of the published contract."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from placelens.analysis.audit import Audit
from placelens.api import limits
from placelens.api.schemas import Name, RequestBody, Row, ScalarValue, SqlFilter
from placelens.operations.review import DEFAULT_POOL_SIZE, DEFAULT_RESERVE_MINUTES, MAX_RESERVE_MINUTES

ReserveMinutes = Annotated[float, Field(ge=0, le=MAX_RESERVE_MINUTES, description="0 releases the rows.")]


class ReviewRequest(RequestBody):
    queue: Literal["uncertain", "errors", "random", "reviewed", "audited"] = "uncertain"
    k: int = Field(24, ge=0, le=limits.MAX_K)
    table: Name | None = Field(None, description="For the random queue, another table than the run's.")
    where: SqlFilter | None = None
    pool: int = Field(DEFAULT_POOL_SIZE, ge=1, le=10 * DEFAULT_POOL_SIZE)
    by: Name | None = Field(None, description="Reserves the rows under this name.")
    reserve_minutes: ReserveMinutes = DEFAULT_RESERVE_MINUTES
    offset: int = Field(0, ge=0, lt=2**31, description="For the reviewed and audited queues.")
    label: Name | None = Field(None, description="Restricts the reviewed or audited queue to one class.")


class ReservationsRequest(RequestBody):
    column: Name
    ids: list[Name] = Field(max_length=limits.MAX_K)
    by: Name
    minutes: ReserveMinutes
    table: Name = "photos"


class LabelsRequest(RequestBody):
    column: Name
    labels: dict[Name, ScalarValue] = Field(
        max_length=limits.MAX_LABELS, description="Labels by row id. Null means undecidable."
    )
    table: Name = "photos"
    queue: Literal["manual", "uncertain", "errors", "random", "correction"] = "manual"
    run: Name | None = None
    by: Name | None = None
    expected: dict[Name, ScalarValue] | None = Field(
        None,
        max_length=limits.MAX_LABELS,
        description="The reviewed labels to replace. A label that contradicts another is not saved.",
    )


class ReviewQueue(BaseModel):
    run: str
    table: str
    column: str
    queue: str
    classes: list[Any]
    rows: list[Row]
    reviewed: int
    audit: Audit
    notes: list[str]
    total: int | None
    photo_table: str = Field(description="The table that has the photos. It differs for pairs.")
    class_keys: dict[str, str] = Field(description="Each class's keyboard key. Empty without `by`.")


class ReservationsResult(BaseModel):
    unavailable: list[str] = Field(description="The requested ids that another reviewer holds.")
