"""The app as a Ray Serve application: `serve run placelens.api.on_ray:app`.

Each replica opens PLACELENS_STORE. It requires PLACELENS_TOKEN, as it cannot tell who can reach the proxy.
"""

import os
from typing import Any

from ray import serve

import placelens
from placelens.api.limits import ConcurrencyLimiters
from placelens.api.settings import MIN_TOKEN_LENGTH, ServerSettings, read_token_from_environment
from placelens.utils.errors import PlacelensError
from placelens.utils.ray_session import check_not_in_job_directory


def app(arguments: dict[str, Any]) -> Any:
    """Builds the application. `arguments` takes the fields of `ServerSettings`, except `token`."""
    # Reports invalid arguments once, and not from each replica.
    ServerSettings(**arguments, token="0" * MIN_TOKEN_LENGTH)

    def create_replica_app() -> Any:
        from placelens.api.app import create_app

        token = read_token_from_environment()
        if not (os.environ.get("PLACELENS_STORE") and token):
            raise PlacelensError("Under Ray Serve, set PLACELENS_STORE and PLACELENS_TOKEN on every node.")
        store = placelens.open()
        check_not_in_job_directory(store.uri, "store")
        return create_app(store, ServerSettings(**arguments, token=token), preload=True)

    # Ray admits more requests than the app does, so that a full queue returns 429 as it does without Ray.
    max_requests = 2 * ConcurrencyLimiters().max_concurrent_requests
    deployment = serve.deployment(
        name="placelens",
        max_ongoing_requests=max_requests,
        max_queued_requests=max_requests,
        graceful_shutdown_timeout_s=120,
    )
    return deployment(serve.ingress(create_replica_app)()).bind()
