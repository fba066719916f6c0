"""The interface between a download job and a photo service: searches, their results and downloads."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from placelens.encoders.decode import UnreadablePhotoError, decode_upright
from placelens.providers.http_client import (
    HttpClient,
    HttpResponse,
    Model,
    PhotoUnavailableError,
    RateLimit,
    RetryPolicy,
    TransientError,
)
from placelens.providers.search_points import QueryPoints

_JPEG_START_OF_IMAGE = b"\xff\xd8\xff"
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"


@dataclass(frozen=True)
class PhotoCriteria:
    """The options of `collect` that determine which photos a search returns.

    Field names and their order are hashed into stored search keys. Changing them repeats every search.
    """

    radius: float
    headings: tuple[float, ...] = ()
    fov: int = 90
    size: int = 1024
    since: datetime | None = None
    until: datetime | None = None
    before: datetime | None = None  # with `after`, the dates of a pair
    after: datetime | None = None
    limit: int | None = None
    licences: tuple[str, ...] = ()

    def is_in_date_range(self, taken_at: datetime | None) -> bool:
        """Returns whether `taken_at` is within `since` and `until`. None passes only if both are unset."""
        if taken_at is None:
            return not (self.since or self.until)
        return (self.since or taken_at) <= taken_at <= (self.until or taken_at)


@dataclass(frozen=True, slots=True)
class SearchQuery:
    """One resumable unit of work: a keyword, some query points, or both."""

    rows: Sequence[int] = ()  # row indices into `QueryPoints`
    keyword: str | None = None


@dataclass(slots=True)
class RemotePhoto:
    """A search result: the photo's URL and the column values of its row."""

    id: str  # the id that the service assigned
    url: str
    columns: dict[str, Any]
    views: Sequence[int] = ()  # compass headings of the views to render from a panorama
    has_failed_before: bool = False  # whether an earlier job failed to download it


class ResponseModel(BaseModel):
    """Base class of parsed responses. Accepts ids as numbers or strings, since services send both."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class PhotoProvider(ABC):
    """A photo service. Subclasses implement authentication and search."""

    name: ClassVar[str]
    title: ClassVar[str]
    options: ClassVar[tuple[str, ...]]  # the options of `collect` that the service accepts
    radius: ClassVar[float] = 25  # default search radius in metres
    requests_per_second: ClassVar[float]  # default rate limit of API requests
    price_per_photo: ClassVar[float] = 0  # US dollars
    # Whether later jobs may skip a finished search. If not, they begin with the least often started ones.
    caches_searches: ClassVar[bool] = True

    def __init__(
        self,
        criteria: PhotoCriteria,
        points: QueryPoints | None,
        keywords: Sequence[str],
        requests_per_second: float | None,
    ) -> None:
        self.criteria = criteria
        self._points = points
        self.keywords = keywords
        self.http_client = HttpClient(self.title)
        self.api_rate_limit = RateLimit(requests_per_second or self.requests_per_second)
        self.photo_rate_limit = RateLimit()
        self.skip_counts = Counter[str]()  # number of skipped results for each reason
        self.notes: list[str] = []
        self.billed_count = 0  # number of photos billed
        self.load_credentials()

    @property
    def points(self) -> QueryPoints:
        """The query points. Must not be read in a keyword-only job."""
        assert self._points is not None
        return self._points

    @abstractmethod
    def load_credentials(self) -> None:
        """Reads the credentials and the endpoint from the environment."""

    @abstractmethod
    def find_photos(self, search: SearchQuery) -> AsyncGenerator[RemotePhoto, None]:
        """Yields the photos that match `search` and `criteria`."""

    def iter_searches(self) -> Iterator[SearchQuery]:
        """Yields the job's searches: by default, one for each valid query point."""
        return (SearchQuery((row,)) for row in self.points.valid_rows)

    def get_search_concurrency(self, connections: int) -> int:
        """Returns the number of concurrent searches, given `connections` concurrent downloads."""
        return connections

    async def download_photo(self, photo: RemotePhoto) -> list[bytes]:
        """Returns the encoded photo, or one encoded image for each of `photo.views`."""
        policy = RetryPolicy(is_hosted_photo=True, has_failed_before=photo.has_failed_before)
        return [
            await self.http_client.fetch_url(
                photo.url, read_hosted_photo, self.photo_rate_limit, policy=policy
            )
        ]

    def compute_search_key(self, search: SearchQuery) -> str:
        """Returns a stable hash of the search's parameters, by which later jobs recognise it as finished."""
        point_parameters = [self.points.get_search_parameters(row) for row in search.rows]
        parameters = [self._serialized_options, search.keyword, *point_parameters]
        return hashlib.sha256(repr(parameters).encode()).hexdigest()[:32]

    def compute_job_key(self) -> str:
        """Returns a stable hash of the service, criteria and keywords."""
        return hashlib.sha256(repr([self._serialized_options, self.keywords]).encode()).hexdigest()[:16]

    def describe_search(self, search: SearchQuery) -> str:
        """Returns the label that identifies `search` in the `failures` table."""
        point_label = f"point {self.points.ids[search.rows[0]]}" if search.rows else None
        return " at ".join(filter(None, [search.keyword, point_label]))

    def iter_valid_items(self, model: type[Model], items: Iterable[Any]) -> Iterator[Model]:
        """Yields `items` parsed as `model`. Malformed items are counted and skipped."""
        for item in items:
            try:
                yield model.model_validate(item)
            except ValidationError:
                self.skip_counts["are malformed"] += 1

    @cached_property
    def _serialized_options(self) -> str:
        return json.dumps([self.name, asdict(self.criteria)], default=str)


def read_hosted_photo(response: HttpResponse) -> bytes:
    """Validates and returns a photo from an unauthenticated host, such as a CDN.

    No key is sent, so HTTP 403 affects only this photo. A redirect points to a removal notice.
    """
    if response.status in (301, 302, 403, 404, 410):
        raise PhotoUnavailableError(f"the photo is gone, or its address has expired (HTTP {response.status})")
    data = response.get_checked_body()
    # A JPEG with an end marker after its last scan is complete. Decoding would cost more than the download.
    is_jpeg = data.startswith(_JPEG_START_OF_IMAGE)
    if not (is_jpeg and data.rfind(_JPEG_END_OF_IMAGE) > data.rfind(_JPEG_START_OF_SCAN) > 0):
        try:
            decode_upright(data, min_side=16)
        except UnreadablePhotoError as error:
            raise TransientError(f"a reply that is no photo ({error})") from None
    return data
