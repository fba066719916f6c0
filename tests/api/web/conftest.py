"""Browsers and servers for the web page's tests.

Each test runs in every `Environment`. All but the first are `slow`, except that a test marked `smoke` also
runs by default in Firefox at phone size on S3. Select one by id: `pytest -m "" -k firefox-desktop`.
"""

import shutil
import uuid
from contextlib import ExitStack
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from pyarrow import fs

import placelens
from tests.api.web.browsers import launch_browser
from tests.api.web.page_helpers import TIMEOUT_MS
from tests.api.web.run_store import build_run_store
from tests.api.web.threaded_server import run_threaded_server
from tests.photos import encode_image, make_picture
from tests.servers import PhotoServer

VIEWPORTS = {"desktop": {"width": 1200, "height": 700}, "phone": {"width": 390, "height": 780}}
expect.set_options(timeout=TIMEOUT_MS)


class Environment(NamedTuple):
    browser: str
    viewport: str
    storage: str


DEFAULT_ENVIRONMENT = Environment("chromium", "desktop", "local")
SMOKE_ENVIRONMENT = Environment("firefox", "phone", "s3")
ENVIRONMENTS = [
    DEFAULT_ENVIRONMENT,
    Environment("chromium", "phone", "local"),
    Environment("firefox", "desktop", "local"),
    SMOKE_ENVIRONMENT,
]


def pytest_generate_tests(metafunc):
    if "environment" not in metafunc.fixturenames:
        return
    default_environments = [DEFAULT_ENVIRONMENT]
    if metafunc.definition.get_closest_marker("smoke"):
        default_environments.append(SMOKE_ENVIRONMENT)
    parameters = [
        pytest.param(
            values, id="-".join(values), marks=() if values in default_environments else pytest.mark.slow
        )
        for values in ENVIRONMENTS
    ]
    metafunc.parametrize("environment", parameters, indirect=True, scope="module")


@pytest.fixture(scope="module")
def environment(request):
    """On S3, the module's tests run with MinIO's environment variables."""
    environment = request.param
    with pytest.MonkeyPatch.context() as monkeypatch:
        if environment.storage == "s3":
            for name, value in request.getfixturevalue("s3_server").items():
                monkeypatch.setenv(name, value)
        yield environment


@pytest.fixture(scope="module")
def browser(environment):
    """Module-scoped, because Playwright's event loop would break `asyncio.run` in other tests."""
    with sync_playwright() as playwright:
        yield launch_browser(playwright, environment.browser)


@pytest.fixture
def allowed_origins():
    """The origins that a page may send requests to, besides its own."""
    return set()


@pytest.fixture
def open_page(browser, environment, allowed_origins):
    """A function that opens a page in a new browser profile, as another user would.

    A script error, or a request to another origin, fails the test, also in a new tab.
    """
    errors = []
    contexts = []

    def watch_page(page):
        def check_request(request):
            origin = get_origin(request.url)
            is_allowed = origin == get_origin(page.url) or origin in allowed_origins
            if request.url.startswith("http") and not is_allowed and not request.is_navigation_request():
                errors.append(f"request to {request.url}")

        def check_console(message):
            if "Content Security Policy" in message.text.replace("-", " "):  # a blocked request or script
                errors.append(message.text)

        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", check_request)
        page.on("console", check_console)

    def open_new_page(viewport=environment.viewport):
        context = browser.new_context(viewport=VIEWPORTS[viewport])
        contexts.append(context)
        context.set_default_timeout(TIMEOUT_MS)
        context.on("page", watch_page)
        return context.new_page()

    yield open_new_page
    for context in contexts:
        context.close()
    assert not errors


def get_origin(url):
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def phone_page(open_page):
    return open_page("phone")


@pytest.fixture(scope="module")
def make_store(browser, environment, tmp_path_factory):
    """A function that returns a copy of a local store, or an empty store, on the environment's storage.

    Depends on `browser`, so that nothing is built if the browser is missing.
    """

    def copy_store(source=None):
        if environment.storage == "local":
            path = tmp_path_factory.mktemp("served") / "store"
            return placelens.open(shutil.copytree(source.uri, path) if source else path)
        uri = f"s3://bucket/{uuid.uuid4().hex}"
        if source:
            fs.copy_files(source.uri, uri)
        return placelens.open(uri)

    return copy_store


@pytest.fixture
def start_server():
    """A function that serves a store until the test ends. It takes `port` and any server setting."""
    with ExitStack() as servers:
        yield lambda store, **options: servers.enter_context(run_threaded_server(store, **options))


@pytest.fixture(scope="module")
def api(make_store, sample_store):
    """A server on a copy of the sample store, for the module's tests that do not write."""
    with run_threaded_server(make_store(sample_store)) as client:
        yield client


@pytest.fixture
def isolated_api(make_store, sample_store, start_server):
    """A server on a copy of the sample store that no other test reads."""
    return start_server(make_store(sample_store))


class _TileFiles(dict):
    def get(self, path, default=None):
        return encode_image(make_picture(0))


@pytest.fixture
def tile_server(allowed_origins):
    """Serves an image at every path. `template` is the base map's URL, and `get_counts` counts by path."""
    with PhotoServer() as server:
        server.files = _TileFiles()
        server.template = server.url + "/{z}/{x}/{y}.png"
        allowed_origins.add(server.url)
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def run_store(tmp_path_factory):
    """A store for the Runs and Review screens. Use `make_store` before writing to it."""
    return build_run_store(tmp_path_factory.mktemp("run_store"))
