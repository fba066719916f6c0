"""Tests of a task's classes, weights, captions and settings, before any fit."""

import re
import shlex
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import placelens
from placelens import PlacelensError
from placelens.training.preparation import check_task_settings
from placelens.training.splits import SplitRule, parse_split
from placelens.training.task import Task
from placelens.utils.class_names import normalize_class_name, unify_class_names
from tests.training.prepared_tasks import prepare
from tests.training.synthetic_stores import make_blobs, make_ids, put_embedded_rows, put_rows


@given(st.text("abcéñüßΣø1 ", min_size=1), st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
def test_class_key_ignores_case_spaces_and_unicode_form(name, form):
    variant = "\u00a0" + unicodedata.normalize(form, name.upper()).replace(" ", "  ") + "\t"
    assert normalize_class_name(variant) == normalize_class_name(name)


def test_unify_class_names_prefers_given_classes_then_the_most_frequent_spelling():
    labels = pa.array(["Hot Dog", "hotdog", "hotdog", "PIE ", " ", None, "1 2", "12", "pâté", "pate"])
    expected = ["hotdog"] * 3 + ["pie", None, None, "1 2", "12", "pâté", "pate"]
    assert unify_class_names(labels, ["pie"]).to_pylist() == expected


def test_spellings_are_merged_before_mixed_bags_are_detected(store):
    labels = ["pie"] * 20 + ["ribs"] * 20
    labels[1] = " PIE"
    put_embedded_rows(store, make_blobs(40)[1], y=labels, post=np.arange(40) // 2)
    prepared = prepare(store, bag="post")
    assert prepared.dataset.examples.targets.tolist() == [0] * 10 + [1] * 10
    assert prepared.record.merged_classes == {"pie": [" PIE"]}


@pytest.mark.parametrize(
    ("sizes", "retained_count"),
    [([50, 50, 1], 2), ([50, 50, 5, 4], 3), ([4, 4, 3, 1], 3), ([60, 3], 2), ([1000, 1000, 9], 2)],
)
def test_small_classes_are_left_out_and_reported(store, sizes, retained_count):
    names = list("abcd")[: len(sizes)]
    put_embedded_rows(store, make_blobs(sum(sizes))[1], y=np.repeat(names, sizes))
    prepared = prepare(store)
    assert prepared.dataset.classes == names[:retained_count]
    assert np.bincount(prepared.dataset.examples.targets).tolist() == sizes[:retained_count]
    excluded = [(small.name, small.example_count) for small in prepared.record.excluded_classes]
    assert excluded == list(zip(names, sizes, strict=True))[retained_count:]


def test_a_stray_label_does_not_change_the_metrics(store):
    labels, vectors = make_blobs(101)
    put_embedded_rows(store, vectors, y=[*np.array(["pie", "ribs"])[labels[:100]], "None of these"])
    report = placelens.train(store, label="y", name="all", baselines=False)
    expected = placelens.train(store, label="y", name="clean", where="y != 'None of these'", baselines=False)
    assert report.metrics == expected.metrics
    assert "'None of these' (1)" in " ".join(report.notes)


def test_one_class_and_a_stray_label_raises(store):
    put_embedded_rows(store, make_blobs(20)[1], y=["pie"] * 19 + ["pei"])
    with pytest.raises(PlacelensError, match=r"two classes with at least 2 rows.*'pei' \(1\)"):
        prepare(store)


def test_weights_are_averaged_in_bags_and_rows_without_one_are_left_out(store):
    weights = [None, 0, *range(2, 40)]
    put_embedded_rows(store, make_blobs(40)[1], y=np.arange(40) // 20, post=np.arange(40) // 4, w=weights)
    prepared = prepare(store, bag="post", weight="w")
    assert prepared.dataset.examples.weights.tolist() == [2.5, *np.arange(5.5, 40, 4)]
    assert prepared.record.excluded_rows == {"no_weight": 2}


@pytest.mark.parametrize(
    ("split", "options", "message"),
    [
        ("test:city = 48453", {}, "matches no rows; city has the values 25017, 25021"),
        ("test:city > 0", {}, "matches every row"),
        ("test:city = 25017", {"where": "city = 25021"}, "matches 10 rows, but none"),
        ("leave-out:city", {"where": "city = 25021"}, "city is always 25021"),
        ("spatial", {}, "needs lat and lon"),
        ("auto", {"where": "city = 1"}, "matches no rows; city has the values 25017, 25021"),
        ("auto", {"where": "y = 0"}, "always 0"),
        ("auto", {"covariates": ["income"]}, "income"),
        ("auto", {"weight": "w"}, "is -1 in row p000000"),
        ("auto", {"weight": "id"}, "not numbers"),
    ],
)
def test_check_task_settings_names_the_cause_without_vectors(store, split, options, message):
    put_rows(
        store, make_ids(20), y=np.arange(20) % 2, city=np.repeat([25017, 25021], 10), w=np.arange(20) - 1
    )
    check_task_settings(store, Task("photos", "y"), SplitRule("test", "city = 25017"))
    with pytest.raises(PlacelensError, match=message):
        check_task_settings(store, Task("photos", "y", **options), SplitRule(*parse_split(split, [])))


def put_captions(store, labels, captions, mask=()):
    ids = make_ids(len(labels))
    put_rows(store, ids, y=labels, caption=captions)
    encoder = {"text": "caption", "mask": list(mask)}
    vector_set = store.create_vector_set("photos", "words", dimensions=16, fingerprint="w", encoder=encoder)
    vector_set.write(pa.array(ids), make_blobs(len(ids))[1])


DISHES = ["nyama_choma", "ugali", "pilau"] * 40


@pytest.mark.parametrize("mention", ["nyama_choma", "Nyama Choma!", "#bestnyamachomaever", "nyamachoma"])
def test_captions_that_name_their_class_raise(store, mention):
    captions = [f"lunch {mention}" if dish == "nyama_choma" else None for dish in DISHES]
    put_captions(store, DISHES, captions, mask=["ugali"])
    with pytest.raises(PlacelensError, match="In 33% of the rows checked, caption contains the name"):
        prepare(store)


def test_captions_that_name_a_rare_class_raise(store):
    labels = ["ugali"] * 40 + ["other"] * 9_960
    put_captions(store, labels, ["ugali for lunch"] * 20 + ["lunch"] * 9_980)
    with pytest.raises(PlacelensError, match="caption contains the name"):
        prepare(store)


def test_masked_class_names_and_common_words_do_not_raise(store):
    labels = ["pie", "other", "other", "other"] * 30
    put_captions(
        store, labels, ["#pie the other day" if y == "pie" else "other pieces" for y in labels], ["pie"]
    )
    assert prepare(store).dataset.classes == ["other", "pie"]


def test_the_suggested_command_removes_the_leak(store, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from placelens.cli import app

    monkeypatch.chdir(tmp_path)
    put_rows(
        store,
        make_ids(120),
        y=DISHES,
        caption=[f"{dish} on day {index}" for index, dish in enumerate(DISHES)],
    )
    placelens.embed(store, encoder="minilm", text="caption")
    with pytest.raises(PlacelensError) as error:
        placelens.train(store, label="y", name="run")
    phrases, mask_file, command = re.search(
        r"`printf \S+ (.*) > (\S+) && placelens (.*)`", str(error.value)
    ).groups()
    (tmp_path / mask_file).write_text("\n".join(shlex.split(phrases)))
    assert CliRunner().invoke(app, shlex.split(command)).exit_code == 0
    assert len(prepare(store, encoder="minilm@caption-masked").dataset.rows) == 120
