"""The `serve` function, which runs the app under uvicorn."""

import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from placelens.api.settings import ServerSettings, is_loopback, read_token_from_environment
from placelens.store import Store
from placelens.utils.errors import PlacelensError, require_extra
from placelens.utils.iteration import as_list


def serve(
    store: Store,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_host: str | Sequence[str] = (),
    read_only: bool = False,
    base_map: str | None = None,
    base_map_credit: str = "",
    device: str = "auto",
    on_listening: Callable[[str], object] | None = None,
) -> None:
    """Serve the HTTP API and the web page until SIGINT or SIGTERM.

    Requests in flight are completed before the function returns.

    Parameters
    ----------
    store : Store
        The store to serve.
    host : str, default "127.0.0.1"
        The address to listen on. Any address other than loopback requires a token.
    port : int, default 8000
        The port to listen on. 0 selects a free port.
    token : str, optional
        The bearer token that clients must send: 16 or more ASCII characters without spaces. Defaults to
        the environment variable `PLACELENS_TOKEN`. Without either, a random one is generated, and only
        loopback is served.
    allow_host : str or sequence of str, optional
        Accepted values of the `Host` header besides loopback, such as a proxy's name. Requires a token.
    read_only : bool, default False
        Whether to reject uploads, labels, retraining and sampling for review.
    base_map : str, optional
        A tile URL template for the page's maps, such as `https://HOST/{z}/{x}/{y}.png`. By default the page
        contacts no other host.
    base_map_credit : str, default ""
        The attribution shown on the base map.
    device : {"auto", "cpu", "cuda", "mps", "xpu"}, default "auto"
        The device that embeds queries and uploads.
    on_listening : callable, optional
        Called with the service's URL once the socket is listening. A generated token is in its query
        string. By default, a URL with a generated token is printed.

    Returns
    -------
    None
        The function blocks until the server stops.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> placelens.serve(store, port=8080, read_only=True, on_listening=print)
    http://127.0.0.1:8080/?token=...
    """
    allowed_hosts = as_list(allow_host)
    token = token or read_token_from_environment()
    if token is None and not all(map(is_loopback, [host, *allowed_hosts])):
        raise PlacelensError(
            "A --host or --allow-host other than loopback requires a token, which its clients must know in "
            "advance.\nRun: export PLACELENS_TOKEN=$(openssl rand -hex 32)"
        )
    settings = ServerSettings(
        token=token or secrets.token_hex(24),
        allowed_hosts=allowed_hosts if token else ["localhost"],
        read_only=read_only,
        base_map=base_map,
        base_map_credit=base_map_credit,
        device=device,
    )
    with require_extra("serve"):
        import uvicorn

        from placelens.api.app import create_app

    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise PlacelensError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        ) from error
    config = uvicorn.Config(
        create_app(store, settings), log_level="warning", access_log=False, server_header=False, ws="none"
    )
    with listener, suppress(KeyboardInterrupt):
        url_host = f"[{host}]" if is_ipv6 else host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        if not token:
            url += f"/?token={settings.token}"
        if on_listening:
            on_listening(url)
        elif not token:
            print(url, flush=True)
        uvicorn.Server(config).run([listener])
