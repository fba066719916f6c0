"""Installs into a new environment outside the checkout, which needs a package index, and uses the result."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from tests.photos import write_photos
from tests.ray_cluster import REPOSITORY
from tests.servers import find_free_port, is_listening, run_background_process, wait_until

pytestmark = pytest.mark.slow


def test_wheel_and_git_installs_include_all_features(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PLACELENS_TOKEN"] = token = "a-token-for-the-test"
    options = {"cwd": tmp_path, "env": environment}

    def run_program(program, *arguments, expect_success=True):
        process = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)
        assert (process.returncode == 0) == expect_success, process.stderr
        return process.stdout if expect_success else process.stderr

    pip = tmp_path / "env/bin/pip"
    program = tmp_path / "env/bin/placelens"
    install = [pip, "install", "--no-compile", "--constraint", REPOSITORY / "constraints.txt"]
    run_program(sys.executable, "-m", "venv", "env")
    run_program(pip, "wheel", "--no-deps", REPOSITORY)
    wheel = next(tmp_path.glob("placelens-*.whl"))
    run_program(*install, wheel)
    write_photos(tmp_path / "photos", 5)
    assert "pip install '.[serve]'" in run_program(program, "serve", expect_success=False)
    assert "pip install '.[report]'" in run_program(program, "report", expect_success=False)
    assert "pip install '.[collect]'" in run_program(program, "sample", "Nowhere", expect_success=False)

    for number, source in enumerate([wheel.as_uri(), f"git+file://localhost{REPOSITORY}"]):
        run_program(pip, "uninstall", "--yes", "placelens")
        run_program(*install, f"placelens[report,serve] @ {source}")
        embedded = run_program(
            program, "embed", "photos", "--encoder", "resnet18", "--store", number, "--json"
        )
        assert json.loads(embedded)["embedded"] == 5

        # The second time, only the reports are made again.
        for page in tmp_path.glob("placelens-demo/reports/*/report.html"):
            page.unlink()
        demo = json.loads(run_program(program, "demo", "--tracts", 60, "--json"))
        assert ["data:image/png" in (tmp_path / page).read_text() for page in demo["reports"]] == [True] * 3

        port = find_free_port()
        with run_background_process([program, "serve", "--store", demo["store"], "--port", port], **options):
            wait_until(lambda port=port: is_listening(port))
            client = httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {token}"}, timeout=120
            )
            assert "<title>" in client.get("/").text
            web_directory = REPOSITORY / "service/placelens/api/web"
            for file in web_directory.rglob("*.*"):
                assert client.get(f"/web/{file.relative_to(web_directory)}").content == file.read_bytes()
            assert client.get("/v1/runs").json()
