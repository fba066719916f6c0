"""Writes the synthetic city's photos, tables and maps."""

import csv
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import shapely

from placelens.synthetic.drawing.canvas import Canvas
from placelens.utils.progress import ProgressCallback

Tables = dict[str, list[dict[str, Any]]]


class _PendingPhoto(NamedTuple):
    file: str
    subject: str
    draw: Callable[[], Canvas]


class PhotoRenderer:
    """Queues photos and renders them all at the end, so that progress has a known total."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._pending_photos: list[_PendingPhoto] = []

    def add_photo(self, file: str, subject: str, draw: Callable[[], Canvas]) -> None:
        """Queues a photo of `subject`, to be saved at the path `file` relative to `directory`."""
        self._pending_photos.append(_PendingPhoto(file, subject, draw))

    def render_photos(self, progress: ProgressCallback) -> None:
        """Draws and saves the queued photos."""
        for index, photo in enumerate(self._pending_photos):
            progress("Drawing the city", index, len(self._pending_photos))
            path = self.directory / photo.file
            path.parent.mkdir(exist_ok=True)
            photo.draw().save_image(path)

    def get_subjects(self) -> dict[str, str]:
        """Returns each queued photo's subject, keyed by its id."""
        return {Path(photo.file).stem: photo.subject for photo in self._pending_photos}


def write_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Writes `rows` as CSV, with the columns of the first row."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_map(path: Path, areas: Sequence[tuple[dict[str, str], Any]]) -> None:
    """Writes (properties, shape) `areas` as GeoJSON."""
    features = [
        {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(shape)}
        for properties, shape in areas
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
