"""Times each interaction of the Explore screen on 3.56M synthetic rows. Run it from the repository's root.

python -m benchmarks.explore prepare DIRECTORY   # writes the store, once
python -m benchmarks.explore time DIRECTORY      # prints a Markdown table; screenshots go to DIRECTORY

Chromium performs the interactions on a new server, twice. Their requests are then replayed without a browser
on another new server, twice. The first pass is cold: each column, view and selection is new to the server.
The second is warm. Times are in milliseconds, and start once the server has finished its background work.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil
from playwright.sync_api import Page, Request, sync_playwright

import placelens
from benchmarks.explore_store import prepare_store
from tests.api.sample_store import run_server
from tests.api.web.browsers import launch_browser
from tests.api.web.page_helpers import drag_pointer

OPENING = "Open the screen"
SAVED_COLUMN = "selection"
# Records the last input, the first frame after the views have finished, and the last image to load.
TIMING_SCRIPT = """
window.times = { input: 0, drawn: 0, images: 0 };
for (const name of ["pointerup", "change", "popstate"]) {
  addEventListener(name, () => { times.input = performance.now(); }, true);
}
document.addEventListener("load", () => { times.images = performance.now(); }, true);
const busySelector = "[aria-busy=true], .loading, .save-selection :disabled";
window.isBusy = () => Boolean(document.querySelector(busySelector));
new MutationObserver((records) => {
  const isImage = ({ target }) => target.matches?.(".photo, .tooltip, #toasts");
  if (isBusy() || records.every(isImage)) return;
  requestAnimationFrame(() => setTimeout(() => { times.drawn = performance.now(); }));
}).observe(document, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });
"""


class RecordedRequest(NamedTuple):
    method: str
    path: str
    body: object


class Measurement(NamedTuple):
    drawn_ms: float
    images_ms: float
    requests: list[RecordedRequest]


def wait_until_idle(server: httpx.Client) -> None:
    process = psutil.Process(server.process.pid)
    while process.cpu_percent(0.5) > 3:
        pass


@contextmanager
def start_server(directory: Path) -> Iterator[httpx.Client]:
    """Yields a client once the server has finished its background work."""
    with run_server(placelens.open(directory / "store")) as server:
        start = time.perf_counter()
        wait_until_idle(server)
        print(f"Idle {time.perf_counter() - start:.1f} s after /readyz.")
        yield server
        memory = psutil.Process(server.process.pid).memory_info().rss
        print(f"Resident memory at the end: {memory / 2**30:.2f} GiB.")


def drop_saved_column(server: httpx.Client) -> None:
    with suppress(placelens.PlacelensError):
        placelens.derive(server.store, "photos", SAVED_COLUMN, drop=True)


def list_interactions(page: Page) -> dict[str, Callable[[], object]]:
    def choose_option(label: str, value: str) -> Callable[[], object]:
        return partial(page.get_by_label(label, exact=True).select_option, value)

    def click_button(name: str) -> Callable[[], object]:
        return page.get_by_role("button", name=name, exact=True).first.click

    def save_selection() -> None:
        click_button("Save as column")()
        click_button("Save")()

    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    loop = 0.5 + (0.36 + 0.05 * np.sin(7 * angles))[:, None] * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    return {
        OPENING: page.get_by_role("link", name="Explore").click,
        "Colour by numbers": choose_option("Colour by", "greenery"),
        "Select a range": page.locator(".histogram button").nth(3).click,
        "Extend the range": page.locator(".histogram button").nth(12).click,
        "Colour by classes": choose_option("Colour by", "land_use"),
        "Select a class": page.locator(".class-entry").nth(1).click,
        "Clear the selection": click_button("Clear"),
        "Colour by 70,000 classes": choose_option("Colour by", "GEOID"),
        "Colour by cluster": choose_option("Colour by", "cluster"),
        "Draw a lasso": partial(drag_pointer, page, ".lasso", loop),
        "Next page of photos": click_button("Next"),
        "Select a hexagon": page.locator(".viewport").click,
        "Back": partial(page.evaluate, "history.back()"),
        "Pan": partial(drag_pointer, page, ".viewport", np.array([[0.5, 0.5], [0.52, 0.51], [0.55, 0.52]])),
        **{f"Zoom in, step {step}": click_button("Zoom in") for step in range(1, 6)},
        "Colour regions by numbers": choose_option("Colour by", "sky"),
        "Select a region": page.locator(".viewport").click,
        "Switch to hexagons": choose_option("Areas", "hexagons"),
        "Open a photo's details": page.locator(".photo-pages .photo").first.click,
        "Close the details": click_button("Close"),
        "Tick a photo": click_button("Select"),
        "Show everything": click_button("Show everything"),
        "Save as a column": save_selection,
        "Colour by the saved column": choose_option("Colour by", SAVED_COLUMN),
    }


def time_in_browser(page: Page, server: httpx.Client, directory: Path) -> dict[str, Measurement]:
    requests: list[RecordedRequest] = []

    def record_request(request: Request) -> None:
        path = request.url.removeprefix(server.url)
        if path.startswith("/v1/") and not path.startswith("/v1/thumbnail"):
            requests.append(RecordedRequest(request.method, path, json.loads(request.post_data or "null")))

    page.add_init_script(TIMING_SCRIPT)
    page.goto(f"{server.url}/?token={server.token}#/runs")
    page.wait_for_function("() => times.drawn > 0 && !isBusy()")
    page.on("request", record_request)
    measurements = {}
    for index, (name, interact) in enumerate(list_interactions(page).items()):
        wait_until_idle(server)
        requests.clear()
        interact()
        page.wait_for_function("() => times.drawn > times.input && !isBusy()", polling=250)
        wait_until_idle(server)
        page.wait_for_function("() => !isBusy()", polling=250)
        times = page.evaluate("times")
        if errors := page.locator(".view-error:visible").all_inner_texts():
            raise RuntimeError(f"{name} failed: {errors}")
        end_times = [times["drawn"], max(times["drawn"], times["images"])]
        measurements[name] = Measurement(*(end - times["input"] for end in end_times), requests.copy())
        page.screenshot(path=directory / f"screenshot-{index:02}.png")
    page.close()
    drop_saved_column(server)
    return measurements


def replay_requests(server: httpx.Client, requests: list[RecordedRequest]) -> tuple[float, int]:
    """Returns the milliseconds and the response bytes of one interaction's requests."""

    def send_request(request: RecordedRequest) -> int:
        return len(server.request(request.method, request.path, json=request.body).raise_for_status().content)

    # The page sends these in order, and then the views' requests together.
    in_order = [
        request for request in requests if request.method == "GET" or request.path.endswith("/columns")
    ]
    together = [request for request in requests if request not in in_order]
    with ThreadPoolExecutor(6) as pool:
        start = time.perf_counter()
        byte_count = sum(map(send_request, in_order)) + sum(pool.map(send_request, together))
        return 1000 * (time.perf_counter() - start), byte_count


