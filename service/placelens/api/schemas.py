"""Request bodies, and the response bodies that no operation's result type describes.

schemas/openapi.json is generated from them, so the class names are part of the published contract.
"""

from base64 import b64decode
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
)

from placelens.api import limits


def decode_base64_image(text: Any) -> bytes:
    """Decodes base64 or a data: URL. Line breaks are ignored."""
    try:
        return b64decode(text.rpartition(";base64,")[2].replace("\n", "").replace("\r", ""), validate=True)
    except (AttributeError, ValueError):
        raise ValueError(
            "expected the file's content as base64 or a data: URL. Paths and other URLs are not opened"
        ) from None


def _reject_nul_characters(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


Image = Annotated[
    bytes,
    PlainValidator(decode_base64_image),
    WithJsonSchema({"type": "string", "description": "An image file, as base64 or a data: URL."}),
]
Name = Annotated[str, Field(min_length=1, max_length=1_000), AfterValidator(_reject_nul_characters)]
Text = Annotated[str, Field(max_length=limits.MAX_TEXT_LENGTH)]
SqlFilter = Annotated[
    str,
    Field(max_length=limits.MAX_FILTER_LENGTH, description="A SQL condition on the row's columns."),
    AfterValidator(_reject_nul_characters),
]
ResultCount = Annotated[int, Field(ge=1, le=limits.MAX_K)]
BoundingBox = Annotated[
    list[FiniteFloat], Field(min_length=4, max_length=4, description="West, south, east, north.")
]
ScalarValue = Text | bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | FiniteFloat | None


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelled filter must not be ignored


def _parse_embedding_input(value: object) -> bytes | str:
    """Returns the bytes of an image given as a data: URL, or else the validated text."""
    if isinstance(value, str) and value.startswith("data:") and ";base64," in value[:220]:
        return decode_base64_image(value)
    if not isinstance(value, str):
        raise ValueError("expected a text, or an image as a data: URL. Token ids are not accepted")
    return _TEXT_ADAPTER.validate_python(value)


_TEXT_ADAPTER = TypeAdapter(Text)
EmbeddingInput = Annotated[bytes | str, PlainValidator(_parse_embedding_input, json_schema_input_type=str)]
EmbeddingInputs = Annotated[
    list[EmbeddingInput],
    Field(min_length=1, max_length=limits.MAX_INPUTS),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]


class EmbeddingsRequest(RequestBody):
    model: Name | None = Field(
        None, description="A vector set. Optional if the table has only one candidate."
    )
    input: EmbeddingInputs = Field(
        description=f"One input or up to {limits.MAX_INPUTS}: texts, and images as data: URLs."
    )
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, description="Only the vector set's own dimension is accepted.")
    user: Text | None = Field(None, description="Ignored.")
    table: Name = "photos"


class SearchRequest(RequestBody):
    """Give one of text, photo, id and vector."""

    text: Text | None = None
    photo: Image | None = None
    id: Name | None = None
    vector: list[FiniteFloat] | None = Field(None, max_length=65_536)
    k: ResultCount = 10
    encoder: Name | None = None
    table: Name = "photos"
    where: SqlFilter | None = None
    bbox: BoundingBox | None = None
    near: list[FiniteFloat] | None = Field(
        None, min_length=2, max_length=2, description="Latitude, longitude."
    )
    radius: FiniteFloat | None = Field(None, description="Metres.")
    columns: list[Name] | None = Field([], max_length=limits.MAX_K, description="Null means all.")


class BrowseRequest(RequestBody):
    table: Name = "photos"
    k: int = Field(60, ge=0, le=limits.MAX_MAP_POINTS)
    page: int = Field(0, ge=0, lt=2**31, description="Pages of the same `k` have no row in common.")
    where: SqlFilter | None = None
    bbox: BoundingBox | None = None
    columns: list[Name] = Field([], max_length=16)


class ConfusionsRequest(RequestBody):
    label: Name
    k: ResultCount = 10
    metric: Literal["l2", "cosine"] = "l2"
    encoder: Name | None = None
    table: Name = "photos"
    where: SqlFilter | None = None


class NewPhoto(RequestBody):
    image: Image
    name: Name | None = Field(None, description="The file's name, for the column `upload_name`.")
    caption: Text | None = None
    lat: float | None = Field(None, ge=-90, le=90)
    lon: float | None = Field(None, ge=-180, le=180)
    heading: float | None = Field(None, ge=0, le=360)
    taken_at: datetime | None = None


class PhotosRequest(RequestBody):
    photos: list[NewPhoto] = Field(min_length=1, max_length=limits.MAX_INPUTS)
    table: Name = "photos"


# Response bodies


class Row(BaseModel):
    """A row's `id`, followed by the requested columns."""

    model_config = ConfigDict(extra="allow")
    id: str


class Hit(Row):
    score: float


class Hits(BaseModel):
    results: list[Hit]


class Rows(BaseModel):
    total: int
    rows: list[Row]


class ValueCount(BaseModel):
    value: Any
    count: int


class Confusion(BaseModel):
    id: str
    other_id: str
    distance: float
    label: Any
    other_label: Any


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: dict[str, int] = Field(description="Tokens are not counted, so these are zero.")


class Problem(BaseModel):
    message: str
    type: str


class Error(BaseModel):
    error: Problem
