"""Response parsing for Meta's Graph API, which both Mapillary and Instagram use."""

import re
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from placelens.providers.base import ResponseModel
from placelens.providers.http_client import (
    FatalProviderError,
    HttpResponse,
    Model,
    RequestFailedError,
    RequestTimeoutError,
    ThrottledError,
    TransientError,
)

_THROTTLING_CODES = {4, 17, 32, 613, 80002}
# An invalid token or a missing permission. Code 18, the limit of 30 hashtags a week, fails only one search.
_AUTHORIZATION_CODES = {10, 102, 190, *range(200, 300)}
_TRANSIENT_CODES = {1, 2}
_UNKNOWN_HASHTAG_CODE = 24


class ResponseTooLargeError(RequestFailedError):
    """The server rejected a query for its result size. A narrower query may succeed."""


class UnknownHashtagError(RequestFailedError):
    """No post has the hashtag."""


class _ErrorDetail(ResponseModel):
    code: int
    message: str = ""
    error_user_msg: str = ""
    is_transient: bool = False


class _ErrorResponse(ResponseModel):
    error: _ErrorDetail


class _Cursors(ResponseModel):
    after: str | None = None


class _Paging(ResponseModel):
    cursors: _Cursors = _Cursors()
    next: str | None = None


class GraphPage(ResponseModel):
    """One page of results. Items are validated separately, so that a malformed one can be skipped."""

    data: list[Any]
    paging: _Paging = _Paging()


def parse_graph_response(model: type[Model], response: HttpResponse) -> Model:
    """Parses `response` as `model`, or raises the error that its body describes.

    The error code takes precedence over the HTTP status: an invalid token may be reported as HTTP 500.
    """
    if response.status >= 400:
        with suppress(ValidationError):
            detail = _ErrorResponse.model_validate_json(response.body).error
            message = f"error {detail.code}, {detail.error_user_msg or detail.message}"
            if detail.code in _THROTTLING_CODES or response.status == 429:
                raise ThrottledError(message)
            if detail.code in _AUTHORIZATION_CODES:
                raise FatalProviderError(
                    f"it refused the request ({message}). Check the token and its limits"
                )
            if detail.code == _UNKNOWN_HASHTAG_CODE:
                raise UnknownHashtagError(message)
            if "reduce the amount of data" in detail.message:
                raise ResponseTooLargeError(message)
            if response.status in (408, 504) or re.search(r"timed? ?out", detail.message, re.IGNORECASE):
                raise RequestTimeoutError(message)
            is_transient = detail.is_transient or detail.code in _TRANSIENT_CODES or response.status >= 500
            error_type = TransientError if is_transient else RequestFailedError
            raise error_type(message)
    return response.parse_body(model)
