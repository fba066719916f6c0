import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import placelens
from placelens import PlacelensError
from placelens.encoders.fidelity import compute_cosine_similarities
from placelens.pipeline.query_embedding import embed_photos
from placelens.utils.uris import resolve_filesystem
from tests.photos import (
    encode_image,
    get_embed_counts,
    make_exif,
    make_picture,
    read_rows_by_name,
    read_vectors_by_id,
    run_cli,
    run_cli_json,
    write_photo,
    write_photos,
)


def test_bad_files_fail_alone_with_a_reason_and_are_retried(store, tmp_path, tiny_encoder):
    directory = write_photos(tmp_path / "in", 60)
    bad = {
        "0003.jpg": b"",
        "0017.jpg": encode_image(make_picture(0))[:-300],
        "0031.jpg": b"<html>Not matches</html>",
    }
    for name, data in bad.items():
        (directory / name).write_bytes(data)
    os.mkfifo(directory / "pipe.jpg")
    names = [*sorted(os.listdir(directory)), "gone.jpg", "0000.jpg"]
    (directory / "photos.csv").write_text("\n".join(["file,n", *(f"{name},1" for name in names), ",2"]))

    assert get_embed_counts(placelens.embed(store, directory / "photos.csv", encoder=tiny_encoder)) == (
        57,
        1,
        6,
    )
    failures = {
        os.path.basename(row["uri"] or ""): row["reason"] for row in store.failures.read().to_pylist()
    }
    reasons = {
        "0003.jpg": "empty",
        "0017.jpg": "truncated",
        "0031.jpg": "not an image",
        "gone.jpg": "missing",
    }
    for name, reason in (reasons | {"pipe.jpg": "not a file", "": "no photo"}).items():
        assert reason in failures[name]

    # A failure must not shift its neighbours' vectors.
    vectors, rows = (
        read_vectors_by_id(store),
        [row for row in placelens.scan(store).to_pylist() if row["uri"]],
    )
    good = [row for row in rows if row["id"] in vectors]
    alone = embed_photos(store.get_vector_set("photos"), [row["uri"] for row in good])
    nearest = np.linalg.norm(np.stack([vectors[row["id"]] for row in good])[:, None] - alone, axis=2).argmin(
        axis=1
    )
    assert nearest.tolist() == list(range(57))

    for name in reasons:
        write_photo(directory / name, 1)
    assert get_embed_counts(placelens.embed(store)) == (4, 57, 2)
    assert store.failures.count_rows() == 2


def test_all_awkward_files_embed(store, real_data):
    assert get_embed_counts(placelens.embed(store, real_data / "awkward", encoder="resnet18")) == (45, 0, 0)
    rows, vectors = read_rows_by_name(store), read_vectors_by_id(store)
    scenes = np.stack([vectors[rows[f"Landscape_{number}.jpg"]["id"]] for number in range(1, 9)])
    assert compute_cosine_similarities(scenes, scenes[:1]).min() > 0.93


def test_edited_photo_is_embedded_again_and_corrupt_photo_loses_its_vector(store, tmp_path, tiny_encoder):
    directory = write_photos(tmp_path / "in", 3)
    placelens.embed(store, directory, encoder=tiny_encoder)
    ids = [row["id"] for _, row in sorted(read_rows_by_name(store).items())]
    before = read_vectors_by_id(store)
    shutil.copyfile(directory / "0002.jpg", directory / "0000.jpg")
    (directory / "0001.jpg").write_bytes(b"corrupt")
    (directory / "0002.jpg").unlink()  # as on a disk that is not mounted today
    assert get_embed_counts(placelens.embed(store)) == (1, 1, 1)
    after = read_vectors_by_id(store)
    assert set(after) == {ids[0], ids[2]}
    np.testing.assert_allclose(after[ids[0]], before[ids[2]], atol=1e-3)


def test_a_photo_restored_with_a_new_time_keeps_its_vector(store, tmp_path, tiny_encoder):
    directory = write_photos(tmp_path / "in", 3)
    placelens.embed(store, directory, encoder=tiny_encoder)
    for path in directory.iterdir():
        os.utime(path, (1e9, 1e9))
    assert get_embed_counts(placelens.embed(store, directory)) == (0, 3, 0)


