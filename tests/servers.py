"""Servers on loopback that tests start and stop."""

import hashlib
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.1)
    return value


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_background_process(command, **options):
    """Starts `command`, and kills it and its descendants when the block exits."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class PhotoServer(ThreadingHTTPServer):
    """Serves `files`. A path in `blocked_paths` is answered only once `unblock_event` is set."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        self.files = {}
        self.blocked_paths = set()
        self.fail_once_paths = set()
        self.get_counts = Counter()
        self.unblock_event = threading.Event()
        super().__init__(("127.0.0.1", 0), _PhotoHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """Ignores connection errors, because tests kill clients on purpose."""


class _PhotoHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        data = self.server.files.get(self.path)
        should_fail = self.path in self.server.fail_once_paths
        self.server.fail_once_paths.discard(self.path)
        self.send_response(503 if should_fail else 404 if data is None else 200)
        self.send_header("Content-Length", str(len(data or b"")))
        self.send_header("ETag", hashlib.sha256(data or b"").hexdigest())
        self.end_headers()

    def do_GET(self):
        self.server.get_counts[self.path] += 1
        if self.path in self.server.blocked_paths:
            self.server.unblock_event.wait(300)
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *arguments):
        pass
