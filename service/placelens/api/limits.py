"""Request size limits and concurrency limits. docs/serving.md lists them."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_BODY_BYTES = 32 << 20
MAX_BODY_VALUES = 200_000
BODY_TIMEOUT_SECONDS = 60
MAX_INPUTS = 256  # photos, texts or ids in a request
MAX_K = 1_000
MAX_MAP_POINTS = 20_000
MAX_LABELS = 10_000
MAX_TEXT_LENGTH = 20_000
MAX_FILTER_LENGTH = 2_000


class RequestRejectedError(Exception):
    """The request is rejected with the HTTP code `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ConcurrencyLimiter:
    """Rejects work beyond `limit` units in flight. It is not thread-safe: only the event loop uses it."""

    def __init__(self, resource_name: str, limit: int) -> None:
        self.resource_name = resource_name
        self.limit = limit
        self.in_flight = 0

    @contextmanager
    def acquire_capacity(self, amount: int = 1) -> Iterator[None]:
        """Holds `amount` units during the block, or rejects the request with 429 without waiting."""
        if self.in_flight + amount > self.limit:
            raise RequestRejectedError(
                429, f"The limit of {self.limit:,} concurrent {self.resource_name} is reached. Retry shortly."
            )
        self.in_flight += amount
        try:
            yield
        finally:
            self.in_flight -= amount


class ConcurrencyLimiters:
    """A limiter for each class of work, so that slow requests cannot starve fast ones."""

    def __init__(self) -> None:
        self.requests = ConcurrencyLimiter("requests", 128)
        self.embeddings = ConcurrencyLimiter("embedding requests", 64)
        self.uploads = ConcurrencyLimiter("uploads", 8)
        self.inputs = ConcurrencyLimiter("photos and texts to embed", 2 * MAX_INPUTS)
        self.scans = ConcurrencyLimiter("requests for confusions, maps and review queues", 4)
        self.training = ConcurrencyLimiter("retraining jobs", 1)
        self.body_bytes = ConcurrencyLimiter("request body bytes", 4 * MAX_BODY_BYTES)

    def get_limiters_by_label(self) -> dict[str, ConcurrencyLimiter]:
        """Returns each limiter by its value of the Prometheus label `queue`, which must not change."""
        return {
            "requests": self.requests,
            "embeddings": self.embeddings,
            "uploads": self.uploads,
            "inputs": self.inputs,
            "scans": self.scans,
            "training": self.training,
            "body_bytes": self.body_bytes,
        }

    def get_path_limiter(self, path: str) -> ConcurrencyLimiter:
        return {"/v1/embeddings": self.embeddings, "/v1/photos": self.uploads}.get(path, self.requests)

    @property
    def max_concurrent_requests(self) -> int:
        return self.requests.limit + self.embeddings.limit + self.uploads.limit
