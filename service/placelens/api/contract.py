"""Prints the OpenAPI document, for schemas/openapi.json. A test fails when that file is out of date."""

import json
import tempfile

from placelens.api.app import create_app
from placelens.api.settings import MIN_TOKEN_LENGTH, ServerSettings
from placelens.store import Store


def generate_openapi_schema() -> str:
    with tempfile.TemporaryDirectory() as directory:
        return json.dumps(
            create_app(Store(directory), ServerSettings(token="0" * MIN_TOKEN_LENGTH)).openapi(), indent=1
        )


if __name__ == "__main__":
    print(generate_openapi_schema())
