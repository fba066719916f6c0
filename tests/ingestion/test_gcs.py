"""Tests Arrow's Google Cloud Storage client against a minimal fake of the service's JSON API."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import placelens
from placelens.utils import uris
from tests.photos import encode_image, get_embed_counts, make_picture
from tests.ray_cluster import REPOSITORY
from tests.servers import find_free_port, is_listening, run_background_process, wait_until

OBJECTS = {f"in/{seed}.jpg": encode_image(make_picture(seed)) for seed in range(3)} | {
    "list.csv": b"file\nin/0.jpg\nno.jpg\n"
}


def get_object_metadata(name):
    time = "2020-01-01T00:00:00Z"
    return {
        "bucket": "b",
        "name": name,
        "size": len(OBJECTS[name]),
        "generation": 1,
        "timeCreated": time,
        "updated": time,
    }


class FakeGcsHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        name = unquote(url.path.partition("/o/")[2])
        status = 200
        headers = {}
        if not name:
            names = [name for name in OBJECTS if name.startswith(query.get("prefix", [""])[0])]
            body = json.dumps({"items": list(map(get_object_metadata, names))}).encode()
        elif name not in OBJECTS:
            status = 404
            body = b"{}"
        elif "alt" in query:
            first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
            body = OBJECTS[name][int(first) : int(last or 1e9) + 1]
            headers = {"x-goog-generation": "1"}
        else:
            body = json.dumps(get_object_metadata(name)).encode()
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def test_embed_reads_gcs_prefix_and_manifest(store, tiny_encoder, monkeypatch):
    port = find_free_port()
    # The server needs its own process, because Arrow holds the GIL while it opens a file.
    with run_background_process([sys.executable, "-m", "tests.ingestion.test_gcs", port], cwd=REPOSITORY):
        wait_until(lambda: is_listening(port))
        monkeypatch.setenv("CLOUD_STORAGE_EMULATOR_ENDPOINT", f"http://127.0.0.1:{port}")
        uris._get_gcs_filesystem.cache_clear()
        assert get_embed_counts(placelens.embed(store, "gs://b/in", encoder=tiny_encoder)) == (3, 0, 0)
        assert get_embed_counts(placelens.embed(store, "gs://b/list.csv")) == (0, 1, 1)
    assert store.failures.read()["reason"].to_pylist() == ["missing file"]


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), FakeGcsHandler).serve_forever()
