"""Mapillary's API, version 4."""

import asyncio
import hashlib
import heapq
import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from placelens.encoders.decode import UnreadablePhotoError
from placelens.geospatial.geodesy import FloatArray, compute_heading_difference, to_ecef
from placelens.providers.base import PhotoProvider, RemotePhoto, ResponseModel, SearchQuery
from placelens.providers.graph_api import GraphPage, ResponseTooLargeError, parse_graph_response
from placelens.providers.http_client import (
    Model,
    PhotoUnavailableError,
    RateLimit,
    RequestFailedError,
    RequestTimeoutError,
    RetryPolicy,
    build_url,
    get_endpoint,
)
from placelens.providers.panorama import render_perspective_views
from placelens.providers.search_points import (
    BoundingBox,
    apply_heading_offsets,
    format_bounding_box,
    subdivide_box,
)

_MAX_RESULTS_PER_QUERY = 2000
_MAX_BOX_DEGREES = 0.004  # the API refuses 0.01 and more
# A box as small as a point's search, with so few results, is taken as complete.
_SMALL_BOX_DEGREES = 0.001
_MIN_SUSPECT_COUNT = 20
_MIN_BOX_DEGREES = 0.00002
_FIELDS = "id,captured_at,geometry,computed_geometry,compass_angle,computed_compass_angle,camera_type,"
_FIELDS += "sequence,creator"
_PANORAMA_URL_FIELD = "thumb_2048_url"
# The default tolerances of `pair`.
_MAX_PAIR_METRES = 10
_MAX_PAIR_DEGREES = 30
_MAX_PAIR_CANDIDATES = 256  # for each of the two periods


class _Position(ResponseModel):
    coordinates: tuple[Annotated[float, Field(ge=-180, le=180)], Annotated[float, Field(ge=-90, le=90)]]


class _Creator(ResponseModel):
    username: str | None = None


class _ImageUrls(ResponseModel):
    id: Annotated[str, Field(pattern=r"^\d+$")]
    thumb_256_url: str | None = None
    thumb_1024_url: str | None = None
    thumb_2048_url: str | None = None
    thumb_original_url: str | None = None


class _Image(_ImageUrls):
    geometry: _Position
    computed_geometry: _Position | None = None
    compass_angle: float | None = None
    computed_compass_angle: float | None = None
    captured_at: float | None = None  # milliseconds
    camera_type: str | None = None
    sequence: str | None = None
    creator: _Creator = _Creator()

    @property
    def position(self) -> tuple[float, float]:
        return (self.computed_geometry or self.geometry).coordinates

    @property
    def heading(self) -> float:
        """The compass heading, or NaN if the camera had no compass, which Mapillary reports as -1."""
        angle = self.compass_angle if self.computed_compass_angle is None else self.computed_compass_angle
        return math.nan if angle is None or angle == -1 else angle % 360

    @property
    def taken_at(self) -> datetime | None:
        """The capture time, or None if it is implausible: a camera with no clock reports 1970."""
        is_plausible = self.captured_at and 1e11 < self.captured_at < 1e13
        return datetime(1970, 1, 1) + timedelta(milliseconds=self.captured_at or 0) if is_plausible else None

    @property
    def is_panorama(self) -> bool:
        return self.camera_type in ("spherical", "equirectangular")


@dataclass(frozen=True)
class _Candidate:
    image: _Image
    cost: float  # metres from the point, plus a penalty for the heading difference
    heading: float  # of the photo, or of the view to be rendered from a panorama


