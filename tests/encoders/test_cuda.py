"""The CUDA back end. Without a GPU, its kernel runs in Triton's interpreter and its checks on the CPU."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import timm
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from placelens import PlacelensError
from placelens.encoders.backends.cuda import device
from placelens.encoders.backends.cuda.encoder import CudaEncoder, load_cuda_encoder
from placelens.encoders.backends.torch_runner import TorchRunner
from placelens.encoders.decode import decode_upright
from placelens.encoders.fidelity import compute_cosine_similarities
from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.models import PhotoModel
from placelens.encoders.pixel_hash import compute_pixel_hashes
from placelens.encoders.preprocess import preprocess_photo
from placelens.pipeline.inference import InferenceEngine, OutputSpec
from tests.photos import encode_image, make_picture, transform_with_torchvision

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA device")
PREPROCESSING = Preprocessing(37, (32, 32), "bicubic", (0.5,) * 3, (0.25,) * 3)


def make_orientation_tags(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@settings(max_examples=10, phases=[Phase.generate])  # the interpreter is too slow for shrinking
@given(
    st.lists(st.tuples(st.integers(1, 130), st.integers(1, 130), st.integers(1, 8)), min_size=1, max_size=3),
    st.sampled_from(["bilinear", "bicubic", "lanczos"]),
    st.sampled_from([51, (53, 20)]),
)
def test_resize_kernel_matches_pillow_for_mixed_sizes_and_orientations(photos, interpolation, size):
    pytest.importorskip("triton")
    from placelens.encoders.backends.cuda.resize import DeviceImage, resize_images

    random = np.random.default_rng(0)
    arrays = [random.integers(0, 256, (height, width, 3), np.uint8) for width, height, _ in photos]
    tensors = [torch.tensor(array, device=DEVICE) for array in arrays]
    images = [DeviceImage(tensor.data_ptr(), *photo) for tensor, photo in zip(tensors, photos, strict=True)]
    output = torch.zeros(len(photos), 18, 48, 3, dtype=torch.uint8, device=DEVICE)
    resize_images(images, Preprocessing(size, (48, 18), interpolation, (), ()), output)

    for array, (_, _, orientation), actual in zip(arrays, photos, output.cpu().numpy(), strict=True):
        image = Image.fromarray(array)
        image.getexif()[0x0112] = orientation
        expected = transform_with_torchvision(ImageOps.exif_transpose(image), size, (48, 18), interpolation)
        assert np.abs(actual - np.asarray(expected, int)).max() <= 2


COMPILE_SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from placelens.encoders.backends.cuda.resize import _resample_axis
for capability, is_horizontal, radius in ((75, True, 1), (90, True, 2), (90, False, 2), (120, False, 3)):
    constants = dict(row_bytes=672, is_horizontal=is_horizontal, radius=radius, tile_rows=16, tile_bytes=128)
    signature = {"table": "*i64"} | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(_resample_axis, signature, constants)
    print(triton.compile(source, GPUTarget("cuda", capability, 32)).asm["cubin"][1:4].decode())
"""


def test_resize_kernel_compiles_for_gpus(tmp_path):
    """The interpreter accepts code that the compiler rejects. Compiling needs no GPU."""
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", COMPILE_SCRIPT], env=environment, text=True)
    assert output.split() == ["ELF"] * 4


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 4, 4, stride=4), torch.nn.Tanh(), torch.nn.Flatten()]
    return PhotoModel(torch.nn.Sequential(*layers), PREPROCESSING)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """JPEGs of mixed sizes, orientations and chroma subsampling, among other formats and two bad files."""
    contents = [
        encode_image(
            make_picture(seed, (160 + seed, 300 - seed)),
            exif=make_orientation_tags(1 + seed % 8),
            subsampling=seed % 3,
        )
        for seed in range(200)
    ]
    image = make_picture(1000, (200, 150))
    contents[3:8] = [
        encode_image(image, "PNG"),
        encode_image(image, progressive=True),
        encode_image(image.convert("L")),
        encode_image(image.convert("CMYK")),
        encode_image(image, keep_rgb=True),
    ]
    contents[20] = contents[20][:-200]
    contents[150] = b""
    directory = tmp_path_factory.mktemp("photos")
    for index, data in enumerate(contents):
        (directory / f"{index:03}.jpg").write_bytes(data)
    return sorted(directory.iterdir())


