import copy

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageEnhance

from placelens.encoders.augmentation import (
    Augmentation,
    apply_augmentation,
    decode_with_crop_margin,
    sample_augmentations,
)
from placelens.encoders.cpu_training import optimize_convolutions
from placelens.encoders.gradcam import find_last_spatial_layer
from placelens.encoders.layers import try_split_model
from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.models import PhotoModel, get_timm_preprocessing, load_photo_model
from placelens.encoders.registry import resolve_checkpoint
from placelens.encoders.saving import save_tuned_model
from placelens.encoders.unfreezing import unfreeze_layers
from tests.photos import encode_image, make_picture

PREPROCESSING = Preprocessing(32, (32, 32), "bilinear", (0.5,) * 3, (0.5,) * 3)


def make_noise(model, photo_count):
    torch.manual_seed(0)
    return torch.randint(256, (photo_count, *model.preprocessing.crop[::-1], 3), dtype=torch.uint8)


@given(map_size=st.integers(1, 30), outputs=st.sampled_from([64, 72]), bias=st.booleans())
def test_optimized_convolution_matches_direct_values_and_gradients(map_size, outputs, bias):
    torch.manual_seed(map_size)
    direct = torch.nn.Sequential(
        torch.nn.Conv2d(64, outputs, 3, padding=1, bias=bias), torch.nn.BatchNorm2d(outputs)
    ).eval()
    for values in (*direct[1].parameters(), direct[1].running_mean, direct[1].running_var):
        values.data.uniform_(0.5, 1.5)
    fast = copy.deepcopy(direct)
    optimize_convolutions(fast, torch.randn(1, 64, map_size, map_size))
    maps = torch.randn(256 // map_size**2 + 1, 64, map_size, map_size, requires_grad=True)
    results = []
    for layer in (direct, fast):
        values = layer(maps).mul_(2)
        results.append([values, *torch.autograd.grad(values.sin().sum(), [maps, *layer.parameters()])])
    assert not torch.equal(results[0][0], results[1][0])
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_optimize_convolutions_preserves_reflection_padding():
    direct = torch.nn.Conv2d(64, 64, 3, padding=1, padding_mode="reflect")
    maps = torch.randn(2, 64, 14, 14)
    optimized = torch.nn.Sequential(copy.deepcopy(direct), torch.nn.Identity())
    optimize_convolutions(optimized, maps[:1])
    torch.testing.assert_close(optimized(maps), direct(maps))


@pytest.mark.parametrize(
    ("architecture", "first", "explained"),
    [
        ("test_resnet", "layer3.0", "layer4.0"),
        ("test_vit", "blocks.4", "blocks.5.norm1"),
        ("test_convnext", "stages.2", "norm_pre"),
        ("test_efficientnet", "blocks.4.0", "bn2"),
    ],
)
def test_layer_selection_and_splitting_support_common_architectures(architecture, first, explained):
    backbone = timm.create_model(architecture, num_classes=0)
    model = PhotoModel(backbone, get_timm_preprocessing(backbone)).requires_grad_(False)
    assert find_last_spatial_layer(model).name == explained
    unfrozen = unfreeze_layers(model, [make_noise(model, 1)], "0.25")
    assert unfrozen.first_layer.name == first
    split_model = try_split_model(model, unfrozen.first_layer.module, make_noise(model, 3))
    pixels = make_noise(model, 5)
    split_gradients, expected_gradients = (
        torch.autograd.grad(vectors.square().sum(), list(unfrozen.weights.values()))
        for vectors in (split_model.run_suffix(split_model.run_prefix(pixels)), model(pixels))
    )
    torch.testing.assert_close(split_gradients, expected_gradients)
    assert len(unfreeze_layers(model, [pixels], "all").weights) == len(list(model.parameters()))


def test_try_split_model_returns_none_inside_a_residual_block(tiny_encoder):
    model = load_photo_model(resolve_checkpoint(tiny_encoder))
    assert try_split_model(model, model.backbone.layer3[0].conv2, make_noise(model, 3)) is None


def test_saved_model_preserves_places365_preprocessing(tmp_path):
    saved = {
        "arch": "test_resnet",
        "state_dict": timm.create_model("test_resnet", num_classes=365).state_dict(),
    }
    torch.save(saved, tmp_path / "places.pth.tar")
    base = resolve_checkpoint(str(tmp_path / "places.pth.tar"))
    model = load_photo_model(base)
    (tmp_path / "tuned").mkdir()
    save_tuned_model(model, base, tmp_path / "tuned")
    reloaded = load_photo_model(resolve_checkpoint(str(tmp_path / "tuned")))
    assert reloaded.preprocessing == model.preprocessing
    assert torch.equal(reloaded(make_noise(model, 1)), model(make_noise(model, 1)))


@given(width=st.integers(1, 400), height=st.integers(1, 400), seed=st.integers(0, 99))
def test_augmentations_have_the_crop_size_and_pairs_share_flip_and_rotation(width, height, seed):
    pixels = decode_with_crop_margin(encode_image(make_picture(seed, (width, height))), PREPROCESSING)
    before, after = sample_augmentations(
        ["crop", "flip", "rotate", "jitter"],
        2,
        np.random.default_rng(seed),
        max_rotation_degrees=15,
        max_hue_turns=0.03,
    )
    assert (before.flipped, before.rotation_degrees) == (after.flipped, after.rotation_degrees)
    assert before.crop_offset != after.crop_offset and before.color_jitter != after.color_jitter
    assert min(pixels.shape[:2]) > 32
    assert apply_augmentation(pixels, before, PREPROCESSING.crop).shape == (32, 32, 3)


@pytest.mark.parametrize(("index", "change"), list(enumerate(["Brightness", "Contrast", "Color"])))
def test_color_jitter_matches_pillow(index, change):
    image = make_picture(0)
    actual = apply_augmentation(
        np.asarray(image), Augmentation(color_jitter=tuple(-np.eye(3)[index])), image.size
    )
    assert np.abs(actual - np.asarray(getattr(ImageEnhance, change)(image).enhance(0.7), float)).max() <= 2
