"""Flickr's REST API."""

import html
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field

from placelens.providers.base import PhotoProvider, RemotePhoto, ResponseModel, SearchQuery
from placelens.providers.http_client import (
    FatalProviderError,
    HttpResponse,
    Model,
    RequestFailedError,
    TransientError,
    build_url,
    get_endpoint,
)
from placelens.providers.search_points import format_bounding_box
from placelens.utils.errors import PlacelensError, format_list

_MAX_RESULTS_PER_QUERY = 4000  # across all pages
_BLOCK_DEGREES = 0.5
# length of the longer side
_PIXELS_BY_URL_FIELD = {"url_s": 240, "url_m": 500, "url_z": 640, "url_c": 800, "url_l": 1024}
_PIXELS_BY_URL_FIELD |= {"url_h": 1600, "url_k": 2048, "url_o": 10**6}
_EXTRAS = ",".join(["description,license,date_upload,date_taken,owner_name,geo,tags", *_PIXELS_BY_URL_FIELD])
# A bounding-box search with no other constraint covers only the last 12 hours. This timestamp is in 2001,
# before Flickr launched.
_MIN_UPLOAD_TIMESTAMP = 10**9
_ALL_RIGHTS_RESERVED = "0"
# The zoom level of the map on which the owner placed the photo: 1 is the world, 11 a city and 16 a street.
_MIN_EXACT_ACCURACY = 14
_MONTH_GRANULARITY = 4  # 0 is a second, 6 a year and 8 an approximate year
_ERROR_TYPES_BY_CODE = {10: TransientError, 105: TransientError, 100: FatalProviderError}


class _Status(ResponseModel):
    stat: str
    code: int = 0
    message: str = ""


class _Description(ResponseModel):
    text: str = Field(default="", alias="_content")


class _Photo(ResponseModel):
    model_config = ConfigDict(extra="allow")  # one URL field for each available size

    id: Annotated[str, Field(pattern=r"^\d+$")]
    owner: str
    license: str
    dateupload: int
    ownername: str | None = None
    title: str = ""
    description: _Description = _Description()
    tags: str = ""
    datetaken: str = ""
    datetakenunknown: bool = False
    datetakengranularity: int = 0
    latitude: Annotated[float, Field(ge=-90, le=90)] = 0
    longitude: Annotated[float, Field(ge=-180, le=180)] = 0
    accuracy: int | None = None

    @property
    def has_approximate_position(self) -> bool:
        return self.accuracy is not None and self.accuracy < _MIN_EXACT_ACCURACY

    @property
    def position_columns(self) -> dict[str, Any]:
        """The position as `lat` and `lon` only if it is exact, since those decide a photo's tract."""
        if not (self.longitude or self.latitude):
            return {}
        prefix = "approximate_" if self.has_approximate_position else ""
        return {
            f"{prefix}lon": self.longitude,
            f"{prefix}lat": self.latitude,
            "position_accuracy": self.accuracy,
        }

    @property
    def taken_at(self) -> datetime | None:
        if not self.datetakenunknown and self.datetakengranularity <= _MONTH_GRANULARITY:
            with suppress(ValueError):
                return datetime.strptime(self.datetaken, "%Y-%m-%d %H:%M:%S")
        return None

    @property
    def caption(self) -> str | None:
        description = html.unescape(re.sub(r"<[^<>]*>", "", self.description.text))
        return "\n".join(filter(None, [self.title.strip(), description.strip()])) or None


class _PhotoPage(ResponseModel):
    pages: int
    photo: list[Any]


class _SearchResponse(ResponseModel):
    photos: _PhotoPage


class _Licence(ResponseModel):
    id: str
    name: str


class _LicenceList(ResponseModel):
    license: list[_Licence]


class _LicenceResponse(ResponseModel):
    licenses: _LicenceList


