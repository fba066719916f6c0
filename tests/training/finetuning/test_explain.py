import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.encoders.models import load_photo_model
from placelens.encoders.preprocess import preprocess_photo
from placelens.encoders.registry import resolve_checkpoint
from placelens.store.runs import open_run
from placelens.training.model import load_head
from tests.training.finetuning.synthetic_inputs import read_held_out_predictions, save_tiny_vit
from tests.training.synthetic_stores import put_vectors


def compute_hit_rate(sample_data, maps):
    def is_peak_in_box(heatmap):
        left, top, right, bottom = (
            sample_data.boxes[heatmap.photo_id] + np.array([-1, -1, 1, 1]) / 8
        )  # half a cell
        return bool(heatmap.peak) and left <= heatmap.peak[0] <= right and top <= heatmap.peak[1] <= bottom

    return np.mean([is_peak_in_box(heatmap) for heatmap in maps])


def test_heatmap_matches_published_grad_cam(store, sample_data):
    placelens.train(store, label="size", name="run", split="holdout", epochs=5)
    (actual,) = placelens.explain(store, "run", ids=["p004"]).maps
    model = load_photo_model(resolve_checkpoint(str(sample_data.directory / "net")))
    run = open_run(store, "run")
    head = load_head(run.read_record(), run.read_weights())
    pixels = torch.tensor(
        preprocess_photo((sample_data.directory / "p004.png").read_bytes(), model.preprocessing)
    )
    # Under average pooling and a linear head, it is the class activation map (Selvaraju et al., section 3.1).
    with torch.no_grad():
        maps = model.backbone.forward_features((pixels.permute(2, 0, 1) - model.mean) / model.std)[0]
        expected = torch.einsum(
            "chw,c->hw", maps, head.output_weight.mean(0)[:, 0] * head.row_scaler.gain
        ).relu()
        assert actual.score == pytest.approx(float(head(maps.mean((1, 2))[None], None, None)[0]), abs=1e-3)
    np.testing.assert_allclose(actual.heat, expected / expected.max(), atol=1e-4)


def test_explain_locates_the_marker(store, sample_data, tmp_path, capsys):
    placelens.train(store, label="marked", name="run", split="holdout")
    hits = [
        compute_hit_rate(
            sample_data, placelens.explain(store, "run", where="marked", limit=40, target=target).maps
        )
        for target in (True, False)
    ]
    assert hits[0] >= 0.8 and hits[1] <= 0.2
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "explain",
                "run",
                "--limit",
                "4",
                "--out",
                str(tmp_path / "a.png"),
                "--store",
                store.uri,
                "--json",
            ]
        )
    maps = json.loads(capsys.readouterr().out)["maps"]
    assert sorted(heatmap["target"] for heatmap in maps) == [False, False, True, True]
    assert {heatmap["id"] for heatmap in maps} <= set(read_held_out_predictions(store, "run"))
    assert Image.open(tmp_path / "a.png").width > 500


def test_tuned_transformer_heatmaps_do_not_depend_on_stored_vectors(store, tmp_path, monkeypatch):
    # `embed` must use fp32, as `explain` does.
    monkeypatch.setattr("placelens.encoders.backends.bf16.has_bf16", lambda: False)
    options = {"table": "pairs", "label": "busy", "bag": "tract", "covariates": "marked", "baselines": False}
    placelens.tune(store, name="run", encoder=save_tiny_vit(tmp_path / "vit"), epochs=1, **options)
    without_vectors = placelens.explain(store, "run", limit=3, target="true")
    assert without_vectors.layer.endswith("1.layernorm_before")
    assert [heatmap.side for heatmap in without_vectors.maps] == ["before", "after"] * 3
    for heatmap in without_vectors.maps:
        assert heatmap.heat.shape == (4, 4)
        assert heatmap.score == pytest.approx(
            read_held_out_predictions(store, "run")[heatmap.bag]["score_True"], abs=0.02
        )
    placelens.embed(
        store, encoder="run", ids=pa.array([heatmap.photo_id for heatmap in without_vectors.maps])
    )
    with_some_vectors = placelens.explain(store, "run", limit=3, target=True)
    assert [heatmap.score for heatmap in with_some_vectors.maps] == pytest.approx(
        [heatmap.score for heatmap in without_vectors.maps], abs=0.02
    )
    placelens.embed(store, encoder="run")
    with_all_vectors = placelens.explain(store, "run", limit=3, target=True)
    np.testing.assert_allclose(
        *([heatmap.heat for heatmap in result.maps] for result in (with_all_vectors, without_vectors)),
        atol=0.05,
    )


def test_heatmap_is_positioned_on_the_encoder_crop(store, sample_data, tmp_path):
    placelens.train(store, label="marked", name="run", split="holdout")
    wide = Image.new("RGB", (192, 64))
    wide.paste(Image.open(sample_data.directory / "p007.png"), (64, 0))
    tags = Image.Exif()
    tags[0x0112] = 6
    wide.rotate(90, expand=True).save(tmp_path / "wide.png", exif=tags)
    placelens.embed(store, tmp_path / "wide.png")
    square, (rotated,) = (
        placelens.explain(store, "run", where=where).maps for where in ("id = 'p007'", "site IS NULL")
    )
    assert rotated.box == pytest.approx((1 / 3, 0, 2 / 3, 1))
    assert rotated.peak == pytest.approx(((1 + square[0].peak[0]) / 3, square[0].peak[1]))
    assert rotated.draw(300).size == (300, 100)


def test_explain_raises_on_invalid_options(store, sample_data):
    placelens.train(store, label="marked", name="run", split="holdout", epochs=1)
    for options, message in [
        ({"ids": ["nothing"]}, "has no row nothing"),
        ({"target": "maybe"}, "has no class"),
        ({"where": "false"}, "no row to explain"),
        ({"limit": 0}, "`limit[`=]"),
        ({"out": "maps.gif"}, "`out[`=]"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.explain(store, "run", **options)
    put_vectors(store, list(sample_data.photos), np.random.default_rng(0).normal(size=(120, 4)))
    placelens.train(store, label="marked", name="imported", encoder="toy", split="holdout", epochs=1)
    with pytest.raises(PlacelensError, match="imported vectors"):
        placelens.explain(store, "imported")