def assert_engine_matches_fp32(create_encoder, model, files, full_scale_jpegs=()):
    """`full_scale_jpegs` has the contents of the files that the GPU decoded, once the engine has run."""
    nulls = pa.nulls(len(files), pa.int64())
    rows = pa.table({"uri": list(map(str, files)), "_offset": nulls, "_length": nulls, "_given": nulls})
    readable = [index for index in range(len(files)) if index not in (20, 150)]
    spec = OutputSpec(256, np.float32, gigaflops=0)
    with closing(InferenceEngine(create_encoder, spec, device="cuda", cores=1, job_size=2)) as engine:
        result = engine.process_rows(rows)
    assert np.flatnonzero(result.details["error"].is_null()).tolist() == readable

    def preprocess_reference(data):
        if data in full_scale_jpegs:
            return transform_with_torchvision(decode_upright(data), 37, (32, 32), "bicubic")
        return preprocess_photo(data, PREPROCESSING)  # decodes a large JPEG at a reduced scale

    pixels = np.stack([preprocess_reference(files[index].read_bytes()) for index in readable])
    expected = model.cpu()(torch.from_numpy(pixels)).detach().numpy()
    assert compute_cosine_similarities(result.outputs[readable], expected).min() > 0.999
    # These smooth photos have frequencies near zero, whose signs depend on rounding.
    assert np.unpackbits(result.pixel_hashes[readable] ^ compute_pixel_hashes(pixels)).mean() < 0.1
    return engine.encoder


class PillowDecoder:
    """Takes the place of the GPU's decoder, with an optional fault."""

    def __init__(self, fault=None):
        self.fault = fault
        self.decoded_count = 0

    def decode_jpegs(self, jpegs, output):
        if self.fault == "error":
            raise RuntimeError("no kernel image")
        if self.fault == "memory" and len(jpegs) > 20:
            raise torch.OutOfMemoryError
        if self.fault == "every photo":
            return False
        if self.fault == "one photo" and any(jpeg.header.width == 230 for jpeg in jpegs):
            return False
        pixels = torch.tensor(
            np.stack([preprocess_photo(jpeg.data.tobytes(), PREPROCESSING) for jpeg in jpegs])
        )
        output.copy_(pixels.flip(3) if self.fault == "wrong pixels" else pixels)
        self.decoded_count += len(jpegs)
        return True


@pytest.mark.parametrize("fault", [None, "memory", "one photo", "every photo", "error", "wrong pixels"])
def test_decoder_faults_never_reach_the_vectors(model, files, fault):
    decoder = PillowDecoder(fault)
    encoder = assert_engine_matches_fp32(
        lambda: CudaEncoder(
            model, 256, create_graph=lambda: model, create_decoder=lambda: decoder, device=DEVICE
        ),
        model,
        files,
    )
    is_disabled = fault in ("every photo", "error", "wrong pixels")
    assert encoder.backend == ("cuda graph f16" if is_disabled else "cuda graph f16 with nvJPEG")
    assert len(encoder.notes) == is_disabled
    assert is_disabled or decoder.decoded_count > 190


@pytest.mark.parametrize("fault", ["capture", "wrong vectors", "replay", "overflow"])
def test_graph_faults_never_reach_the_vectors(model, files, fault):
    def run_graph(pixels):
        vectors = model(pixels)
        if fault == "replay" and len(pixels) > 64:
            raise RuntimeError("replay failed")
        if fault == "overflow":
            vectors[::7] = torch.inf
        return vectors + 0.1 if fault == "wrong vectors" else vectors

    def create_graph():
        if fault == "capture":
            raise RuntimeError("operation not permitted when stream is capturing")
        return run_graph

    encoder = assert_engine_matches_fp32(
        lambda: CudaEncoder(
            model, 256, create_graph=create_graph, create_decoder=PillowDecoder, device=DEVICE
        ),
        model,
        files,
    )
    assert encoder.backend.startswith("cuda graph" if fault == "overflow" else f"torch {DEVICE} f16")


def assert_cuda_encoder_matches_fp32(model, files, monkeypatch):
    from placelens.encoders.backends.cuda.jpeg_decoder import GpuJpegDecoder

    decode_jpegs = GpuJpegDecoder.decode_jpegs
    decoded_jpegs = set()

    def decode_and_record(decoder, jpegs, output):
        if is_decoded := decode_jpegs(decoder, jpegs, output):
            decoded_jpegs.update(jpeg.data.tobytes() for jpeg in jpegs)
        return is_decoded

    monkeypatch.setattr(GpuJpegDecoder, "decode_jpegs", decode_and_record)
    encoder = assert_engine_matches_fp32(
        lambda: load_cuda_encoder(model, 256, compiled=False), model, files, decoded_jpegs
    )
    assert len(decoded_jpegs) > 190
    return encoder


