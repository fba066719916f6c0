"""Computed columns that are refreshed for changed rows equal those computed from scratch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import shapely

import placelens
from placelens import PlacelensError
from placelens.query import incremental
from placelens.query.expressions import build_expression_query
from placelens.query.row_dependence import is_row_wise
from placelens.store import computed as computed_storage
from placelens.store import scalar_indexes, schemas
from placelens.store.changes import find_changed_keys
from placelens.store.fragments import UniqueAppender, update_columns
from tests.store.test_table_draft import widen_column

COLUMNS = ["id", "zone", "income", "total", "large", "above"]


def make_points(random, ids):
    n = pa.array(random.integers(0, 9, len(ids)), mask=random.random(len(ids)) < 0.2)
    return pa.table(
        {"id": ids, "n": n, "lon": random.integers(0, 4, len(ids)) + 0.5, "lat": [0.5] * len(ids)}
    )


def populate_store(store, random):
    points = store.table("points", create=schemas.BASE_SCHEMA)
    points.upsert_rows(make_points(random, [str(number) for number in range(12)]))
    zones = {"id": list("abc"), "zone": list("ABC")}
    geometries = shapely.to_wkb([shapely.box(x, 0, x + 1, 1) for x in range(3)]).tolist()
    store.table("zones", create=schemas.BASE_SCHEMA).upsert_rows(pa.table(zones | {"geometry": geometries}))
    store.table("incomes", create=schemas.BASE_SCHEMA).upsert_rows(pa.table(zones | {"income": [10, 20, 30]}))
    placelens.join(store, "points", "zones", within=True, columns="zone")
    placelens.join(store, "points", "incomes", on="zone", columns="income")
    placelens.derive(store, "points", "total", "n + income")
    placelens.derive(store, "points", "large", "total > (SELECT avg(income) FROM incomes)", where="n > 2")
    placelens.derive(store, "points", "above", "n > median(n)")
    return points


def compute_expected_rows(store):
    """Evaluates the definitions of `populate_store` with pandas."""
    points = store.table("points").read().to_pandas()
    incomes = store.table("incomes").read().to_pandas().set_index("zone")["income"]
    points["zone"] = points["lon"].map({0.5: "A", 1.5: "B", 2.5: "C"})
    points["income"] = points["zone"].map(incomes)
    points["total"] = points["n"] + points["income"]
    points["large"] = (points["total"] > incomes.mean()).where((points["n"] > 2) & points["total"].notna())
    points["above"] = (points["n"] > points["n"].median()).where(points["n"].notna())
    return points[COLUMNS].astype(object).where(points[COLUMNS].notna(), None).to_dict("records")


@pytest.fixture
def updated_ids(monkeypatch):
    """Maps each computed group's name to the ids of its last update by row."""
    ids_by_name = {}

    def record_ids(computed, ids, rows, inputs):
        is_replaced = computed_storage.replace_computed_rows(computed, ids, rows, inputs)
        if is_replaced:
            ids_by_name[computed.name] = ids.to_pylist()
        return is_replaced

    monkeypatch.setattr(incremental, "replace_computed_rows", record_ids)
    return ids_by_name


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_refreshed_columns_match_pandas_after_any_writes(store, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(scalar_indexes, "MIN_INDEXED_ROWS", 4)
    random = np.random.default_rng(seed)
    points = populate_store(store, random)
    operations = ["append", "upsert", "update", "delete", "compact", "replace", "right", "column", "widen"]
    for step, operation in enumerate(random.permutation(operations * 2)):
        stored_ids = points.read(["id"])["id"].to_pylist()
        rows = make_points(random, random.choice(stored_ids, 2, replace=False).tolist())
        if operation == "append":
            UniqueAppender(points).append_rows(make_points(random, [f"new-{step}"]))
        elif operation == "upsert":
            points.upsert_rows(rows)
        elif operation == "update":
            row_ids = points.find_rows("id", rows["id"].combine_chunks())["_rowid"]
            changes = pa.table({"_rowid": row_ids, "lon": rows["lon"]})
            update_columns(points, row_ids.to_numpy(), ["lon"], lambda _, changes=changes: changes)
        elif operation == "delete":
            points.delete_rows(rows["id"].combine_chunks())
        elif operation == "compact":
            points.open_dataset().optimize.compact_files()
        elif operation == "replace":
            points.replace_rows(points.read().slice(1))
        elif operation == "right":
            store.table("incomes").upsert_rows(pa.table({"id": ["b"], "income": [step]}))
        elif operation == "column":
            points.drop_columns(["n"])
            points.upsert_rows(make_points(random, stored_ids).select(["id", "n"]))
        else:
            widen_column(points, "n", pa.float64())
        if random.random() < 0.7:
            assert placelens.scan(store, "points", COLUMNS).to_pylist() == compute_expected_rows(store)
    assert placelens.scan(store, "points", COLUMNS).to_pylist() == compute_expected_rows(store)
    assert all(
        group.rows.count_rows() <= points.count_rows() for group in store.list_computed_columns("points")
    )


def test_only_changed_rows_are_recomputed(store, updated_ids):
    points = populate_store(store, np.random.default_rng(0))
    row_wise_groups = ["join-zones", "join-incomes", "derive-total", "derive-large"]
    for write, expected in (
        (lambda: points.upsert_rows(pa.table({"id": ["x"], "n": [5], "lon": [0.5], "lat": [0.5]})), ["x"]),
        (lambda: points.upsert_rows(pa.table({"id": ["x"], "lon": [2.5]})), ["x"]),
        (lambda: points.upsert_rows(pa.table({"id": ["x"], "unrelated": [1]})), []),
        (lambda: points.open_dataset().optimize.compact_files(), []),
        (lambda: points.delete_rows(pa.array(["x"])), ["x"]),
    ):
        updated_ids.clear()
        write()
        assert placelens.scan(store, "points", COLUMNS).to_pylist() == compute_expected_rows(store)
        assert updated_ids == dict.fromkeys(row_wise_groups, expected)


@pytest.mark.parametrize("column", ["n", "kind"])
def test_dropped_input_column_is_an_error(store, column):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["a"], "n": [1], "kind": [1]}))
    placelens.derive(store, "t", "twice", "2 * n", where="kind = 1")
    table.drop_columns([column])
    with pytest.raises(PlacelensError, match=f'(?s)twice.*drop=True.*"{column}" (was )?not found'):
        placelens.scan(store, "t")


