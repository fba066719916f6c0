"""Fetches photos from web servers for synchronous callers, on one event loop that all threads share."""

import asyncio
import atexit
import threading
import time
from functools import cache

import aiohttp

from placelens.encoders.decode import MAX_BYTES, UnreadablePhotoError, check_size
from placelens.utils import http

_MAX_ATTEMPTS = 3
_READ_TIMEOUT_SECONDS = 20
_session_lock = threading.Lock()


@cache
def _start_session() -> tuple[asyncio.AbstractEventLoop, aiohttp.ClientSession]:
    async def open_session() -> aiohttp.ClientSession:
        return http.open_session(_READ_TIMEOUT_SECONDS)

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="placelens-http", daemon=True).start()
    session = asyncio.run_coroutine_threadsafe(open_session(), loop).result()
    atexit.register(lambda: asyncio.run_coroutine_threadsafe(session.close(), loop).result())
    return loop, session


def _send_request(url: str, method: str) -> http.RawResponse:
    with _session_lock:
        loop, session = _start_session()
    request = http.send_request(session, url, method=method, max_bytes=MAX_BYTES, follow_redirects=True)
    return asyncio.run_coroutine_threadsafe(request, loop).result()


def _get_signature(response: http.RawResponse) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")


def download_photo(url: str) -> tuple[bytes, str | None]:
    """Returns the bytes and the signature of `url`, or raises `UnreadablePhotoError` with the reason."""
    attempt = 1
    while True:
        try:
            response = _send_request(url, "GET")
        except http.BodyTooLargeError as error:
            check_size(error.byte_count)
            raise
        except http.NoResponseError as error:
            reason = f"cannot be fetched: {error}"
            is_transient = error.is_transient
        else:
            if response.status < 300:
                return response.body, _get_signature(response)
            reason = f"HTTP {response.status}"
            is_transient = response.is_transient_error
        if not is_transient or attempt == _MAX_ATTEMPTS:
            raise UnreadablePhotoError(reason)
        time.sleep(http.compute_backoff_seconds(attempt))
        attempt += 1


def fetch_signature(url: str) -> str | None:
    """Returns the current ETag or Last-Modified header of `url`, or None if it is unavailable."""
    try:
        response = _send_request(url, "HEAD")
    except http.NoResponseError:
        return None
    return _get_signature(response) if response.status < 300 else None
