"""Prints the store's tables as JSON, for schemas/store.json. A test fails when that file is out of date."""

import json

from placelens.store import detections, labels, reservations, schemas

_TABLES = {
    "placelens": schemas.CATALOG_SCHEMA,
    "photos (and any table of photos, followed by the user's columns)": schemas.PHOTOS_SCHEMA,
    "TABLE and columns.TABLE.NAME (followed by their own columns)": schemas.BASE_SCHEMA,
    "vectors.TABLE.SET (shown with 512 dimensions)": schemas.build_vectors_schema(512),
    "failures": schemas.FAILURES_SCHEMA,
    "forgotten": schemas.FORGOTTEN_SCHEMA,
    "labels.TABLE": labels.LABEL_HISTORY_SCHEMA,
    "reservations.TABLE": reservations.RESERVATIONS_SCHEMA,
    "detections (or any table that `detect` fills)": detections.OBJECTS_SCHEMA,
    "searches.TABLE": schemas.SEARCHES_SCHEMA,
}


def render_store_schema() -> str:
    """Returns the format versions and the fields of every kind of table, as JSON."""
    tables = {
        name: [
            {
                "name": field.name,
                "type": str(field.type),
                "primary_key": not field.nullable,
                "description": field.metadata[b"description"].decode(),
            }
            for field in schema
        ]
        for name, schema in _TABLES.items()
    }
    versions = {"format_version": schemas.FORMAT_VERSION, "lance_file_format": schemas.LANCE_FILE_FORMAT}
    return json.dumps({**versions, "tables": tables}, indent=2)


if __name__ == "__main__":
    print(render_store_schema())
