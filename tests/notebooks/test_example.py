"""Runs the example notebook in a real kernel."""

import re

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

from tests.ray_cluster import REPOSITORY

# The last cell of the notebook in this test.
CHECKS = """
from placelens.utils import notebook
notebook._UPDATE_INTERVAL_SECONDS = 0
placelens.export(store, "photos", directory / "photos.csv")
means = placelens.read_dataframe(store, "tract_greenery").to_crs(tracts.crs)
assert np.corrcoef(means.centroid.x, means["greenery_mean"])[0, 1] > 0.7
assert list(hits["canopy"]) == ["sparse"] * 3
"""


class RecordingClient(NotebookClient):
    """Keeps every displayed fragment, including those that a later update replaces."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.fragments = []

    def process_message(self, message, cell, cell_index):
        self.fragments.append(message["content"].get("data", {}).get("text/html", ""))
        return super().process_message(message, cell, cell_index)


def test_example_notebook_runs_and_displays_its_results(tmp_path, monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(REPOSITORY / "examples/street_greenery.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    client = RecordingClient(notebook, timeout=300, config=Config({"KernelManager": {"ip": "127.0.0.1"}}))
    client.execute(cwd=tmp_path)
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    markup = "".join(client.fragments)
    assert re.findall(r'<img alt="([^"]*)"', markup) == [
        "Photos of 6 of 6 rows",
        "Map of score",
        "Map of greenery",
        "Map of greenery_mean",
        "Map of held-out prediction",
    ]
    assert '<progress value="0" max="144"></progress> Exporting' in markup
    assert "://" not in markup