class MapillaryProvider(PhotoProvider):
    """Searches Mapillary around points or within grid cells."""

    name = "mapillary"
    title = "Mapillary"
    options = ("points", "radius", "headings", "fov", "size", "since", "until", "before", "after", "limit")
    requests_per_second = 10_000 / 60

    def load_credentials(self) -> None:
        token = self.http_client.read_secret(
            "MAPILLARY_TOKEN", "Get one at https://www.mapillary.com/dashboard/developers"
        )
        self._headers = {"Authorization": f"OAuth {token}"}
        self._base_url = get_endpoint("MAPILLARY", "https://graph.mapillary.com")
        self._entity_rate_limit = RateLimit(60_000 / 60)
        width = next((width for width in (256, 1024, 2048) if width >= self.criteria.size), "original")
        self._flat_url_field = f"thumb_{width}_url"
        self._url_fields = ",".join(dict.fromkeys([self._flat_url_field, _PANORAMA_URL_FIELD]))

    def get_search_concurrency(self, connections: int) -> int:
        """Limits concurrent cell searches, since each holds up to 2,000 results in memory."""
        return min(connections, 8) if self.points.is_cell(self.points.valid_rows[0]) else connections

    async def find_photos(self, search: SearchQuery) -> AsyncGenerator[RemotePhoto, None]:
        row = search.rows[0]
        criteria = self.criteria
        box = self.points.get_bounding_box(row, criteria.radius)
        if not self.points.is_cell(row):
            images = [image async for batch in self._search_box(box) for image in batch]
            for photo in self._select_photos(row, images):
                yield photo
            return
        sample: list[_Image] = []
        async for batch in self._search_box(box):
            images = [image for image in batch if self._get_cell_headings(row, image)]
            if criteria.limit:  # a deterministic random sample of the whole cell
                images_by_id = {image.id: image for image in sample + images}
                sample = heapq.nsmallest(criteria.limit, images_by_id.values(), _hash_image_id)
                continue
            for image in images:
                yield self._build_photo(row, image, self._get_cell_headings(row, image))
        for image in sample:
            yield self._build_photo(row, image, self._get_cell_headings(row, image))

    def _get_cell_headings(self, row: int, image: _Image) -> list[int]:
        """Returns the requested headings if `image` can show one, or its own if none is requested."""
        if not self.criteria.headings:
            return apply_heading_offsets(image.heading, ())
        headings = self.points.get_headings(row, self.criteria.headings)
        heading_differences = compute_heading_difference(np.array(headings, float), np.array(image.heading))
        return headings if image.is_panorama or (heading_differences <= _MAX_PAIR_DEGREES).any() else []

    async def download_photo(self, photo: RemotePhoto) -> list[bytes]:
        """Downloads `photo`, renewing an expired URL once, and renders a panorama's views."""
        try:
            files = await super().download_photo(photo)
        except PhotoUnavailableError:
            url = build_url(f"{self._base_url}/{photo.id}", fields=f"id,{self._url_fields}")
            renewed_urls = await self._fetch_model(url, _ImageUrls, self._entity_rate_limit, RetryPolicy())
            photo.url = self._get_photo_url(renewed_urls, bool(photo.views)) or photo.url
            files = await super().download_photo(photo)
        if not photo.views:
            return files
        try:
            centre_heading = photo.columns["heading"]
            return await asyncio.to_thread(
                render_perspective_views, files[0], centre_heading, photo.views, self.criteria.fov
            )
        except UnreadablePhotoError as error:
            raise RequestFailedError(str(error)) from None

    async def _fetch_model(
        self, url: str, model: type[Model], rate_limit: RateLimit, policy: RetryPolicy
    ) -> Model:
        return await self.http_client.fetch_url(
            url, partial(parse_graph_response, model), rate_limit, self._headers, policy
        )

    def _get_photo_url(self, image: _ImageUrls, is_panorama: bool) -> str | None:
        return getattr(image, _PANORAMA_URL_FIELD if is_panorama else self._flat_url_field)

    async def _search_box(self, box: BoundingBox) -> AsyncGenerator[list[_Image], None]:
        """Yields batches of the usable images in `box`, each image once.

        The API has no pagination, and omits images even below its result limit. So a box is searched again
        in quarters until they reveal nothing new.
        """
        for tile in subdivide_box(box, math.ceil(_get_side_degrees(box) / _MAX_BOX_DEGREES - 1e-9)):
            seen_ids: set[str] = set()
            boxes = [tile]
            while boxes:
                box = boxes.pop()
                results = await self._fetch_box(box)
                if results is None:
                    boxes += subdivide_box(box, 2)
                    continue
                new_results = [result for result in results if _get_result_id(result) not in seen_ids]
                seen_ids.update(map(_get_result_id, new_results))
                is_full = len(results) >= _MAX_RESULTS_PER_QUERY
                is_sparse = len(results) < _MIN_SUSPECT_COUNT and _get_side_degrees(box) < _SMALL_BOX_DEGREES
                if _is_divisible(box) and (is_full or (new_results and not is_sparse)):
                    boxes += subdivide_box(box, 2)
                elif is_full:
                    self.skip_counts[
                        "exceed the result limit at one position, so more photos may be missing"
                    ] += 1
                results = list(filter(self._is_usable, self.iter_valid_items(_Image, new_results)))
                del new_results  # frees the raw JSON while the consumer downloads
                yield results

    async def _fetch_box(self, box: BoundingBox) -> list[Any] | None:
        """Returns the raw results in `box`, or None if it has too many for the service to answer."""
        since, until = (
            date and f"{date:%Y-%m-%dT%H:%M:%SZ}" for date in (self.criteria.since, self.criteria.until)
        )
        url = build_url(
            f"{self._base_url}/images",
            bbox=format_bounding_box(box),
            limit=_MAX_RESULTS_PER_QUERY,
            fields=f"{_FIELDS},{self._url_fields}",
            start_captured_at=since,
            end_captured_at=until,
        )
        policy = RetryPolicy(retries_timeouts=not _is_divisible(box))
        try:
            return (await self._fetch_model(url, GraphPage, self.api_rate_limit, policy)).data
        except (ResponseTooLargeError, RequestTimeoutError):
            if not _is_divisible(box):
                raise
            return None

    def compute_search_key(self, search: SearchQuery) -> str:
        """Gives large boxes new keys: stores hold keys of such boxes that were not subdivided."""
        key = super().compute_search_key(search)
        row = search.rows[0]
        if self.points.is_cell(row) or self.criteria.radius > self.radius:
            return hashlib.sha256(f"{key}/subdivided".encode()).hexdigest()[:32]
        return key

    def _is_usable(self, image: _Image) -> bool:
        """Returns whether `image` can be downloaded and is in the date range. Counts defective results."""
        if not self._get_photo_url(image, image.is_panorama):
            self.skip_counts["have no file of this size"] += 1
        elif image.is_panorama and math.isnan(image.heading):
            self.skip_counts["are panoramas with no heading"] += 1
        else:
            return self.criteria.is_in_date_range(image.taken_at)
        return False

    def _select_photos(self, row: int, images: list[_Image]) -> list[RemotePhoto]:
        """Selects, for each requested heading, each year's best photo or the best pair. Newest first."""
        if not images:
            return []
        # A photo belongs to its nearest point, so that two points never fetch the same one.
        nearest_rows, distances = self.points.find_nearest(
            row, *np.array([image.position for image in images]).T
        )
        owned_indices = np.flatnonzero((nearest_rows == row) & (distances <= self.criteria.radius))
        images = [images[index] for index in owned_indices]
        distances = distances[owned_indices]
        views: dict[str, tuple[_Image, list[int]]] = {}
        for heading in self.points.get_headings(row, self.criteria.headings):
            ranked = self._rank_candidates(row, images, distances, heading)
            selected = (
                self._select_best_pair(ranked) if self.criteria.before else _select_best_per_year(ranked)
            )
            for candidate in selected:
                views.setdefault(candidate.image.id, (candidate.image, []))[1].append(heading)
        newest_first = sorted(views.values(), key=lambda view: view[0].taken_at or datetime.min, reverse=True)
        return [self._build_photo(row, image, headings) for image, headings in newest_first]

    def _rank_candidates(
        self, row: int, images: list[_Image], distances: FloatArray, heading: int
    ) -> list[_Candidate]:
        """Returns the images that are eligible for `heading`, lowest cost first."""
        image_headings = np.array(
            [heading if image.is_panorama else image.heading for image in images], float
        )
        heading_differences = np.nan_to_num(
            compute_heading_difference(image_headings, np.full(len(images), heading)), nan=180
        )
        # Facing backwards costs more than any distance, so that the years share a direction if possible.
        cost = distances + heading_differences / 90 * self.criteria.radius
        eligible_indices = np.flatnonzero(
            heading_differences <= (_MAX_PAIR_DEGREES if self.criteria.headings else 180)
        )
        candidates = (
            _Candidate(images[index], cost[index], image_headings[index]) for index in eligible_indices
        )
        return sorted(candidates, key=lambda candidate: (candidate.cost, candidate.image.id))

    def _select_best_pair(self, ranked: list[_Candidate]) -> list[_Candidate]:
        """Returns the lowest-cost before and after photos within `pair`'s tolerances, or []."""
        before = self.criteria.before or datetime.min
        after = self.criteria.after or datetime.max
        early = [candidate for candidate in ranked if (candidate.image.taken_at or datetime.max) <= before][
            :_MAX_PAIR_CANDIDATES
        ]
        late = [candidate for candidate in ranked if (candidate.image.taken_at or datetime.min) >= after][
            :_MAX_PAIR_CANDIDATES
        ]
        if not (early and late):
            return []
        early_positions, early_headings, early_costs = _to_arrays(early)
        late_positions, late_headings, late_costs = _to_arrays(late)
        distances = np.linalg.norm(early_positions[:, None] - late_positions, axis=2)
        heading_differences = compute_heading_difference(early_headings[:, None], late_headings)
        is_valid = (distances <= _MAX_PAIR_METRES) & (heading_differences <= _MAX_PAIR_DEGREES)
        pair_costs = np.where(is_valid, 2 * distances + early_costs[:, None] + late_costs, np.inf)
        early_index, late_index = divmod(int(pair_costs.argmin()), len(late))
        return [early[early_index], late[late_index]] if is_valid[early_index, late_index] else []

    def _build_photo(self, row: int, image: _Image, headings: list[int]) -> RemotePhoto:
        columns = {
            "lon": image.position[0],
            "lat": image.position[1],
            "heading": None if math.isnan(image.heading) else image.heading,
            "taken_at": image.taken_at,
            "author": image.creator.username,
            "licence": "CC BY-SA 4.0",
            "page": f"https://www.mapillary.com/app/?pKey={image.id}",
            "sequence": image.sequence,
            "camera": image.camera_type,
            "site": image.id,
        }
        url = self._get_photo_url(image, image.is_panorama) or ""
        return RemotePhoto(
            image.id, url, columns | self.points.get_photo_columns(row), headings if image.is_panorama else ()
        )


def _get_side_degrees(box: BoundingBox) -> float:
    return max(box[2] - box[0], box[3] - box[1])


def _is_divisible(box: BoundingBox) -> bool:
    return box[3] - box[1] > _MIN_BOX_DEGREES


def _get_result_id(result: Any) -> str:
    """Returns the id of a raw result, or its text if it is malformed."""
    return str(result.get("id", result) if isinstance(result, dict) else result)


def _hash_image_id(image: _Image) -> bytes:
    """Returns a pseudorandom sort key that is the same in every run."""
    return hashlib.sha256(image.id.encode()).digest()


def _select_best_per_year(ranked: list[_Candidate]) -> list[_Candidate]:
    """Returns the first of `ranked` for each capture year. Undated images count as one year."""
    return list(
        {
            candidate.image.taken_at and candidate.image.taken_at.year: candidate
            for candidate in reversed(ranked)
        }.values()
    )


def _to_arrays(candidates: list[_Candidate]) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Returns the candidates' ECEF positions, headings and costs."""
    lon, lat, heading, cost = np.array(
        [(*candidate.image.position, candidate.heading, candidate.cost) for candidate in candidates]
    ).T
    return to_ecef(lon, lat), heading, cost
