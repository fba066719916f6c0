"""Helpers for sending requests to a test server and parsing its responses."""

import json
import socket
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families


def parse_success(response):
    assert response.status_code == 200, response.text
    return response.json()


def parse_error(response):
    return response.status_code, response.json()["error"]["message"]


def read_stored_photo(api, id):
    return Path(parse_success(api.get("/v1/row", params={"id": id}))["uri"]).read_bytes()


def get_metric(api, name, **labels):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if (sample.name, sample.labels) == (name, labels)
    )


@contextmanager
def start_request(api, path, body, length=None):
    """Sends only the headers. Yields a function that sends `body` and returns the status and the JSON."""
    with socket.create_connection(("127.0.0.1", api.base_url.port), timeout=120) as connection:
        fields = {
            "Host": "localhost",
            "Authorization": f"Bearer {api.token}",
            "Content-Type": "application/json",
            "Content-Length": length or len(body),
        }
        head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        connection.sendall(f"{head}\r\n".encode())

        def finish_request():
            connection.sendall(body)
            response = HTTPResponse(connection)
            response.begin()
            return response.status, json.loads(response.read())

        yield finish_request