def test_interrupted_update_is_recomputed_after_the_input_is_reverted(store, monkeypatch):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["a"], "n": [1]}))
    placelens.derive(store, "t", "twice", "2 * n")
    replace_rows = computed_storage._replace_rows

    def replace_and_interrupt(*arguments):
        replace_rows(*arguments)
        raise KeyboardInterrupt

    table.upsert_rows(pa.table({"id": ["a"], "n": [5]}))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(computed_storage, "_replace_rows", replace_and_interrupt)
        placelens.scan(store, "t")
    table.upsert_rows(pa.table({"id": ["a"], "n": [1]}))
    assert placelens.scan(store, "t")["twice"].to_pylist() == [2]


@pytest.mark.parametrize("is_by_row", [True, False])
def test_value_that_changes_during_a_refresh_and_is_reverted_is_recomputed(store, monkeypatch, is_by_row):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["a"], "n": [1]}))
    placelens.derive(store, "t", "twice", "2 * n")
    table.upsert_rows(pa.table({"id": ["a"], "n": [2]}))

    def write_and_scan(*arguments, **options):
        monkeypatch.undo()
        table.upsert_rows(pa.table({"id": ["a"], "n": [7]}))
        return store.scan_table(*arguments, **options)

    monkeypatch.setattr(store, "scan_table", write_and_scan)
    if is_by_row:
        placelens.scan(store, "t")
    else:
        placelens.derive(store, "t", "twice", "n + n")
    table.upsert_rows(pa.table({"id": ["a"], "n": [2]}))
    assert placelens.scan(store, "t")["twice"].to_pylist() == [4]


@pytest.mark.parametrize("commit_index", range(3))
def test_update_by_row_does_not_write_into_a_newer_definition(store, monkeypatch, commit_index):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["a"], "n": [1]}))
    placelens.derive(store, "t", "value", "2 * n")
    table.upsert_rows(pa.table({"id": ["b"], "n": [5]}))
    (stale,) = store.list_computed_columns("t")
    dataset = stale.rows.open_dataset()
    call_indices = iter(range(3))

    def redefine_before(method):
        def call_method(*arguments):
            if next(call_indices) == commit_index:
                placelens.derive(store, "t", "value", "3 * n")
            return method(*arguments)

        return call_method

    for name in ("update_schema_metadata", "merge_insert"):
        monkeypatch.setattr(dataset, name, redefine_before(getattr(dataset, name)))
    monkeypatch.setattr(stale.rows, "create_dataset", lambda: dataset)
    rows = pa.table({"id": ["b"], "value": [10]})
    assert not computed_storage.replace_computed_rows(stale, pa.array(["b"]), rows, {"t": table.version})
    assert placelens.scan(store, "t")["value"].to_pylist() == [3, 15]


def test_concurrent_writers_read_their_own_rows(store):
    store.table("t", create=schemas.BASE_SCHEMA).upsert_rows(pa.table({"id": ["0"], "n": [0]}))
    placelens.derive(store, "t", "twice", "2 * n")

    def write_and_read(number):
        store.table("t").upsert_rows(pa.table({"id": [str(number)], "n": [number]}))
        return placelens.scan(store, "t", "twice", f"id = '{number}'")[0][0].as_py()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(write_and_read, range(9))) == list(range(0, 18, 2))


def test_changes_in_nested_columns_are_detected(store):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": list("abc"), "tags": [["x"], [], None]}))
    old_version = table.version
    changes = pa.table({"_rowid": table.find_rows("id", pa.array(["b"]))["_rowid"], "tags": [["y"]]})
    update_columns(table, changes["_rowid"].to_numpy(), ["tags"], lambda _: changes)
    changed = find_changed_keys(table, ["tags"], old_version=old_version, new_version=table.version)
    assert changed.to_pylist() == ["b"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("year(taken_at) - n / 2", True),
        ("(SELECT count(*) FROM other WHERE other.n = t.n)", True),
        ("n > median(n)", False),
        ("geomean(n)", False),
        ("lag(n) OVER (ORDER BY id)", False),
        ("(SELECT count(*) FROM T AS u WHERE u.n < t.n)", False),
        ("(SELECT count(*) FROM query_table('t'))", False),
        ("date_diff('day', taken_at, current_date)", False),
        ("random() < 0.5", False),
    ],
)
def test_row_wise_expressions_are_recognised(expression, expected):
    assert is_row_wise(build_expression_query(expression, "t"), "t", None) == expected