class FlickrProvider(PhotoProvider):
    """Searches Flickr by keyword, by location, or by both."""

    name = "flickr"
    title = "Flickr"
    options = ("points", "keywords", "radius", "size", "since", "until", "limit", "licences")
    radius = 100
    requests_per_second = 3600 / 3600  # Flickr allows 3,600 requests an hour

    def load_credentials(self) -> None:
        self._api_key = self.http_client.read_secret(
            "FLICKR_API_KEY", "Get one at https://www.flickr.com/services/apps/create/"
        )
        self._base_url = get_endpoint("FLICKR", "https://api.flickr.com") + "/services/rest/"
        self._licence_names: dict[str, str] = {}
        # Prefer the smallest size of at least `size` pixels, then the largest available.
        size = self.criteria.size
        self._preferred_url_fields = sorted(
            _PIXELS_BY_URL_FIELD,
            key=lambda name: (_PIXELS_BY_URL_FIELD[name] < size, abs(_PIXELS_BY_URL_FIELD[name] - size)),
        )

    def iter_searches(self) -> Iterator[SearchQuery]:
        """Yields one search for each keyword and each point or block of grid cells.

        Cells are grouped because, at one request a second, searching a country cell by cell takes days.
        """
        blocks: dict[Any, list[int]] = defaultdict(list)
        for row in [] if self._points is None else self.points.valid_rows.tolist():
            corner = (self.points.lon[row] // _BLOCK_DEGREES, self.points.lat[row] // _BLOCK_DEGREES)
            blocks[corner if self.points.is_cell(row) and not self.criteria.limit else row].append(row)
        row_groups: list[list[int]] = list(blocks.values()) or [[]]
        return (SearchQuery(rows, keyword) for keyword in self.keywords or [""] for rows in row_groups)

    def get_search_concurrency(self, connections: int) -> int:
        """Returns 1, so that a photo that matches several keywords always gets the first."""
        return 1

    async def find_photos(self, search: SearchQuery) -> AsyncGenerator[RemotePhoto, None]:
        query = {
            "text": search.keyword or None,
            "license": await self._resolve_licence_ids(),
            "min_taken_date": self.criteria.since and f"{self.criteria.since:%Y-%m-%d %H:%M:%S}",
            "max_taken_date": self.criteria.until and f"{self.criteria.until:%Y-%m-%d %H:%M:%S}",
        }
        boxes = np.array(
            [self.points.get_bounding_box(row, self.criteria.radius) for row in search.rows]
        ).reshape(-1, 4)
        if search.rows:
            query["bbox"] = format_bounding_box((*boxes[:, :2].min(0), *boxes[:, 2:].max(0)))
        async for result in self._iter_results(query, 250 if search.rows else 500):
            location_columns = result.position_columns
            if search.rows:
                if (row := self._match_point(search, boxes, result.longitude, result.latitude)) is None:
                    continue
                if result.has_approximate_position:
                    self.skip_counts["have only an approximate position, such as a city's centre"] += 1
                    continue
                location_columns |= self.points.get_photo_columns(row)
            urls = (getattr(result, name, None) for name in self._preferred_url_fields)
            url = next((value for value in urls if value and isinstance(value, str)), None)
            if not url:
                self.skip_counts["have no file that may be downloaded"] += 1
                continue
            columns = {
                "taken_at": result.taken_at,
                "author": result.ownername or result.owner,
                "licence": self._licence_names.get(result.license, f"Flickr licence {result.license}"),
                "page": f"https://www.flickr.com/photos/{result.owner}/{result.id}",
                "caption": result.caption,
                "tags": result.tags or None,
                "keyword": search.keyword or None,
            }
            yield RemotePhoto(result.id, url, columns | location_columns)

    def _match_point(self, search: SearchQuery, boxes: np.ndarray, lon: float, lat: float) -> int | None:
        """Returns the row of the search's cell or point that a photo at (`lon`, `lat`) belongs to, if any."""
        is_inside = ((boxes[:, :2] <= (lon, lat)) & (boxes[:, 2:] >= (lon, lat))).all(1)
        box_indices = np.flatnonzero(is_inside)
        if not len(box_indices):
            return None
        row = search.rows[box_indices[0]]
        if self.points.is_cell(row):
            return row
        nearest_rows, distances = self.points.find_nearest(row, np.array([lon]), np.array([lat]))
        return row if nearest_rows[0] == row and distances[0] <= self.criteria.radius else None

    async def _iter_results(self, query: dict[str, Any], per_page: int) -> AsyncGenerator[_Photo, None]:
        """Yields all results, newest first. After 4,000, a new query continues from the last upload time."""
        query |= {"media": "photos", "sort": "date-posted-desc", "extras": _EXTRAS, "per_page": per_page}
        max_upload_time = None
        while True:
            oldest_upload_time = None
            for page in range(1, _MAX_RESULTS_PER_QUERY // per_page + 1):
                bounds = {
                    "min_upload_date": _MIN_UPLOAD_TIMESTAMP,
                    "max_upload_date": max_upload_time,
                    "page": page,
                }
                photo_page = (
                    await self._call_api("photos.search", _SearchResponse, **query, **bounds)
                ).photos
                for result in self.iter_valid_items(_Photo, photo_page.photo):
                    oldest_upload_time = result.dateupload
                    yield result
                if page >= photo_page.pages and page * per_page < _MAX_RESULTS_PER_QUERY:
                    return
            if oldest_upload_time is None:
                return
            max_upload_time = (
                oldest_upload_time
                if max_upload_time is None
                else min(oldest_upload_time, max_upload_time - 1)
            )

    async def _resolve_licence_ids(self) -> str | None:
        """Validates `criteria.licences`, and returns the API's `license` parameter."""
        if not self._licence_names:
            licences = (await self._call_api("photos.licenses.getInfo", _LicenceResponse)).licenses.license
            self._licence_names = {licence.id: licence.name for licence in licences}
        requested_ids = self.criteria.licences
        if requested_ids == ("open",):
            requested_ids = tuple(number for number in self._licence_names if number != _ALL_RIGHTS_RESERVED)
        if not set(requested_ids) <= set(self._licence_names):
            names = format_list((f"{number} ({name})" for number, name in self._licence_names.items()), 30)
            raise PlacelensError(f"--licences must be 'open', 'all' or a list of these ids: {names}.")
        return ",".join(requested_ids) or None

    async def _call_api(self, method: str, model: type[Model], **query: Any) -> Model:
        base_query = {
            "method": f"flickr.{method}",
            "api_key": self._api_key,
            "format": "json",
            "nojsoncallback": 1,
        }
        return await self.http_client.fetch_url(
            build_url(self._base_url, **base_query, **query),
            partial(_parse_response, model),
            self.api_rate_limit,
        )


def _parse_response(model: type[Model], response: HttpResponse) -> Model:
    """Parses `response` as `model`. Flickr reports errors in the body, with HTTP 200."""
    if (status := response.parse_body(_Status)).stat != "ok":
        raise _ERROR_TYPES_BY_CODE.get(status.code, RequestFailedError)(
            f"error {status.code}, {status.message}"
        )
    return response.parse_body(model)
