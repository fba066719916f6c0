"""How results and progress appear in a notebook."""

import base64
import gc
import io
import re
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import placelens
from placelens import _python_api
from placelens.operations import _display
from placelens.utils import notebook
from placelens.utils.serialization import to_json
from tests.training.synthetic_stores import put_embedded_rows

MARKUP = '<script src="https://example.invalid/a.js"></script>$x$'


class Fragment(HTMLParser):
    """The tags, cell texts and images of an HTML fragment."""

    def __init__(self, markup):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.images = {}
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            values = dict(attributes)
            data = base64.b64decode(values["src"].removeprefix("data:image/jpeg;base64,"), validate=True)
            self.images[values["alt"]] = np.asarray(Image.open(io.BytesIO(data)), int)

    def handle_data(self, data):
        self.texts.append(data)


def has_colour(pixels, colour):
    return (np.abs(pixels - colour).max(2) < 12).sum() > 30


@pytest.fixture
def shell(monkeypatch):
    """A kernel's shell with IPython's formatters. test_example.py runs a real kernel."""
    shell = SimpleNamespace(display_formatter=DisplayFormatter(), outputs=[])
    shell.display_pub = SimpleNamespace(publish=lambda data, **options: shell.outputs.append((data, options)))
    shell.render = lambda value: shell.display_formatter.format(value)[0].get("text/html")
    for module in (_python_api, _display):
        monkeypatch.setattr(module, "get_notebook_shell", lambda: shell)
    return shell


@pytest.fixture
def photo_store(store, tmp_path):
    paths = [str(tmp_path / f"{colour}.png") for colour in ("red", "blue")]
    for path, colour in zip(paths, ("red", "blue"), strict=True):
        Image.new("RGB", (32, 24), colour).save(path)
    rows = pa.table({"id": ["red", "blue"], "uri": paths, MARKUP.replace(".", ""): [MARKUP, None]})
    rows = rows.append_column("lat", [[50.0, 50.1]]).append_column("lon", [[8.0, 8.1]])
    put_embedded_rows(store, np.ones((1, 2)))
    store.table("photos").upsert_rows(rows)
    store.get_vector_set("photos").write(rows["id"].combine_chunks(), np.eye(2))
    return store


def test_search_shows_an_escaped_table_a_gallery_and_a_map(photo_store, shell):
    hits = placelens.search(photo_store, vector=[1.0, 0.0], k=3)
    assert type(hits) is pa.Table
    fragment = Fragment(shell.render(hits))
    assert MARKUP in fragment.texts
    assert not fragment.tags & {"script", "link", "iframe", "a"}
    assert list(fragment.images) == ["Photos of 3 of 3 rows", "Map of score"]
    gallery = fragment.images["Photos of 3 of 3 rows"]
    assert has_colour(gallery[:, :240], (255, 0, 0)) and has_colour(gallery[:, 500:], (0, 0, 255))

    placelens.forget(photo_store, where="id = 'red'")
    assert not has_colour(Fragment(shell.render(hits)).images["Photos of 3 of 3 rows"], (255, 0, 0))


def test_other_arrow_tables_are_unaffected_and_results_are_released(photo_store, shell):
    gc.collect()
    origin_count = len(_display._origins)
    assert shell.render(placelens.scan(photo_store, where="false"))
    assert shell.render(pa.table({"id": ["red"]})) is None
    gc.collect()
    assert len(_display._origins) == origin_count


def test_positions_of_posts_are_not_mapped(photo_store, shell):
    placelens.derive(photo_store, "photos", "post_id", "id")
    assert list(Fragment(shell.render(placelens.scan(photo_store))).images) == ["Photos of 3 of 3 rows"]


def test_run_shows_its_metrics_and_a_map(trained_store):
    options = {"label": "kind", "bag": "GEOID", "pool": "mean", "split": "random", "folds": 2}
    report = placelens.train(trained_store, name="shown", baselines=False, **options)
    fragment = Fragment(report._repr_html_())
    assert {f"{report.metrics['accuracy']:.6g}", "true park", "predicted shop"} <= set(fragment.texts)
    assert has_colour(fragment.images["Map of held-out prediction"], (0x00, 0x72, 0xB2))
    assert b"_repr" not in to_json(report)

    predictions = placelens.predict(trained_store, "rows")
    assert list(Fragment(predictions._repr_html_()).images) == ["Map of rows_prediction"]
    assert "tracts" in Fragment(placelens.status(trained_store)._repr_html_()).texts


def test_progress_bar_is_the_default_and_is_removed(photo_store, shell, tmp_path, monkeypatch):
    placelens.export(photo_store, "photos", tmp_path / "out.csv", progress=lambda *_: None)
    assert not shell.outputs
    monkeypatch.setattr(notebook, "_UPDATE_INTERVAL_SECONDS", 0)
    placelens.export(photo_store, "photos", tmp_path / "out.csv")
    (first, first_options), (last, last_options) = shell.outputs
    assert re.match(r'<progress value="0" max="3"></progress> Exporting', first["text/html"])
    assert last["text/html"] == ""
    assert last_options == first_options | {"update": True}
