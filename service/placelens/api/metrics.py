"""Prometheus metrics of one process."""

import time
from collections.abc import Collection
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from placelens.api.limits import ConcurrencyLimiters
from placelens.api.security import get_route_path

_LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    """The service's collectors, in a registry of their own."""

    def __init__(self, limiters: ConcurrencyLimiters) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.request_counter = Counter(
            "placelens_requests", "Responses sent.", ["route", "status"], registry=registry
        )
        self.latency_histogram = Histogram(
            "placelens_request_seconds",
            "Request latency.",
            ["route"],
            registry=registry,
            buckets=_LATENCY_BUCKETS_SECONDS,
        )
        self.embedding_counter = Counter(
            "placelens_embedded", "Inputs of /v1/embeddings.", ["kind"], registry=registry
        )
        in_flight_gauge = Gauge("placelens_queue", "Units of work in flight.", ["queue"], registry=registry)
        limit_gauge = Gauge(
            "placelens_queue_limit",
            "In-flight limit, above which requests get 429.",
            ["queue"],
            registry=registry,
        )
        for label, limiter in limiters.get_limiters_by_label().items():
            in_flight_gauge.labels(label).set_function(partial(getattr, limiter, "in_flight"))
            limit_gauge.labels(label).set(limiter.limit)


class MetricsMiddleware:
    """Counts and times requests. Routes are labelled by pattern, so that no request can add a series."""

    def __init__(self, app: ASGIApp, metrics: Metrics, paths: Collection[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = 500
        path = get_route_path(scope)

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        finally:
            route = path if path in self._paths else getattr(scope.get("route"), "path", "other")
            self._metrics.request_counter.labels(route, status).inc()
            self._metrics.latency_histogram.labels(route).observe(time.perf_counter() - start_time)
