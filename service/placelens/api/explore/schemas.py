"""The request and response bodies of /v1/explore. The class names are part of schemas/openapi.json."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat

from placelens.api import limits
from placelens.api.schemas import BoundingBox, Name, RequestBody, ResultCount, Text

MAX_AREAS = 3_000
MAX_FILTERS = 8
MAX_LASSO_POINTS = 100

Measure = Literal["count", "mean", "mode", "share"]
ClassList = Annotated[
    list[Text | None],
    Field(min_length=1, max_length=limits.MAX_INPUTS, description="Values as text. Null is a missing value."),
]
HexagonList = Annotated[list[Name], Field(max_length=limits.MAX_INPUTS, description="H3 cell ids.")]
Projection = Annotated[
    Name, Field(description="The columns of the projection, without their suffixes `_x` and `_y`.")
]


class ClassFilter(RequestBody):
    column: Name
    classes: ClassList


class RangeFilter(RequestBody):
    column: Name
    low: FiniteFloat | None = Field(description="Inclusive. Null for no limit.")
    high: FiniteFloat | None = Field(description="Exclusive. Null for no limit.")


class Lasso(RequestBody):
    projection: Projection = "projection"
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=3, max_length=MAX_LASSO_POINTS)


class Selection(RequestBody):
    """The rows that satisfy every part that is given."""

    filters: list[ClassFilter | RangeFilter] = Field(default=[], max_length=MAX_FILTERS + 1)
    hexagons: HexagonList = Field(default=[])
    lasso: Lasso | None = None
    ids: list[Name] = Field(default=[], max_length=limits.MAX_INPUTS)


class SelectionRequest(RequestBody):
    table: Name = "photos"
    selection: Selection = Selection()


class ColumnRequest(SelectionRequest):
    column: Name | None = Field(None, description="Without it, rows are only counted.")
    kind: Literal["numbers", "classes"] = Field("numbers", description="How to treat `column`.")


class AreasRequest(ColumnRequest):
    bbox: BoundingBox
    regions: Name | None = Field(None, description="A column of region keys. Without it, areas are hexagons.")
    max_areas: int = Field(MAX_AREAS, ge=1, le=MAX_AREAS, description="Hexagons that `bbox` may hold.")
    share_of: ClassList | None = None
    outlined_hexagons: HexagonList = Field(default=[])
    known_layout: Name | None = Field(
        None, description="If it is the response's `layout`, outlines are omitted."
    )


class ProjectionRequest(ColumnRequest):
    projection: Projection = "projection"


class SelectedRowsRequest(SelectionRequest):
    offset: int = Field(0, ge=0, lt=2**40)
    k: ResultCount = 24
    columns: list[Name] = Field(default=[], max_length=MAX_FILTERS)


class SaveSelectionRequest(SelectionRequest):
    name: Name


class ExploreColumn(BaseModel):
    name: str
    kinds: list[Literal["numbers", "classes"]] = Field(description="The default comes first.")


class ExploreOptions(BaseModel):
    columns: list[ExploreColumn]
    regions: list[str] = Field(description="The columns whose values have polygons.")
    projections: list[str]
    has_positions: bool
    extent: BoundingBox | None


class GroupValues(BaseModel):
    """An aggregate of the selected rows of each area or bin."""

    measure: Measure
    counts: list[int]
    values: list[float | None] = Field(description="For `mode`, an index into `classes`.")
    classes: list[str] = Field(description="The index after the last stands for all other classes.")


class Outlines(BaseModel):
    """Each area's rings. A ring alternates longitude and latitude, each as a difference from the last."""

    step: float = Field(description="The unit, in degrees.")
    rings: list[list[list[int]]]


class Areas(GroupValues):
    layout: str = Field(description="A hash of `ids` and `outlines`.")
    ids: list[str] | None
    outlines: Outlines | None
    resolution: int | None = Field(description="Null for regions.")
    omitted_region_count: int = Field(description="The regions in view, if there are too many to draw.")
    outlined_hexagons: Outlines


class ProjectionBins(GroupValues):
    extent: list[float] = Field(description="The least x and y, then the greatest.")
    bins_per_axis: int
    bins: list[int] = Field(description="y * bins_per_axis + x of each bin that has a row, selected or not.")


class Distribution(BaseModel):
    """The rows in each class or range. The last two entries are other classes and missing values."""

    classes: list[str]
    edges: list[float] = Field(description="The limits between the ranges.")
    totals: list[int]
    counts: list[int] = Field(description="Of the selected rows.")


class SavedSelection(BaseModel):
    column: str
    selected: int
