"""The file extensions of tables and maps."""

DELIMITERS_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".psv": "|", ".txt": "\t"}
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".xlsb")
PARQUET_SUFFIXES = (".parquet", ".pq", ".geoparquet")
COLUMNAR_SUFFIXES = (*PARQUET_SUFFIXES, ".feather", ".arrow", ".orc")
STATISTICAL_SUFFIXES = (".dta", ".sas7bdat", ".xpt")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
GEODATABASE_SUFFIX = ".gdb"  # a directory
GEOJSON_SUFFIXES = (".geojson", ".geojsonl", ".geojsons", ".topojson")
GEOSPATIAL_SUFFIXES = (
    *GEOJSON_SUFFIXES,
    *(".gpkg", ".shp", ".fgb", GEODATABASE_SUFFIX, ".kml", ".gpx", ".gml", ".dbf"),
)
ZIP_SUFFIXES = (".zip", ".kmz")
TABLE_SUFFIXES = (
    *DELIMITERS_BY_SUFFIX,
    *WORKBOOK_SUFFIXES,
    *COLUMNAR_SUFFIXES,
    *STATISTICAL_SUFFIXES,
    *JSON_LINES_SUFFIXES,
    ".json",
    *GEOSPATIAL_SUFFIXES,
    *ZIP_SUFFIXES,
)
# Preferred where a directory or an archive has files in several formats.
PRIMARY_SUFFIXES = (
    *DELIMITERS_BY_SUFFIX,
    *WORKBOOK_SUFFIXES,
    *PARQUET_SUFFIXES,
    *JSON_LINES_SUFFIXES,
    *(".json", ".geojson", ".gpkg", ".shp", ".fgb"),
)
