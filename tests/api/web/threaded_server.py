"""Runs the service in a thread of the test process."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from placelens.api.app import create_app
from placelens.api.settings import ServerSettings
from tests.api.sample_store import TOKEN, connect_client


@contextmanager
def run_threaded_server(store, *, port=0, token=TOKEN, **settings):
    """Serves `store` from a thread, which saves a new process's imports and model loading.

    Yields a client with the attributes `store`, `url`, `token` and `stop_server`.
    """
    app = create_app(store, ServerSettings(token=token, **settings))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5))
    listener = socket.create_server(("127.0.0.1", port))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()

    def stop_server():
        server.should_exit = True
        thread.join()
        listener.close()

    try:
        with connect_client(store, url, token) as client:
            client.stop_server = stop_server
            yield client
    finally:
        stop_server()
