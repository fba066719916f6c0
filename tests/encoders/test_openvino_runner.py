import subprocess
import sys
import warnings
from dataclasses import asdict

import numpy as np
import openvino
import openvino.opset13 as ops
import pytest
import torch

from placelens.encoders import prepare
from placelens.encoders.backends.bf16 import select_precision
from placelens.encoders.backends.openvino_runner import OpenVinoRunner, Precision, has_bf16
from placelens.encoders.cache import prepare_model_directory
from placelens.encoders.fidelity import compute_cosine_similarities
from placelens.encoders.models import load_photo_model
from placelens.encoders.registry import resolve_checkpoint
from tests.photos import make_picture
from tests.training.finetuning.synthetic_inputs import save_tiny_resnet

CONCURRENT_FIRST_CALLS_SCRIPT = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from placelens.encoders.backends.openvino_runner import OpenVinoRunner

run, together = OpenVinoRunner(sys.argv[1], cores=2, bulk=True), threading.Barrier(8)
sys.setswitchinterval(1e-6)

def first_call(_):
    pixels = np.zeros((4, 160, 160, 3), np.uint8)
    together.wait()
    return len(run(pixels))

print(sum(ThreadPoolExecutor(8).map(first_call, range(8))))
"""


def test_concurrent_first_calls_do_not_deadlock(tiny_encoder):
    model = prepare_model_directory(resolve_checkpoint(tiny_encoder), "photo", convert=True) / "model.xml"
    for _ in range(8):
        command = [sys.executable, "-c", CONCURRENT_FIRST_CALLS_SCRIPT, model]
        assert subprocess.check_output(command, text=True, timeout=120) == "32\n"


def save_cancellation_model(directory):
    """Saves a model that adds 2,000 in its first layer and subtracts it in its second, which breaks bf16."""
    rng = np.random.default_rng(0)
    pixels = ops.parameter([-1, 32, 32, 3], np.uint8)
    node = ops.transpose(ops.convert(pixels, np.float32), np.array([0, 3, 1, 2]))
    for number in range(8):
        weights = rng.normal(0, 0.25 if number else 0.02, (32, 32 if number else 3, 1, 1))
        bias = {0: np.full((32, 1, 1), 2000), 1: -2000 * weights.sum(1)}.get(number, np.zeros((32, 1, 1)))
        node = ops.convolution(node, weights.astype(np.float32), [1, 1], [0, 0], [0, 0], [1, 1])
        node = ops.relu(ops.add(node, bias[None].astype(np.float32)), name=f"relu{number}")
    openvino.save_model(
        openvino.Model([ops.reduce_mean(node, [2, 3])], [pixels]), directory / "model.xml", False
    )
    return directory / "model.xml"


@pytest.mark.skipif(not has_bf16(), reason="needs a CPU with bf16")
def test_select_precision_keeps_ill_conditioned_layers_in_fp32(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "cache"))
    path = save_cancellation_model(tmp_path)
    photos = np.stack([make_picture(seed, (32, 32)) for seed in range(5)])
    selected = select_precision(tmp_path, cores=1)
    reference, pure_bf16, mixed = (
        OpenVinoRunner(path, cores=1, bulk=True, precision=precision)(photos)
        for precision in (Precision("f32"), Precision("bf16"), selected)
    )
    assert selected == ("bf16", "relu1")
    assert (
        compute_cosine_similarities(pure_bf16, reference).mean()
        < 0.9995
        < compute_cosine_similarities(mixed, reference).mean()
    )


def test_model_with_constant_pooling_is_deterministic_across_loads(tmp_path):
    checkpoint = resolve_checkpoint(save_tiny_resnet(tmp_path / "net"))
    photos = np.stack([make_picture(0, (64, 64))] * 4)
    with warnings.catch_warnings(action="ignore"):
        prepare.describe_model(tmp_path, asdict(checkpoint), "photo", convert=True)
    expected = load_photo_model(checkpoint)(torch.from_numpy(photos)).detach()
    for _ in range(30):
        run = OpenVinoRunner(tmp_path / "model.xml", cores=2, bulk=True, precision=Precision("f32"))
        np.testing.assert_allclose(run(photos), expected, atol=1e-4)
