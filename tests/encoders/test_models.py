"""Compares vectors with those of each publisher's own transform and model."""

import json
import os

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision import transforms

import placelens
from benchmarks.embedding.reference import compute_reference_vectors
from placelens import PlacelensError
from placelens.encoders import cache, fidelity, loading, prepare
from placelens.encoders.models import load_photo_model
from placelens.encoders.registry import resolve_checkpoint
from tests.photos import encode_image, make_picture, read_vectors_by_id, write_photos


def read_vectors_and_uris(store, encoder):
    vectors = read_vectors_by_id(store, encoder)
    rows = placelens.scan(store).sort_by("uri")
    return np.stack([vectors[id] for id in rows["id"].to_pylist()]), rows["uri"].to_pylist()


def assert_within_tolerance(measured):
    assert measured.mean_cosine >= 0.9995
    assert measured.min_cosine >= 0.995
    assert measured.neighbours_kept >= 0.95


# The benchmark checks every photo with every encoder. Here the slower references get a sample.
@pytest.mark.parametrize(("encoder", "step"), [("resnet18", 10), ("dinov2-small", 1), ("siglip2", 2)])
def test_food_photos_match_the_reference(food_store, encoder, step):
    vectors, files = read_vectors_and_uris(food_store(encoder), encoder)
    assert len(files) == (1000 if encoder == "resnet18" else 50)
    assert_within_tolerance(
        fidelity.measure_fidelity(vectors[::step], compute_reference_vectors(encoder, files[::step]))
    )


@pytest.mark.parametrize("encoder", ["resnet18", "dinov2-small"])
def test_large_photos_match_the_reference(store, real_data, encoder):
    placelens.embed(store, real_data / "streets/photos.csv", encoder=encoder)
    vectors, files = read_vectors_and_uris(store, encoder)
    assert_within_tolerance(fidelity.measure_fidelity(vectors, compute_reference_vectors(encoder, files)))


def test_winograd_matches_the_reference_with_a_partly_filled_batch():
    photos = [make_picture(seed, (333, 250)) for seed in range(19)]
    encoder = loading.load_encoder(
        resolve_checkpoint("resnet18"), "photo", device="cpu", cores=1, job_size=1000
    )
    assert encoder.backend in ("openvino f32 winograd", "openvino bf16")
    vectors = encoder([encode_image(photo, "PNG") for photo in photos]).vectors
    assert (
        fidelity.compute_cosine_similarities(vectors, compute_reference_vectors("resnet18", photos)).min()
        > 0.999
    )


def test_measure_fidelity_counts_changed_neighbours():
    angles = np.concatenate([np.linspace(0, 0.1, 11), np.linspace(2, 2.1, 11)])
    reference = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    swapped = reference[[11, *range(1, 11), 0, *range(12, 22)]]
    # The two that changed groups keep none, and the other twenty lose one each.
    assert fidelity.measure_fidelity(swapped, reference).neighbours_kept == pytest.approx(20 * 9 / 220)


def test_places365_checkpoint_uses_its_published_preprocessing(store, tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=365).eval()
    weights = {f"module.{name}": value for name, value in model.state_dict().items() if "tracked" not in name}
    path = tmp_path / "resnet18_places365.pth.tar"
    torch.save(
        {"arch": "resnet18", "epoch": 90, "state_dict": weights}, path, _use_new_zipfile_serialization=False
    )
    placelens.embed(store, write_photos(tmp_path / "in", 3), encoder=str(path))

    vectors, files = read_vectors_and_uris(store, "resnet18_places365")
    steps = [transforms.Resize((256, 256)), transforms.CenterCrop(224), transforms.ToTensor()]
    transform = transforms.Compose(
        [*steps, transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    )
    model.fc = torch.nn.Identity()
    expected = model(torch.stack([transform(Image.open(file)) for file in files])).detach().numpy()
    assert np.abs(vectors - expected).max() < 0.01 * expected.max()


@pytest.mark.parametrize("crop_mode", ["center", "squash"])
def test_non_square_timm_model_matches_its_published_transform(store, tmp_path, crop_mode):
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    settings = {
        "input_size": [3, 56, 112],
        "crop_pct": 0.9,
        "crop_mode": crop_mode,
        "interpolation": "bicubic",
    }
    config = {"architecture": "resnet10t", "num_classes": 0, "pretrained_cfg": settings | {"num_classes": 0}}
    directory = tmp_path / "wide"
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config))
    weights = timm.create_model("resnet10t", num_classes=0, zero_init_last=False).state_dict()
    save_file(weights, directory / "model.safetensors")
    (tmp_path / "in").mkdir()
    for seed in range(60):
        make_picture(seed, (90 + 3 * seed, 260 - 3 * seed)).save(tmp_path / f"in/{seed:02}.png")
    placelens.embed(store, tmp_path / "in", encoder=str(directory))

    vectors, files = read_vectors_and_uris(store, "wide")
    model = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(Image.open(file)) for file in files])).detach().numpy()
    assert np.abs(vectors - expected).max() < 0.02 * expected.max()


def test_loading_a_checkpoint_never_runs_pickled_code(tmp_path):
    class DirectoryCreatingPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"arch": "resnet18", "state_dict": DirectoryCreatingPayload()}, tmp_path / "model.pt")
    with pytest.raises(PlacelensError, match="never opened"):
        load_photo_model(resolve_checkpoint(str(tmp_path / "model.pt")))
    assert not (tmp_path / "ran").exists()


def test_vit_without_pooler_returns_its_class_token(tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    classifier = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).eval()
    classifier.save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    pixels = torch.tensor(np.asarray(make_picture(0, (224, 224))))[None]
    expected = classifier.vit(pixels.permute(0, 3, 1, 2) / 127.5 - 1).last_hidden_state[:, 0]
    torch.testing.assert_close(
        load_photo_model(resolve_checkpoint(str(tmp_path)))(pixels), expected, atol=1e-4, rtol=1e-4
    )


def test_embed_falls_back_to_torch_when_conversion_fails(store, tmp_path, tiny_encoder, monkeypatch):
    def fail_conversion(*arguments, **options):
        raise RuntimeError("unsupported operation")

    placelens.embed(store, write_photos(tmp_path / "in", 5), encoder=tiny_encoder)
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("openvino.convert_model", fail_conversion)
    monkeypatch.setattr(
        cache,
        "run_in_subprocess",
        lambda task, directory, **arguments: prepare.describe_model(directory, **arguments),
    )
    result = placelens.embed(store, encoder=tiny_encoder, name="plain")
    assert result.workers == ["torch cpu on cpu"]
    assert (
        fidelity.compute_cosine_similarities(
            read_vectors_and_uris(store, "plain")[0], read_vectors_and_uris(store, "tiny")[0]
        ).min()
        > 0.9995
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_backend_matches_the_reference(store, real_data):
    placelens.embed(store, real_data / "food/photos.csv", encoder="resnet18", device="cuda")
    vectors, files = read_vectors_and_uris(store, "resnet18")
    assert_within_tolerance(fidelity.measure_fidelity(vectors, compute_reference_vectors("resnet18", files)))
