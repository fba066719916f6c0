"""`cluster_photos` on synthetic Gaussian clusters, and on the food photos."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import placelens
from placelens import PlacelensError, PlacelensWarning
from placelens.analysis import cluster_columns, clustering
from placelens.cli import main
from placelens.store.database import align_rows
from placelens.store.read_only import ReadOnlyStore
from placelens.store.removal import drop_vector_set, remove_rows
from tests.photos import write_photo
from tests.retrieval.test_forget import find_files_containing
from tests.training.synthetic_stores import make_blobs, make_ids, put_embedded_rows, put_rows, put_vectors

COLUMNS = ["cluster", "projection_x", "projection_y"]


@pytest.fixture(autouse=True)
def single_thread(monkeypatch):
    """OpenMP's barriers dominate a small t-SNE while other tests occupy the cores."""
    monkeypatch.setattr(clustering, "cpu_count", lambda: 1)


@pytest.fixture
def first_coordinates(monkeypatch):
    """Skips t-SNE, in tests that are not about the projection's quality."""
    monkeypatch.setattr(clustering, "_MIN_TSNE_ROWS", 1_000_000)


def put_blobs(store, count=90, prefix="p", seed=0):
    kinds, vectors = make_blobs(count, classes=3, gap=10, seed=seed)
    put_embedded_rows(store, vectors, prefix, kind=kinds)
    return vectors


def read_rows(store):
    return placelens.scan(store).to_pandas().set_index("id").sort_index()


def fail_if_called(*_):
    raise AssertionError("fit_layout was called")


def test_rows_outside_the_sample_get_their_cluster_and_region(store, monkeypatch):
    monkeypatch.setattr(cluster_columns, "MAX_SAMPLE_ROWS", 150)
    put_blobs(store, 400)
    result = placelens.cluster_photos(store, k=3)
    before = read_rows(store)
    assert (result.columns, result.rows, result.fitted) == (COLUMNS, 400, True)
    assert result.sizes == before["cluster"].value_counts().sort_index().tolist()
    assert store.list_columns("photos") == ["id", "kind", *COLUMNS]

    monkeypatch.setattr(cluster_columns, "fit_layout", fail_if_called)
    put_blobs(store, 60, prefix="new", seed=1)
    rows = read_rows(store)
    assert rows.loc[before.index].equals(before)
    assert adjusted_rand_score(rows["kind"], rows["cluster"]) == 1
    classifier = KNeighborsClassifier().fit(before[COLUMNS[1:]], before["kind"])
    assert classifier.score(rows[COLUMNS[1:]], rows["kind"]) == 1
    assert not rows.duplicated(COLUMNS[1:]).any()


def test_food_clusters_and_projection_match_references(food_store):
    store = food_store("resnet18")
    sizes = placelens.cluster_photos(store, k=10).sizes
    ids, vectors = store.get_vector_set("photos").read()
    vectors = normalize(vectors.astype(np.float32))
    rows = align_rows(placelens.scan(store), ids).to_pandas()
    reference = KMeans(10, n_init=3, random_state=0).fit_predict(vectors)
    assert adjusted_rand_score(rows["dish"], rows["cluster"]) >= adjusted_rand_score(rows["dish"], reference)
    assert trustworthiness(vectors, rows[COLUMNS[1:]]) > 0.85
    assert sizes == sorted(sizes, reverse=True)


def test_inverted_lists_agree_with_exact_search(monkeypatch):
    kinds, vectors = make_blobs(1_500, classes=3, gap=10)
    vectors = normalize(vectors).astype(np.float32)
    layout = clustering.ClusterLayout(kinds[:1_200], vectors[:1_200, :2].copy())
    expected = clustering.LayoutExtender(vectors[:1_200], layout).assign_vectors(vectors[1_200:])
    monkeypatch.setattr(clustering, "_MAX_EXACT_SEARCH_ROWS", 100)
    actual = clustering.LayoutExtender(vectors[:1_200], layout).assign_vectors(vectors[1_200:])
    assert actual.clusters.tolist() == kinds[1_200:].tolist()
    assert np.median(np.abs(actual.positions - expected.positions)) < 0.01