def time_over_http(
    server: httpx.Client, measurements: dict[str, Measurement]
) -> dict[str, tuple[float, int]]:
    results = {}
    for name, measurement in measurements.items():
        wait_until_idle(server)
        results[name] = replay_requests(server, measurement.requests)
    drop_saved_column(server)
    return results


def time_interactions(directory: Path) -> None:
    with start_server(directory) as server, sync_playwright() as playwright:
        drop_saved_column(server)
        browser = launch_browser(playwright, "chromium")
        open_page = partial(browser.new_page, viewport={"width": 1440, "height": 900})
        cold, warm = (time_in_browser(open_page(), server, directory) for _ in range(2))
    with start_server(directory) as server:
        http_cold, http_warm = (time_over_http(server, cold) for _ in range(2))
    with run_server(placelens.open(directory / "store")) as server:
        early_ms, _ = replay_requests(server, cold[OPENING].requests)
    print(f"Opening the screen right after /readyz, during the background work: {early_ms:.0f} ms.")
    print("| Interaction | HTTP, cold | HTTP, warm | Chromium, cold | Chromium, warm | With photos | kB |")
    print("|---|---|---|---|---|---|---|")
    for name in cold:
        numbers = [http_cold[name][0], http_warm[name][0], cold[name].drawn_ms, warm[name].drawn_ms]
        numbers += [cold[name].images_ms, http_cold[name][1] / 1000]
        print("|", " | ".join([name, *(f"{number:.0f}" for number in numbers)]), "|")


if __name__ == "__main__":
    {"prepare": prepare_store, "time": time_interactions}[sys.argv[1]](Path(sys.argv[2]))