@needs_gpu
def test_real_fast_path_matches_fp32(model, files, monkeypatch):
    encoder = assert_cuda_encoder_matches_fp32(model, files, monkeypatch)
    assert (encoder.backend, encoder.notes) == ("cuda graph f16 with nvJPEG", [])


@needs_gpu
def test_model_that_cannot_be_captured_runs_on_autocast(model, files, monkeypatch):
    model.backbone.register_forward_hook(lambda module, inputs, output: output * bool(output.any()))
    encoder = assert_cuda_encoder_matches_fp32(model, files, monkeypatch)
    assert encoder.backend == "torch cuda f16 with nvJPEG"


@needs_gpu
def test_graph_halves_its_batch_to_fit_in_memory():
    from placelens.encoders.backends.cuda.graph import GraphRunner

    preprocessing = Preprocessing(512, (512, 512), "bicubic", (0.5,) * 3, (0.25,) * 3)
    model = PhotoModel(timm.create_model("resnet18", num_classes=0), preprocessing).cuda()
    pixels = torch.randint(256, (40, 512, 512, 3), device="cuda").byte()
    expected = model(pixels).detach().cpu().numpy()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(8e8 / torch.cuda.mem_get_info()[1])
    try:
        graph = GraphRunner(model, 128)
        actual = graph(pixels).cpu().numpy()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert graph.batch_size < 40
    assert compute_cosine_similarities(actual, expected).min() > 0.9999


class LimitedMemory(torch.nn.Module):
    def __init__(self, max_rows):
        super().__init__()
        self.max_rows = max_rows

    def forward(self, values):
        if len(values) > self.max_rows:
            raise torch.OutOfMemoryError
        return 2 * values


def test_torch_runner_halves_its_batch_on_out_of_memory():
    values = np.arange(200, dtype=np.float32).reshape(100, 2)
    np.testing.assert_array_equal(TorchRunner(LimitedMemory(7), DEVICE)(values), 2 * values)
    with pytest.raises(PlacelensError, match="too little free memory"):
        TorchRunner(LimitedMemory(0), DEVICE)(values)


@pytest.mark.parametrize(("first_scale", "precision"), [(1, " f16"), (1e6, "")])
def test_half_precision_is_verified_first_and_overflows_are_repaired(first_scale, precision):
    torch.manual_seed(0)
    layer = torch.nn.Linear(8, 8)
    weights, bias = (parameter.detach().numpy().copy() for parameter in layer.parameters())
    runner = TorchRunner(layer, DEVICE, half_precision=True)
    values = np.random.default_rng(0).standard_normal((10, 8), np.float32)
    for inputs in (values * np.float32(first_scale), values * np.float32([[1]] * 9 + [[1e6]])):
        assert compute_cosine_similarities(runner(inputs), inputs @ weights.T + bias).min() > 0.9999
    assert runner.backend == f"torch {DEVICE}{precision}"


def test_half_precision_that_fails_verification_reaches_no_concurrent_caller():
    class WrongInHalfPrecision(torch.nn.Module):
        def forward(self, values):
            time.sleep(0.01)
            return -values if torch.is_autocast_enabled(DEVICE) else values

    runner = TorchRunner(WrongInHalfPrecision(), DEVICE, half_precision=True)
    values = np.ones((8, 4), np.float32)
    with ThreadPoolExecutor(16) as pool:
        assert (np.array(list(pool.map(runner, [values] * 32))) == 1).all()


@pytest.mark.parametrize(
    ("driver_version", "capability", "expected"),
    [
        (None, None, "driver"),
        ((12, 4), None, "supports CUDA 12.4, and torch needs CUDA 13.0"),
        ((13, 0), None, "no usable GPU"),
        ((13, 0), (7, 0), "compute capability 7.0, and torch .* needs 7.5"),
    ],
)
def test_unusable_gpu_is_explained(monkeypatch, driver_version, capability, expected):
    from placelens.encoders.loading import choose_device

    monkeypatch.setattr(device, "get_driver_cuda_version", lambda: driver_version)
    monkeypatch.setattr(device, "has_nvidia_device", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    simulated_cuda = SimpleNamespace(
        is_available=lambda: capability is not None,
        device_count=lambda: 1,
        get_arch_list=lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"],
        get_device_capability=lambda index: capability,
        get_device_name=lambda index: "Tesla V100",
    )
    monkeypatch.setattr(torch, "cuda", simulated_cuda)
    assert choose_device("auto") == "cpu"
    with pytest.raises(PlacelensError, match=expected):
        choose_device("cuda")
