"""Google's Street View Static API. Metadata is free, so it is checked before any image is requested."""

import base64
import hmac
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

import numpy as np
from pydantic import Field

from placelens.encoders.decode import UnreadablePhotoError, decode_upright
from placelens.providers.base import PhotoProvider, RemotePhoto, ResponseModel, SearchQuery
from placelens.providers.http_client import (
    BilledResponseError,
    FatalProviderError,
    HttpResponse,
    LostBilledResponseError,
    RateLimit,
    RequestFailedError,
    RetryPolicy,
    ThrottledError,
    TransientError,
    build_url,
    get_endpoint,
)
from placelens.providers.panorama import VIEW_PIXELS
from placelens.utils.errors import PlacelensError

_ERROR_TYPES_BY_STATUS = {
    "OVER_QUERY_LIMIT": ThrottledError,
    "UNKNOWN_ERROR": TransientError,
    "REQUEST_DENIED": FatalProviderError,
}


class _Location(ResponseModel):
    lat: Annotated[float, Field(ge=-90, le=90)]
    lng: Annotated[float, Field(ge=-180, le=180)]


class _Metadata(ResponseModel):
    """A metadata response. Only `status` is always present."""

    status: str
    error_message: str = ""
    pano_id: str | None = None
    location: _Location | None = None
    date: str = ""
    copyright: str | None = None

    @property
    def taken_at(self) -> datetime | None:
        for date_format in ("%Y-%m", "%Y"):
            with suppress(ValueError):
                return datetime.strptime(self.date, date_format)
        return None


class StreetViewProvider(PhotoProvider):
    """Fetches views of the panorama nearest to each point, or of the panoramas named by id."""

    name = "streetview"
    title = "Street View"
    options = ("points", "radius", "headings", "fov", "size", "since", "until", "budget")
    radius = 50
    requests_per_second = 30_000 / 60
    price_per_photo = 0.007

    def load_credentials(self) -> None:
        hint = "It is in the Google Cloud console, under Google Maps Platform."
        self._api_key = self.http_client.read_secret("GOOGLE_MAPS_API_KEY", hint)
        self._base_url = get_endpoint("STREETVIEW", "https://maps.googleapis.com") + "/maps/api/streetview"
        self.photo_rate_limit = RateLimit(self.api_rate_limit.requests_per_second)
        secret = ""
        with suppress(PlacelensError):  # optional: Google accepts a limited number of unsigned requests
            secret = self.http_client.read_secret("GOOGLE_MAPS_SIGNING_SECRET", hint)
        try:
            self._signing_secret = base64.b64decode(secret + "=" * (-len(secret) % 4), b"-_", validate=True)
        except ValueError:
            raise PlacelensError(f"GOOGLE_MAPS_SIGNING_SECRET is not a signing secret. {hint}") from None

    async def find_photos(self, search: SearchQuery) -> AsyncGenerator[RemotePhoto, None]:
        row = search.rows[0]
        points = self.points
        criteria = self.criteria
        if requested_panorama_id := points.panoramas[row].as_py():
            url = self._build_signed_url("/metadata", pano=requested_panorama_id)
        else:
            location = f"{points.lat[row]:.7f},{points.lon[row]:.7f}"
            url = self._build_signed_url(
                "/metadata", location=location, radius=round(criteria.radius), source="outdoor"
            )
        metadata = await self.http_client.fetch_url(url, _read_metadata, self.api_rate_limit)
        if not metadata or not criteria.is_in_date_range(metadata.taken_at):
            return
        if not (panorama_id := metadata.pano_id or requested_panorama_id):
            self.skip_counts["name no panorama"] += 1
            return
        lon, lat = (metadata.location.lng, metadata.location.lat) if metadata.location else (None, None)
        if metadata.location and not requested_panorama_id:
            # Several points may resolve to one panorama. All use the nearest point's heading, so that each
            # view is billed once.
            row = int(points.find_nearest(row, np.array([lon]), np.array([lat]))[0][0])
        columns = {
            "site": panorama_id,
            **points.get_photo_columns(row),
            "lon": lon,
            "lat": lat,
            "taken_at": metadata.taken_at,
            "author": metadata.copyright,
            "licence": "Google Maps Platform Terms of Service",
            "page": f"https://www.google.com/maps/@?api=1&map_action=pano&pano={quote(panorama_id)}",
        }
        for heading in points.get_headings(row, criteria.headings):
            yield RemotePhoto(panorama_id, "", columns, [heading])

    async def download_photo(self, photo: RemotePhoto) -> list[bytes]:
        size = min(self.criteria.size, VIEW_PIXELS)
        view_parameters = {
            "size": f"{size}x{size}",
            "heading": photo.views[0],
            "pitch": 0,
            "fov": self.criteria.fov,
        }
        # Without return_error_code, a missing image comes as a grey picture with HTTP 200.
        url = self._build_signed_url("", pano=photo.id, **view_parameters, return_error_code="true")
        policy = RetryPolicy(is_billed=True)
        try:
            return [
                await self.http_client.fetch_url(url, self._read_view, self.photo_rate_limit, policy=policy)
            ]
        except LostBilledResponseError:
            self.billed_count += 1
            raise

    def _read_view(self, response: HttpResponse) -> bytes:
        """Validates an image. Any successful response may have been billed, so none is retried."""
        data = response.get_checked_body()
        self.billed_count += 1
        try:
            pixels = np.asarray(decode_upright(data, min_side=16), np.int16).reshape(-1, 3)[::7]
        except UnreadablePhotoError as error:
            raise BilledResponseError(str(error)) from None
        median_colour = np.median(pixels, axis=0)
        if np.ptp(median_colour) < 12 and (np.abs(pixels - median_colour).max(1) <= 3).mean() > 0.9:
            raise BilledResponseError("a grey placeholder in place of the image")
        return data

    def _build_signed_url(self, path: str, **query: Any) -> str:
        url = build_url(self._base_url + path, **query, key=self._api_key)
        return (
            f"{url}&signature={compute_url_signature(url, self._signing_secret)}"
            if self._signing_secret
            else url
        )


def compute_url_signature(url: str, secret: bytes) -> str:
    """Returns Google's URL signature: the HMAC-SHA1 of the path and query, in Base64."""
    parts = urlsplit(url)
    return base64.urlsafe_b64encode(
        hmac.digest(secret, f"{parts.path}?{parts.query}".encode(), "sha1")
    ).decode()


def _read_metadata(response: HttpResponse) -> _Metadata | None:
    """Parses a metadata response. Returns None if there is no panorama."""
    metadata = response.parse_body(_Metadata)
    if metadata.status not in ("OK", "ZERO_RESULTS", "NOT_FOUND"):
        raise _ERROR_TYPES_BY_STATUS.get(metadata.status, RequestFailedError)(
            f"{metadata.status} {metadata.error_message}"
        )
    return metadata if metadata.status == "OK" else None