def test_vectors_too_large_for_half_precision_are_failures(store, tmp_path, tiny_encoder):
    saved = torch.load(tiny_encoder)
    saved["state_dict"]["bn1.weight"] *= 1e12
    torch.save(saved, tmp_path / "loud.pt")
    done = run_cli(
        "embed",
        write_photos(tmp_path / "in", 2),
        "--encoder",
        tmp_path / "loud.pt",
        "--store",
        store.uri,
        "--json",
    )
    assert (done.returncode, json.loads(done.stdout)["failed"]) == (1, 2)
    assert "Every photo failed" in done.stderr and "not finite" in done.stderr
    assert store.get_vector_set("photos").rows.count_rows() == 0


def test_other_weights_cannot_enter_a_set_but_moved_weights_can(store, tmp_path, tiny_encoder):
    path = shutil.copy(tiny_encoder, tmp_path)
    placelens.embed(store, write_photos(tmp_path / "in", 1), encoder=path)
    torch.save(torch.load(path) | {"epoch": 2}, path)
    with pytest.raises(PlacelensError, match="other weights"):
        placelens.embed(store, write_photos(tmp_path / "more", 1), encoder=path)
    assert store.table("photos").count_rows() == 1
    assert get_embed_counts(
        placelens.embed(store, [tmp_path / "in", tmp_path / "more"], encoder=tiny_encoder)
    ) == (
        1,
        1,
        0,
    )
    assert len(placelens.search(store, photo=tmp_path / "in/0000.jpg")) == 2


def test_with_nothing_new_no_model_is_loaded(store, tmp_path):
    placelens.embed(store, write_photos(tmp_path / "in", 2), encoder="resnet18")
    script = (
        "import sys, placelens\n"
        f"assert placelens.embed(placelens.open({store.uri!r}), {str(tmp_path / 'in')!r}).skipped == 2\n"
        "print({'torch', 'openvino', 'ray', 'timm', 'transformers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_int8_fills_its_own_set_and_reports_what_it_measured(store, real_data, tmp_path):
    files = sorted((real_data / "food/images").rglob("*.jpg"))[::25]
    placelens.embed(store, files, encoder="resnet18")
    result = placelens.embed(store, encoder="resnet18", precision="int8")
    assert (result.encoder, result.workers, result.fidelity.photos) == (
        "resnet18-int8",
        ["openvino int8 on cpu"],
        20,
    )
    faithful, fast = read_vectors_by_id(store, "resnet18"), read_vectors_by_id(store, "resnet18-int8")
    actual = compute_cosine_similarities(
        np.stack([fast[id] for id in faithful]), np.stack(list(faithful.values()))
    ).mean()
    assert 0.97 < actual < 0.9999
    assert result.fidelity.mean_cosine == pytest.approx(actual, abs=0.003)
    later = placelens.embed(store, write_photos(tmp_path / "more", 1), encoder="resnet18-int8")
    assert (later.embedded, later.fidelity) == (1, result.fidelity)


def test_photos_manifest_shard_and_store_on_s3(s3, tmp_path, tiny_encoder):
    files, root = resolve_filesystem(s3)

    def upload_object(name, data):
        with files.open_output_stream(f"{root}/{name}") as stream:
            stream.write(data)

    for seed in range(60):
        upload_object(f"in/a {seed}.JPG", encode_image(make_picture(seed), exif=make_exif()))
    upload_object("in/photos.csv", b"file,dish\na 0.JPG,ugali\n../in/gone.jpg,pilau\n")
    shard = shutil.make_archive(tmp_path / "shard", "tar", write_photos(tmp_path / "loose", 2))
    upload_object("shards/0.tar", (tmp_path / shard).read_bytes())

    store = placelens.open(f"{s3}/in/store")
    assert placelens.add(store, f"{s3}/in/a 1*.JPG").added == 11
    assert set(placelens.scan(store)["lat"].to_pylist()) == {-1.5}
    assert get_embed_counts(placelens.embed(store, f"{s3}/in/", encoder=tiny_encoder)) == (60, 0, 0)
    assert get_embed_counts(placelens.embed(store, [f"{s3}/in/photos.csv", f"{s3}/shards"])) == (2, 1, 1)
    upload_object("in/a 5.JPG", encode_image(make_picture(99, (200, 100))))
    assert get_embed_counts(placelens.embed(store)) == (1, 61, 1)
    matches = run_cli_json(
        "search", "--photo", f"{s3}/in/a 0.JPG", "-k", 2, "--where", "dish = 'ugali'", "--store", store.uri
    )
    assert [round(row["score"], 3) for row in matches] == [1]
