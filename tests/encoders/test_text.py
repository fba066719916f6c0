import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import placelens
from placelens import PlacelensError
from placelens.encoders.fidelity import compute_cosine_similarities
from placelens.encoders.text import create_text_masker
from placelens.pipeline.query_embedding import embed_texts
from tests.photos import get_embed_counts, read_vectors_by_id


def write_captions(directory, texts):
    pq.write_table(
        pa.table({"id": list(map(str, range(len(texts)))), "caption": texts}), directory / "posts.parquet"
    )
    return directory / "posts.parquet"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Nyama Choma tonight", "tonight"),
        ("so good #nyamachoma #kenya", "so good #kenya"),
        ("NYAMACHOMA, nyama_choma or nyama-choma!", ", or !"),
        ("#bestugaliever by @ugali_king", "by"),
        ("two chapatis and ugalí", "two and"),
        ("𝐮𝐠𝐚𝐥𝐢 time", "time"),
        ("sukuma wiki😋", "😋"),
        ("steak with tea", "steak with"),
        ("nyama only", "nyama only"),
        ("今日は寿司です", "今日は です"),
    ],
)
def test_masker_removes_phrase_variants(text, expected):
    assert (
        create_text_masker(["nyama choma", "Ugali", "chapati", "sukumawiki", "tea", "寿司"])(text) == expected
    )


def test_embed_handles_long_empty_and_missing_captions(store, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    texts = ["Ugali and greens", "a long day " * 5000, "😋", "", None, " \n"]
    result = placelens.embed(store, write_captions(tmp_path, texts), encoder="minilm", text="caption")
    assert (result.encoder, get_embed_counts(result)) == ("minilm@caption", (3, 3, 0))

    name = "sentence-transformers/all-MiniLM-L6-v2"
    vectors = read_vectors_by_id(store)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name)
    for id, text in enumerate(texts[:3]):
        with torch.no_grad():
            hidden = model(**tokenizer(text, truncation=True, max_length=256, return_tensors="pt"))[0]
        assert compute_cosine_similarities(vectors[str(id)][None], hidden.mean(1).numpy())[0] > 0.9995

    texts[0], texts[1], texts[4] = "Pilau", None, "now it has one"
    placelens.add(store, write_captions(tmp_path, texts))
    assert set(read_vectors_by_id(store)) == {"2"}
    assert get_embed_counts(placelens.embed(store, text="caption")) == (2, 4, 0)


def test_mask_is_stored_with_its_vector_set(store, tmp_path):
    mask = tmp_path / "dishes.txt"
    mask.write_bytes(b"\xef\xbb\xbfugali\r\n\r\nNyama Choma\r\n")
    source = write_captions(tmp_path, ["Ugali for lunch", "for lunch", "#ugali"])
    result = placelens.embed(store, source, encoder="minilm", text="caption", mask=mask)
    assert get_embed_counts(result) == (2, 1, 0)
    placelens.embed(
        store,
        write_captions(tmp_path, ["Ugali for lunch", "for lunch", "#nyamachoma for lunch"]),
        text="caption",
    )
    vectors = read_vectors_by_id(store)
    np.testing.assert_allclose(vectors["0"], vectors["1"], atol=0.02)
    np.testing.assert_allclose(vectors["2"], vectors["1"], atol=0.02)
    with pytest.raises(PlacelensError, match=r"`name[`=]"):
        placelens.embed(store, encoder="minilm", text="caption", mask=["lunch"])
    assert placelens.embed(store, encoder="minilm", text="caption", name="unmasked").embedded == 3


def test_siglip_text_encoder_matches_the_reference(food_store):
    from transformers import AutoModel, AutoTokenizer

    vectors = food_store("siglip2").get_vector_set("photos", "siglip2")
    name = "google/siglip2-base-patch16-224"
    texts = ["An Apple Pie", "ribs " * 100]
    tokens = AutoTokenizer.from_pretrained(name)(
        [text.lower() for text in texts],
        padding="max_length",
        max_length=64,
        truncation=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        expected = (
            AutoModel.from_pretrained(name).get_text_features(input_ids=tokens["input_ids"]).pooler_output
        )
    assert compute_cosine_similarities(embed_texts(vectors, texts), expected.numpy()).min() > 0.9995
