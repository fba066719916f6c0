"""Checks that run before the app: host, origin, token, concurrency limits and body size."""

import asyncio
import hmac
import re
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from placelens.api import limits
from placelens.api.limits import ConcurrencyLimiters, RequestRejectedError
from placelens.api.settings import ServerSettings, is_loopback

# Exempt from every check, because a kubelet sends the pod's address as Host, and no token.
PROBE_PATHS = ("/healthz", "/readyz")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
    503: "server_error",
}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def get_route_path(scope: Scope) -> str:
    """Returns the request's path without the prefix under which a proxy mounts the app."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


def make_error_response(status: int, message: str) -> JSONResponse:
    """Builds an error response in the format that OpenAI's clients parse."""
    text = message.encode(errors="replace").decode()  # it may quote a lone surrogate from the request
    error = {"message": text, "type": _ERROR_TYPES.get(status, "invalid_request_error")}
    return JSONResponse({"error": error}, status, _ERROR_HEADERS.get(status))


class SecurityMiddleware:
    """Rejects requests and adds security headers. Checks precede reading the body, to stay cheap."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, limiters: ConcurrencyLimiters) -> None:
        self._app = app
        self._token = settings.token
        self._limiters = limiters
        self._allowed_hosts = {_strip_port(host) for host in settings.allowed_hosts}
        policy = (
            f"default-src 'self'; img-src 'self' blob: {settings.tile_origin}; base-uri 'none'; "
            "form-action 'none'; frame-ancestors 'none'"
        )
        self._response_headers = [
            (b"content-security-policy", policy.encode()),
            (b"cross-origin-resource-policy", b"same-origin"),
            (b"x-content-type-options", b"nosniff"),
            (b"cache-control", b"no-store"),  # so that no cached photo outlives `forget`
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or get_route_path(scope) in PROBE_PATHS:
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *self._response_headers]
            await send(message)

        headers = Headers(scope=scope)
        path = get_route_path(scope)
        is_static_file = path == "/" or path.startswith("/web/")  # these hold no data from the store
        with ExitStack() as reservations:
            try:
                self._check_host(headers)
                self._check_origin(path, headers)
                if not is_static_file:
                    self._check_token(headers)
                if path.startswith("/v1/"):
                    reservations.enter_context(self._limiters.get_path_limiter(path).acquire_capacity())
                    receive = _make_replay_channel(
                        await self._read_body(headers, receive, reservations), receive
                    )
            except RequestRejectedError as error:
                response = make_error_response(error.status, str(error))
                return await response(scope, receive, send_with_headers)
            return await self._app(scope, receive, send_with_headers)

    def _check_host(self, headers: Headers) -> None:
        if not self._allowed_hosts:
            return  # DNS rebinding lets another site reach this machine, but does not reveal the token
        host = _strip_port(headers.get("host", ""))
        if not (is_loopback(host) or host in self._allowed_hosts):
            raise RequestRejectedError(
                403, f"Host {host!r} is not allowed. Start the service with --allow-host."
            )

    def _check_origin(self, path: str, headers: Headers) -> None:
        """Rejects requests from other sites, except a link to the page."""
        host = headers.get("host", "")
        origin = headers.get("origin", host).rpartition("://")[2]
        is_cross_site = headers.get("sec-fetch-site") in ("cross-site", "same-site") and path != "/"
        if is_cross_site or not (origin == host or origin.lower() in self._allowed_hosts):
            raise RequestRejectedError(403, "Cross-origin requests are not allowed.")

    def _check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            token.strip().encode(), self._token.encode()
        ):
            raise RequestRejectedError(401, "Send the service's token, as Authorization: Bearer TOKEN.")

    async def _read_body(self, headers: Headers, receive: Receive, reservations: ExitStack) -> bytes:
        """Reads the body within the limits. Its bytes stay reserved until `reservations` closes."""
        chunks = []
        received_bytes = 0
        reserved_bytes = 0

        def acquire_bytes(total_bytes: int) -> None:
            nonlocal reserved_bytes
            if total_bytes > limits.MAX_BODY_BYTES:
                raise RequestRejectedError(
                    413,
                    f"The request body exceeds {limits.MAX_BODY_BYTES >> 20} MiB. "
                    "Send fewer or smaller photos.",
                )
            if total_bytes > reserved_bytes:
                limiter = self._limiters.body_bytes
                reservations.enter_context(limiter.acquire_capacity(total_bytes - reserved_bytes))
                reserved_bytes = total_bytes

        acquire_bytes(int(headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(limits.BODY_TIMEOUT_SECONDS):
                while True:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise RequestRejectedError(400, "The request body is truncated.")
                    chunk = message.get("body", b"")
                    received_bytes += len(chunk)
                    acquire_bytes(received_bytes)
                    chunks.append(chunk)
                    if not message.get("more_body"):
                        break
        except TimeoutError:
            raise RequestRejectedError(
                408, f"The request body did not arrive within {limits.BODY_TIMEOUT_SECONDS} s."
            ) from None
        body = b"".join(chunks)
        if body.count(b",") > limits.MAX_BODY_VALUES:  # parsing them would block the event loop
            raise RequestRejectedError(
                413, f"The request body has more than {limits.MAX_BODY_VALUES:,} values. Send fewer."
            )
        return body


def _make_replay_channel(body: bytes, receive: Receive) -> Receive:
    """Returns a channel that delivers the already consumed `body`, then the messages of `receive`."""
    pending_messages = [{"type": "http.request", "body": body}]

    async def receive_message() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return receive_message


def _strip_port(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower())