def test_result_does_not_depend_on_stored_order(store, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_columns, "MAX_SAMPLE_ROWS", 40)
    vectors = put_blobs(store)
    other_store = placelens.open(tmp_path / "other")
    put_rows(other_store, make_ids(90))
    put_vectors(other_store, make_ids(90)[::-1], vectors[::-1])
    placelens.cluster_photos(store, k=5)
    placelens.cluster_photos(other_store, k=5)
    np.testing.assert_allclose(read_rows(store)[COLUMNS], read_rows(other_store)[COLUMNS], atol=1e-3)


@pytest.mark.usefixtures("first_coordinates")
class TestStoredClustering:
    def test_second_call_keeps_clusters_until_refit(self, store):
        put_blobs(store)
        placelens.cluster_photos(store, k=3)
        placelens.derive(store, "photos", "is_first", "cluster = 0")
        put_blobs(store, 30, prefix="new", seed=1)
        reused = placelens.cluster_photos(store)
        assert (reused.fitted, reused.sizes) == (False, [40, 40, 40]) and "--refit" in reused.notes[0]
        refitted = placelens.cluster_photos(store, refit=True)
        assert refitted.fitted and "is_first" in refitted.notes[0]
        assert len(placelens.cluster_photos(store, k=4).sizes) == 4
        rows = read_rows(store)
        assert rows["is_first"].equals(rows["cluster"] == 0)

    def test_changed_vector_gets_the_values_of_its_new_twin(self, store):
        vectors = put_blobs(store)
        placelens.cluster_photos(store, k=3)
        before = read_rows(store)
        twin_index = np.flatnonzero(before["kind"] != before["kind"].iloc[0])[0]
        put_vectors(store, [before.index[0]], vectors[[twin_index]])
        for reader in (ReadOnlyStore(store.uri), store):
            rows = read_rows(reader)
            np.testing.assert_allclose(rows[COLUMNS].iloc[0], before[COLUMNS].iloc[twin_index], atol=1e-3)
            assert rows[1:].equals(before[1:])

    def test_forget_erases_a_sampled_row_and_keeps_other_values(self, store, monkeypatch, tmp_path):
        monkeypatch.setattr(cluster_columns, "MAX_SAMPLE_ROWS", 60)
        put_blobs(store)
        placelens.cluster_photos(store, k=6)
        before = read_rows(store)
        row_id = store.get_computed_columns("photos", "sample-of-clusters").rows.read()["id"][0].as_py()
        vector = store.get_vector_set("photos").read(pa.array([row_id]))[1]
        byte_strings = [row_id.encode(), vector.tobytes(), before["projection_x"][row_id].tobytes()]
        assert len({path.parts[0] for path in find_files_containing(store, byte_strings[2])}) == 2

        monkeypatch.setattr(cluster_columns, "fit_layout", fail_if_called)
        placelens.forget(store, where=f"id = '{row_id}'")
        assert find_files_containing(store, *byte_strings) == []
        assert read_rows(store).equals(before.drop(row_id))
        placelens.cluster_photos(store, out=tmp_path / "gallery.html")
        assert row_id not in (tmp_path / "gallery.html").read_text()
        placelens.forget(store, where="true")
        assert [computed.rows.count_rows() for computed in store.list_computed_columns("photos")] == [0, 0]

    def test_forget_during_the_fit_leaves_nothing(self, store, monkeypatch):
        put_blobs(store)

        def forget_and_fit(*arguments):
            placelens.forget(placelens.open(store.uri), where="id = 'p000007'")
            return clustering.fit_layout(*arguments)

        monkeypatch.setattr(cluster_columns, "fit_layout", forget_and_fit)
        assert placelens.cluster_photos(store, k=3).rows == 89
        assert find_files_containing(store, b"p000007") == []

    @pytest.mark.parametrize("is_set_dropped", [False, True])
    def test_columns_are_null_without_their_sample(self, store, is_set_dropped):
        put_blobs(store)
        placelens.cluster_photos(store, k=3)
        if is_set_dropped:
            drop_vector_set(store, store.get_vector_set("photos"))
        else:
            remove_rows(store, "photos", pa.array(make_ids(90)))
        put_rows(store, make_ids(30, "new"))
        fingerprint = "tuned" if is_set_dropped else None
        put_vectors(store, make_ids(30, "new"), make_blobs(30, 3, gap=10)[1], fingerprint=fingerprint)
        with pytest.warns(PlacelensWarning, match="Run `placelens cluster-photos` again"):
            assert read_rows(store)["cluster"].isna().all()
        assert placelens.cluster_photos(store).sizes == [10, 10, 10]

    def test_named_clustering_follows_its_filter_and_can_be_dropped(self, store):
        put_blobs(store)
        put_rows(store, ["unembedded"], kind=[1])
        result = placelens.cluster_photos(store, k=2, where="kind > 0", name="Scene")
        assert result.sizes == [30, 30] and result.notes[0].startswith("1 rows have no vector")
        put_rows(store, make_ids(90)[:9], kind=[0, 1, 2] * 3)
        rows = read_rows(store).drop("unembedded")
        assert rows["Scene_cluster"].notna().equals(rows["kind"] > 0)
        with pytest.raises(PlacelensError, match="computed from itself"):
            placelens.cluster_photos(store, where="Scene_cluster = 0", name="Scene")
        assert placelens.cluster_photos(store, where="", name="Scene").rows == 90
        placelens.cluster_photos(store, name="Scene", drop=True)
        assert store.list_computed_columns("photos") == []

    def test_command_writes_a_gallery_section_per_cluster(self, store, tmp_path, capsys):
        put_blobs(store, 45)
        put_rows(store, make_ids(45), uri=[str(write_photo(tmp_path / "photo.jpg", 0))] * 45)
        for name in ("gallery.png", "gallery.html"):
            with pytest.raises(SystemExit):
                main(
                    [
                        "cluster-photos",
                        "-k",
                        "3",
                        "--out",
                        str(tmp_path / name),
                        "--store",
                        store.uri,
                        "--json",
                    ]
                )
            assert json.loads(capsys.readouterr().out)["sizes"] == [15, 15, 15]
        assert Image.open(tmp_path / "gallery.png").height > 2_000
        figure, *sections = (tmp_path / "gallery.html").read_text().split("<h4>")
        assert figure.count("<img") == 1 and len(sections) == 3
        for cluster, section in enumerate(sections):
            ids = list(set(re.findall(r"\np\d{6}(?=</small>)", section)))
            assert section.startswith(f"Cluster {cluster}: 15 rows (33.3%)")
            assert read_rows(store)["cluster"][[text.strip() for text in ids]].tolist() == [cluster] * 12

    def test_study_step_fits_again_after_new_rows(self, store, tmp_path):
        put_blobs(store)
        study = tmp_path / "study.toml"
        study.write_text('title = "Study"\n[steps.scenes]\nverb = "cluster-photos"\nk = 3\n')
        assert [placelens.run(store, study).steps[0].status for _ in range(2)] == ["ran", "cached"]
        put_blobs(store, 30, prefix="new", seed=1)
        assert placelens.run(store, study).steps[0].status == "ran"
        assert store.get_computed_columns("photos", "clusters").definition["fitted_rows"] == 120


