"""`score_concepts`, with synthetic text vectors and with MiniLM."""

import json
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.pipeline import query_embedding
from tests.retrieval.test_forget import find_files_containing
from tests.training.synthetic_stores import FAST_HYPERPARAMETERS, make_ids, put_embedded_rows, put_vectors


def embed_synthetic_texts(_, texts):
    vectors = [np.random.default_rng(zlib.crc32(text.encode())).normal(size=8) for text in texts]
    return np.array(vectors, np.float32)


def compute_expected_scores(vectors, texts):
    return 1 - cdist(vectors.astype(np.float16).astype(float), embed_synthetic_texts(None, texts), "cosine")


@pytest.fixture
def vectors(store, monkeypatch):
    """Stores 200 rows, whose vector set has a synthetic text encoder."""
    monkeypatch.setattr(query_embedding, "embed_texts", embed_synthetic_texts)
    vectors = np.random.default_rng(0).normal(size=(200, 8))
    put_embedded_rows(store, vectors, concept_taken=range(200))
    return vectors


def test_scores_are_cosines_and_accumulate_across_calls(store, vectors):
    placelens.score_concepts(store, "C++")
    result = placelens.score_concepts(store, ["a corner shop, open", "C", " C "])
    assert result.columns == {"a corner shop, open": "concept_a_corner_shop_open", "C": "concept_c_2"}
    actual = placelens.scan(store, columns=["concept_c", *result.columns.values()]).to_pandas()
    expected = compute_expected_scores(vectors, ["C++", *result.columns])
    np.testing.assert_allclose(actual, expected, atol=1e-6)

    examples = result.examples.to_pandas().query("text == 'C'")
    assert examples["id"][:24].tolist() == [make_ids(200)[i] for i in np.argsort(-expected[:, 2])[:24]]
    assert examples["id"].nunique() == 48 and set(examples["selection"][24:]) == {"random"}


def test_new_changed_and_forgotten_rows_need_no_encoder(store, vectors, monkeypatch):
    placelens.score_concepts(store, ["tree", "car"])
    monkeypatch.delattr(query_embedding, "embed_texts")
    put_embedded_rows(store, -vectors[:5], prefix="q")
    put_vectors(store, ["p000001"], vectors[[100]])
    expected = compute_expected_scores(
        np.vstack([vectors[[0, 100]], vectors[2:], -vectors[:5]]), ["tree", "car"]
    )

    def read_scores():
        return placelens.scan(store).sort_by("id").to_pandas()[["concept_tree", "concept_car"]]

    np.testing.assert_allclose(read_scores(), expected, atol=1e-6)
    placelens.forget(store, where="id = 'p000000'")
    assert find_files_containing(store, b"p000000") == []
    np.testing.assert_allclose(read_scores(), expected[1:], atol=1e-6)


def test_drop_removes_only_the_named_texts(store, vectors):
    placelens.score_concepts(store, ["tree", "car"])
    placelens.derive(store, "photos", "is_green", "concept_tree > 0")
    with pytest.raises(PlacelensError, match="is_green"):
        placelens.score_concepts(store, "tree", drop=True)
    placelens.derive(store, "photos", "is_green", drop=True)
    placelens.score_concepts(store, "tree", drop=True)
    put_embedded_rows(store, vectors[:1], prefix="q")
    rows = placelens.scan(store).to_pandas().drop(columns=["id", "concept_taken"])
    np.testing.assert_allclose(rows, compute_expected_scores(vectors[[*range(200), 0]], ["car"]), atol=1e-6)
    placelens.score_concepts(store, "car", drop=True)
    assert store.list_computed_columns("photos") == []


def test_label_file_leads_to_a_trained_head(store, vectors, tmp_path, capsys):
    label_file = tmp_path / "labels.csv"
    sheet = tmp_path / "sheet.html"
    arguments = ["score-concepts", "<b>tree", "--label-file", str(label_file), "--out", str(sheet)]
    with pytest.raises(SystemExit):
        main([*arguments, "--store", store.uri, "--json"])
    examples = json.loads(capsys.readouterr().out)["examples"]
    rows = pd.read_csv(label_file)
    assert rows["id"].tolist() == [example["id"] for example in examples] and rows["label"].isna().all()
    assert "<b>" not in sheet.read_text()
    assert f"48.  cosine {examples[47]['score']:.3f}<small>{examples[47]['id']}" in sheet.read_text()

    rows["label"] = ["yes" if example["score"] > 0.4 else "no" for example in examples]
    rows.to_csv(label_file, index=False)
    with pytest.raises(PlacelensError, match="may hold labels"):
        placelens.score_concepts(store, "tree", label_file=label_file)
    assert placelens.label(store, "tree", label_file).training == 48
    placelens.train(store, label="tree_reviewed", name="tree", baselines=False, **FAST_HYPERPARAMETERS)
    queue_ids = placelens.review(store, "tree").rows["id"].to_pylist()
    assert len(set(queue_ids) - set(rows["id"])) == 24


def test_study_step_is_cached(store, vectors, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('title = "Study"\n[steps.scores]\nverb = "score-concepts"\ntexts = ["tree", "car"]\n')
    assert [placelens.run(store, study).steps[0].status for _ in range(2)] == ["ran", "cached"]


def test_invalid_options_raise_and_keep_the_columns(store, vectors):
    placelens.score_concepts(store, "tree")
    put_vectors(store, make_ids(200), vectors, name="other")
    for texts, options, message in [
        ([], {}, "one or more texts"),
        (["car", " "], {}, "not blank"),
        ("taken", {}, "already has concept_taken"),
        ("car", {"k": 0}, "not 0"),
        ("car", {"name": "_a"}, "not '_a'"),
        ("car", {"encoder": "other"}, "uses vector set 'toy'"),
        ("car", {"label_file": "labels.txt"}, "must end in .csv"),
        (["car", "bus"], {"label_file": "labels.csv"}, "one text, not 2"),
        (list(map(str, range(100))), {}, "at most 100"),
        ("car", {"drop": True}, "no concept 'car'"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.score_concepts(store, texts, **options)
    assert store.list_columns("photos") == ["id", "concept_taken", "concept_tree"]


def test_vector_set_without_text_encoder_raises(store):
    put_embedded_rows(store, np.eye(3))
    with pytest.raises(PlacelensError, match="was imported"):
        placelens.score_concepts(store, "tree")


@pytest.mark.slow
def test_scores_equal_text_search_with_a_real_encoder(store, require_encoder):
    require_encoder("minilm")
    captions = ["oaks line the avenue", "a plate of rice", "a parked lorry"]
    rows = pa.table({"id": ["a", "b", "c"], "caption": captions})
    store.table("photos", create=rows.schema).upsert_rows(rows)
    placelens.embed(store, text="caption", encoder="minilm")
    placelens.score_concepts(store, ["trees", "food"])
    for text, best_id in {"trees": "a", "food": "b"}.items():
        hits = placelens.search(store, text=text)
        assert hits["id"][0].as_py() == best_id
        np.testing.assert_allclose(hits[f"concept_{text}"], hits["score"], atol=1e-3)
