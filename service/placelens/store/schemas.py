"""The store's format. Users' stores depend on it: a change needs a new version and a migration."""

import pyarrow as pa

FORMAT_VERSION = 1
LANCE_FILE_FORMAT = "2.2"


def make_field(name: str, data_type: pa.DataType, description: str) -> pa.Field:
    return pa.field(name, data_type, metadata={"description": description})


def make_key_field(name: str, description: str) -> pa.Field:
    """Returns a primary key field. Concurrent inserts of one key then conflict, and are retried."""
    metadata = {"description": description, "lance-schema:unenforced-primary-key": "true"}
    return pa.field(name, pa.string(), nullable=False, metadata=metadata)


ID_FIELD = make_key_field("id", "The row's id. It never changes.")

CATALOG_SCHEMA = pa.schema(
    [
        make_key_field("key", "What the entry is about, such as format or vectors/photos/siglip2."),
        make_field("value", pa.string(), "The entry, as JSON."),
    ]
)

# Any table a user adds: the id, then the user's own columns.
BASE_SCHEMA = pa.schema([ID_FIELD])

# A table of photos. Columns that start with an underscore are internal, and hidden from users.
PHOTOS_SCHEMA = pa.schema(
    [
        ID_FIELD,
        make_field("uri", pa.string(), "Absolute path or address; SHARD.tar::MEMBER inside a tar shard."),
        make_field("lat", pa.float64(), "Degrees north, WGS 84."),
        make_field("lon", pa.float64(), "Degrees east, WGS 84."),
        make_field("heading", pa.float64(), "Degrees clockwise from true north."),
        make_field("taken_at", pa.timestamp("us"), "When the photo was taken."),
        make_field("_revision", pa.string(), "Changes when the photo does, and not when it is moved."),
        make_field("_stamp", pa.string(), "Size and time, or ETag, as last seen. Null if never seen."),
        make_field(
            "_given",
            pa.int8(),
            "Bits 1, 2, 4, 8: lat, lon, heading, taken_at came from a manifest. 16: `add` has read the EXIF.",
        ),
        make_field("_offset", pa.int64(), "Where the photo starts in its tar shard."),
        make_field("_length", pa.int64(), "The photo's size in bytes within its tar shard."),
    ]
)

FAILURES_SCHEMA = pa.schema(
    [
        make_key_field("key", "TABLE/SET/ID."),
        make_field("table", pa.string(), "The row's table."),
        make_field("encoder", pa.string(), "The vector set that was being filled."),
        make_field("id", pa.string(), "The row's id."),
        make_field("uri", pa.string(), "The photo's location."),
        make_field("reason", pa.string(), "Why it has no vector."),
    ]
)

FORGOTTEN_SCHEMA = pa.schema([make_key_field("key", "SHA-256 of TABLE/ID or TABLE/URI of a forgotten row.")])

SEARCHES_SCHEMA = pa.schema(
    [make_key_field("key", "A hash of a search whose photos `collect` has all fetched.")]
)

PIXEL_HASH_TYPE = pa.list_(pa.uint8(), 32)


def build_vectors_schema(dimensions: int) -> pa.Schema:
    return pa.schema(
        [
            ID_FIELD,
            make_field(
                "revision", pa.string(), "The photo's revision, or a hash of the text, when embedded."
            ),
            make_field(
                "checksum", pa.int64(), "First 8 bytes of the SHA-256 of the photo's file or the text."
            ),
            make_field(
                "pixel_hash", PIXEL_HASH_TYPE, "Signs of the photo's 16 x 16 lowest frequencies; else zeros."
            ),
            make_field("serial", pa.int64(), "Random and not negative; new each time the vector is written."),
            make_field("vector", pa.list_(pa.float16(), dimensions), "Finite, and not normalised."),
        ]
    )
