"""The HTTP client of the providers, with rate limiting, retries and redaction of credentials.

The messages of `RequestFailedError` and its subclasses are stored in the `failures` table.
"""

import asyncio
import itertools
import math
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote_plus, urlencode

import aiohttp
from pydantic import BaseModel, ValidationError

from placelens.encoders.decode import MAX_BYTES
from placelens.utils import http
from placelens.utils.errors import PlacelensError

Result = TypeVar("Result")
Model = TypeVar("Model", bound=BaseModel)

_MAX_ATTEMPTS = 9
_MAX_ATTEMPTS_BEFORE_FIRST_SUCCESS = 4  # fail quickly if the user is offline
_MAX_RETRY_AFTER_SECONDS = 900
_MAX_URL_RETRY_AFTER_SECONDS = 60
_MAX_CONSECUTIVE_FAILURES = 20
_MAX_ATTEMPTS_AFTER_EARLIER_FAILURE = 2
_READ_TIMEOUT_SECONDS = 90


class RequestFailedError(PlacelensError):
    """One search or download failed. The job continues."""


class PhotoUnavailableError(RequestFailedError):
    """A photo's URL has expired, or the photo was removed."""


class BilledResponseError(RequestFailedError):
    """A response is unusable but was billed, so the request must not be retried."""


class LostBilledResponseError(RequestFailedError):
    """A paid request was sent, but no whole response arrived. Only a newly approved job sends it again."""


class TransientError(RequestFailedError):
    """A request failed, and a retry may succeed."""


class ThrottledError(TransientError):
    """The service's rate limit was exceeded."""


class RequestTimeoutError(TransientError):
    """The service took too long to answer. A narrower query may succeed."""


class FatalProviderError(PlacelensError):
    """No further request can succeed, as when the key is refused."""


@dataclass(frozen=True, slots=True)
class HttpResponse(http.RawResponse):
    """A service's response."""

    def get_checked_body(self) -> bytes:
        """Returns the body of a successful response, or raises the error for its status."""
        if self.status == 429:
            raise ThrottledError("HTTP 429, too many requests")
        if self.status in (401, 403):
            raise FatalProviderError(
                f"it refused the request (HTTP {self.status}). Check your key and its quota"
            )
        if self.status in (408, 504):
            raise RequestTimeoutError(f"HTTP {self.status}")
        if self.status >= 300:
            error_type = TransientError if self.is_transient_error else RequestFailedError
            raise error_type(f"HTTP {self.status}")
        return self.body

    def parse_body(self, model: type[Model]) -> Model:
        """Parses the JSON body as `model`. A malformed body is a transient error."""
        try:
            return model.model_validate_json(self.get_checked_body())
        except ValidationError:
            raise TransientError("a malformed reply") from None


@dataclass
class RateLimit:
    """The state of one rate limit. Requests are evenly spaced, and all wait until `paused_until`."""

    requests_per_second: float = float("inf")
    next_request_time: float = 0
    paused_until: float = 0
    last_success_sent_at: float = 0  # when the latest request that succeeded was sent


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """How one request departs from the usual retries."""

    is_billed: bool = False  # a request that may have been served is never sent again
    retries_timeouts: bool = True
    # A photo's host can throttle one URL for good, which must neither pause nor stop the job.
    is_hosted_photo: bool = False
    has_failed_before: bool = False  # in an earlier job


_USUAL_RETRIES = RetryPolicy()


def build_url(base: str, **query: Any) -> str:
    """Returns `base` with a query string. Parameters that are None are omitted."""
    return f"{base}?{urlencode({name: value for name, value in query.items() if value is not None})}"


def get_endpoint(name: str, default: str) -> str:
    """Returns a service's base URL: PLACELENS_{name}_URL if it is set, else `default`."""
    return (os.environ.get(f"PLACELENS_{name}_URL") or default).rstrip("/")


