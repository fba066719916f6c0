import os
import shutil
import uuid
from pathlib import Path

import httpx
import pandas as pd
import pytest
from filelock import FileLock
from hypothesis import settings

import placelens
from placelens.encoders.backends.cuda.device import has_nvidia_device
from tests.ray_cluster import cluster  # noqa: F401  (a fixture)
from tests.servers import PhotoServer, find_free_port, is_listening, run_background_process, wait_until

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
if not has_nvidia_device():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported


@pytest.fixture
def store(tmp_path):
    return placelens.open(tmp_path / "store")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real photos, maps and tables, which is not part of the repository."""
    directory = os.environ.get("PLACELENS_TEST_DATA")
    if not directory:
        pytest.skip("PLACELENS_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def require_encoder():
    """A function that downloads an encoder. Only SigLIP 2 may be missing: its tests then skip."""

    def download_encoder(name):
        from placelens.encoders.registry import resolve_checkpoint

        try:
            resolve_checkpoint(name)
        except placelens.PlacelensError as error:
            if name != "siglip2":
                raise
            pytest.skip(f"SigLIP 2 cannot be downloaded: {error}")

    return download_encoder


@pytest.fixture
def food_store(real_data, require_encoder, tmp_path_factory):
    """food_store("resnet18") is a private copy of a store of the food photos, embedded once a run.

    Only ResNet-18 is fast enough for all 1,000. With another encoder, the store has every 20th photo.
    """
    run_directory = tmp_path_factory.getbasetemp()
    run_directory = run_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else run_directory
    cache = Path(os.environ.get("PLACELENS_TEST_CACHE") or run_directory)

    def copy_store(encoder):
        require_encoder(encoder)
        name = "food-store"
        manifest = real_data / "food/photos.csv"
        if encoder != "resnet18":
            rows = pd.read_csv(manifest)[::20]
            rows["file"] = [manifest.parent / file for file in rows["file"]]
            name = f"food-sample-{encoder}"
            manifest = tmp_path_factory.mktemp("sample") / "photos.csv"
            rows.to_csv(manifest, index=False)
        with FileLock(cache / f"{name}.lock"):
            placelens.embed(placelens.open(cache / name), manifest, encoder=encoder)
            return placelens.open(shutil.copytree(cache / name, tmp_path_factory.mktemp("food") / "store"))

    return copy_store


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A real but very small ResNet with seeded random weights, as a local checkpoint."""
    import timm
    import torch

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("encoder") / "tiny.pt"
    torch.save({"arch": "test_resnet", "state_dict": timm.create_model("test_resnet").state_dict()}, path)
    return str(path)


@pytest.fixture
def photo_server():
    with PhotoServer() as server:
        yield server
        server.unblock_event.set()
        server.shutdown()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The environment variables for a real MinIO on loopback."""
    if not shutil.which("minio"):
        pytest.skip("minio is not on PATH")
    port = find_free_port()
    user = "tester"
    password = "test-password"
    directory = tmp_path_factory.mktemp("minio")
    environment = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off"}
    environment |= {"MINIO_UPDATE": "off", "MINIO_CI_CD": "on", "HOME": str(directory)}
    (directory / "data/bucket").mkdir(parents=True)
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", directory / "data"]
    with run_background_process(command, env=os.environ | environment):
        wait_until(lambda: is_listening(port))
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster").is_success)
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": password,
        }


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty s3:// prefix."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{uuid.uuid4().hex}"
