import json
from pathlib import Path

import lancedb

import placelens
from placelens.store.contract import render_store_schema
from tests.photos import write_photos

PUBLISHED = json.loads((Path(__file__).parents[1] / "schemas/store.json").read_text())


def test_published_store_schema_is_current():
    assert json.loads(render_store_schema()) == PUBLISHED, "run `make schemas`"


def test_store_tables_match_the_published_schema(store, tmp_path, tiny_encoder):
    (write_photos(tmp_path / "in", 1) / "empty.jpg").touch()
    placelens.embed(store, tmp_path / "in", encoder=tiny_encoder)
    database = lancedb.connect(store.uri)
    dimensions = str(store.get_vector_set("photos").dimensions)
    published = {
        name.split()[0].replace("TABLE.SET", "photos.tiny"): fields
        for name, fields in PUBLISHED["tables"].items()
    }
    assert set(database.list_tables().tables) == {"placelens", "photos", "vectors.photos.tiny", "failures"}
    for name in database.list_tables().tables:
        actual = [(field.name, str(field.type)) for field in database.open_table(name).schema]
        assert actual == [
            (field["name"], field["type"].replace("512", dimensions)) for field in published[name]
        ]
