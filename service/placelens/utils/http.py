"""The HTTP transport and the retry policy that every download shares."""

import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from urllib.request import getproxies

import aiohttp
from yarl import URL

from placelens.utils.errors import summarize_error

# Doubles with each attempt, so that nine attempts outlast a per-minute rate limit.
INITIAL_BACKOFF_SECONDS = 0.5
_UNENCODED_CHARACTER = re.compile(r"[^!-~]")
_CONNECT_SECONDS = 20
_TOTAL_SECONDS = 1800


class NoResponseError(Exception):
    """A request got no complete response. The message holds no query string, which may contain a key."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(summarize_error(cause).partition("?")[0])
        # An invalid URL or certificate raises ValueError, and a retry cannot fix it.
        self.is_transient = not isinstance(cause, ValueError | aiohttp.TooManyRedirects)
        is_unconnected = isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        self.may_have_been_served = self.is_transient and not is_unconnected
        self.is_timeout = self.may_have_been_served and isinstance(cause, TimeoutError)


class BodyTooLargeError(Exception):
    """A response's body has at least `byte_count` bytes, which exceeds the caller's limit."""

    def __init__(self, byte_count: int) -> None:
        super().__init__(byte_count)
        self.byte_count = byte_count


@dataclass(frozen=True, slots=True)
class RawResponse:
    """A response whose body has been read in full."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def is_transient_error(self) -> bool:
        """Whether the status is an error that a retry may resolve."""
        return self.status >= 500 or self.status in (408, 429)

    def get_retry_after(self) -> float:
        """Return the Retry-After delay in seconds, or 0. The header holds seconds or a date."""
        text = self.headers.get("Retry-After", "")
        with suppress(ValueError):
            return int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        return 0


def compute_backoff_seconds(attempt: int) -> float:
    """Return the delay after the failure of attempt number `attempt`, counted from 1."""
    return INITIAL_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1)


def open_session(read_timeout_seconds: float) -> aiohttp.ClientSession:
    """Return a session without cookies or a connection limit. Call it in the event loop that will use it."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(
            total=_TOTAL_SECONDS, sock_connect=_CONNECT_SECONDS, sock_read=read_timeout_seconds
        ),
        read_bufsize=1 << 20,  # buffers a whole photo without pausing the transport
        headers={"User-Agent": "placelens"},
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=bool({"http", "https"} & set(getproxies())),  # proxy lookup slows every request
        middlewares=[_prevent_implicit_retry],
        requote_redirect_url=False,
    )


async def _prevent_implicit_retry(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Stop aiohttp from sending a GET again after a disconnect, which a paid service would bill."""
    try:
        return await handler(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise NoResponseError(error) from None


async def send_request(
    session: aiohttp.ClientSession,
    url: str,
    *,
    max_bytes: int,
    follow_redirects: bool,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
) -> RawResponse:
    """Send one request, once. Raise `NoResponseError` or `BodyTooLargeError` unless a whole body arrives."""
    try:
        # Encoding a URL again would invalidate its signature, so only one with raw characters is encoded.
        target = URL(url, encoded=not _UNENCODED_CHARACTER.search(url))
        async with session.request(
            method, target, headers=headers, allow_redirects=follow_redirects
        ) as response:
            chunks = []
            byte_count = 0
            async for chunk in response.content.iter_any():
                chunks.append(chunk)
                byte_count += len(chunk)
                if (known_size := max(byte_count, response.content_length or 0)) > max_bytes:
                    raise BodyTooLargeError(known_size)
            return RawResponse(response.status, response.headers, b"".join(chunks))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise NoResponseError(error) from None