@pytest.mark.parametrize(
    ("vectors", "sizes"),
    [
        (np.ones((20, 4)), [20]),
        (np.eye(4)[[0] * 12 + [1] * 8], [12, 8]),
        (np.eye(3), [1, 1, 1]),
        (np.array([[1.0]] * 6 + [[-1.0]] * 4), [6, 4]),
    ],
    ids=["identical", "two-values", "three-rows", "one-dimension"],
)
def test_degenerate_vectors_get_finite_values(store, vectors, sizes):
    put_embedded_rows(store, vectors)
    result = placelens.cluster_photos(store, k=3)
    assert result.sizes == sizes and len(result.notes) == (len(sizes) < 3)
    assert np.isfinite(read_rows(store)[COLUMNS]).all(axis=None)


def test_invalid_options_raise_and_save_nothing(store):
    put_embedded_rows(store, np.eye(5), own_cluster=range(5))
    for options, message in [
        ({"k": 1}, "from 2 to 500, not 1"),
        ({"k": 2.5}, "integer"),
        ({}, "20, but only 5 rows"),
        ({"k": 2, "where": "own_cluster = 0"}, "only 1 rows"),
        ({"k": 2, "where": "colour = 0"}, "Cannot filter"),
        ({"k": 2, "seed": -1}, "not -1"),
        ({"k": 2, "name": "own"}, "already has own_cluster"),
        ({"k": 2, "name": "a b"}, "not 'a b'"),
        ({"k": 2, "out": "gallery.doc"}, "must end in"),
        ({"drop": True}, "no clustering"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.cluster_photos(store, **options)
    assert store.list_computed_columns("photos") == []