class HttpClient:
    """One job's connections to one service."""

    def __init__(self, service: str) -> None:
        self.service = service
        self.stop_reason: str | None = None  # once set, no more requests are sent
        self._secrets: list[str] = []
        self._session: aiohttp.ClientSession
        self._has_succeeded = False
        self._consecutive_failures = 0

    def read_secret(self, variable: str, hint: str) -> str:
        """Returns the credential in the environment variable `variable`, and redacts it from errors.

        `hint` tells the user how to obtain a missing credential.
        """
        if not (value := os.environ.get(variable, "").strip()):
            raise PlacelensError(f"{self.service} needs {variable} in the environment. {hint}")
        if not (value.isascii() and value.isprintable()):
            raise PlacelensError(f"{variable} must contain only printable ASCII characters.")
        self._secrets += [value, quote_plus(value)]
        return value

    def run_session(
        self, run_requests: Callable[[], Awaitable[Result]], on_poll: Callable[[], None] = lambda: None
    ) -> Result:
        """Runs `run_requests` in a background thread, and calls `on_poll` in this one every 0.1 s.

        The thread lets this work inside a running event loop, as in a notebook. On an interrupt, requests in
        flight still finish, because they may have been billed.
        """

        async def run_in_session() -> Result:
            async with http.open_session(_READ_TIMEOUT_SECONDS) as self._session:
                return await run_requests()

        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(asyncio.run, run_in_session())
            try:
                while not wait([future], 0.1).done:
                    on_poll()
            except BaseException:
                self.stop_requests("interrupted")
                raise
        return future.result()

    def stop_requests(self, reason: str) -> None:
        """Makes all waiting and later requests raise `FatalProviderError`. The first reason is kept."""
        self.stop_reason = self.stop_reason or f"{self.service}: {self._redact_secrets(reason)}."

    async def fetch_url(
        self,
        url: str,
        parse_response: Callable[[HttpResponse], Result],
        rate_limit: RateLimit,
        headers: Mapping[str, str] | None = None,
        policy: RetryPolicy = _USUAL_RETRIES,
    ) -> Result:
        """Sends a GET request, retries transient failures, and returns `parse_response(response)`.

        `parse_response` raises one of this module's errors for an invalid response.
        """
        first_failure_time = math.inf
        for attempt in itertools.count(1):
            await self._wait_for_rate_limit(rate_limit)
            sent_at = time.monotonic()
            response = None
            try:
                response = await self._send_request(url, headers, policy)
                result = parse_response(response)
            except (RequestFailedError, FatalProviderError) as error:
                failure = type(error)(self._redact_secrets(str(error)))
            else:
                self._has_succeeded = True
                self._consecutive_failures = 0
                rate_limit.last_success_sent_at = max(rate_limit.last_success_sent_at, sent_at)
                return result
            if not isinstance(failure, TransientError):
                break
            if isinstance(failure, RequestTimeoutError) and not policy.retries_timeouts:
                break
            first_failure_time = min(first_failure_time, time.monotonic())
            affects_one_url = policy.is_hosted_photo and (
                policy.has_failed_before or rate_limit.last_success_sent_at > first_failure_time
            )
            retry_after = response.get_retry_after() if response else 0
            if final_error := self._find_final_error(failure, attempt, retry_after, policy, affects_one_url):
                failure = final_error
                break
            retry_time = time.monotonic() + max(retry_after, http.compute_backoff_seconds(attempt))
            if (retry_after > 0 or isinstance(failure, ThrottledError)) and not affects_one_url:
                rate_limit.paused_until = max(rate_limit.paused_until, retry_time)
            await self._sleep_until(retry_time)
        # Raised outside the `except` block, so that no library error, which may quote a URL with a key, is
        # chained to it.
        if isinstance(failure, FatalProviderError):
            self.stop_requests(str(failure))
            raise FatalProviderError(self.stop_reason)
        raise failure

    def _find_final_error(
        self,
        failure: TransientError,
        attempt: int,
        retry_after: float,
        policy: RetryPolicy,
        affects_one_url: bool,
    ) -> RequestFailedError | FatalProviderError | None:
        """Returns the error that ends a request after `attempt` attempts, or None if it is sent again."""
        is_throttled = isinstance(failure, ThrottledError)
        if affects_one_url:
            max_attempts = _MAX_ATTEMPTS_AFTER_EARLIER_FAILURE if policy.has_failed_before else _MAX_ATTEMPTS
            return failure if attempt >= max_attempts or retry_after > _MAX_URL_RETRY_AFTER_SECONDS else None
        is_reachable = self._has_succeeded or is_throttled
        if retry_after > _MAX_RETRY_AFTER_SECONDS:
            reason = f"{failure}; Retry-After requests a pause of {retry_after / 60:,.0f} minutes"
        elif attempt >= (_MAX_ATTEMPTS if is_reachable else _MAX_ATTEMPTS_BEFORE_FIRST_SUCCESS):
            reason = f"it keeps failing with {failure}"
        else:
            return None
        self._consecutive_failures += 1
        is_service_limit = (
            is_throttled or retry_after > _MAX_RETRY_AFTER_SECONDS
        ) and not policy.is_hosted_photo
        is_fatal = is_service_limit or self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES
        return FatalProviderError(reason) if is_fatal else failure

    async def _send_request(
        self, url: str, headers: Mapping[str, str] | None, policy: RetryPolicy
    ) -> HttpResponse:
        try:
            # A redirect could leak a key.
            response = await http.send_request(
                self._session, url, headers=headers, max_bytes=MAX_BYTES, follow_redirects=False
            )
        except http.BodyTooLargeError:
            raise RequestFailedError(f"a reply of over {MAX_BYTES // 10**6} MB") from None
        except http.NoResponseError as error:
            reason = f"no reply ({error})"
            if policy.is_billed and error.may_have_been_served:
                raise LostBilledResponseError(reason) from None
            if error.is_timeout:
                raise RequestTimeoutError(reason) from None
            raise (TransientError if error.is_transient else RequestFailedError)(reason) from None
        return HttpResponse(response.status, response.headers, response.body)

    async def _wait_for_rate_limit(self, rate_limit: RateLimit) -> None:
        """Waits until `rate_limit` allows a request, including any pause that starts during the wait."""
        while True:
            request_time = max(time.monotonic(), rate_limit.next_request_time, rate_limit.paused_until)
            rate_limit.next_request_time = request_time + 1 / rate_limit.requests_per_second
            await self._sleep_until(request_time)
            if rate_limit.paused_until <= request_time:
                return

    async def _sleep_until(self, deadline: float) -> None:
        """Sleeps until the monotonic time `deadline`. Raises as soon as the client is stopped."""
        while not self.stop_reason and (remaining_seconds := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(remaining_seconds, 0.25))
        if self.stop_reason:
            raise FatalProviderError(self.stop_reason)

    def _redact_secrets(self, text: str) -> str:
        """Returns `text` without credentials, as one line of at most 300 characters."""
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return " ".join(text.split())[:300].rstrip(".")
