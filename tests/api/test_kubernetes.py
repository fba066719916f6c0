"""The manifests: rendered, checked against KubeRay's schemas, and run on a real local Ray."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from zipfile import ZipFile

import httpx
import jsonschema
import openai
import psutil
import pytest
import yaml

import placelens
from tests.api.sample_store import TOKEN, get_photo_kind, make_photo_bytes, to_data_url
from tests.ray_cluster import REPOSITORY, start_head_node
from tests.servers import find_free_port, wait_until

KUSTOMIZATIONS = [f"{variant}/{name}" for variant in ("base", "cpu") for name in ("embed", "train", "serve")]
pytestmark = pytest.mark.skipif(not shutil.which("kubectl"), reason="kubectl is not on PATH")


@cache
def render_manifests(directory):
    """Returns the resources by kind, with the RayJob or RayService also under "ray"."""
    text = subprocess.check_output(["kubectl", "kustomize", REPOSITORY / "k8s" / directory])
    resources = {resource["kind"]: resource for resource in yaml.safe_load_all(text)}
    (kind,) = resources.keys() - {"ConfigMap", "PersistentVolumeClaim"}
    return resources | {"ray": resources[kind]}


def get_cluster_spec(directory):
    spec = render_manifests(directory)["ray"]["spec"]
    return spec.get("rayClusterSpec") or spec["rayClusterConfig"]


def make_schema_strict(schema):
    """Makes `schema` reject unknown fields, as Kubernetes does and JSON Schema by default does not."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: make_schema_strict(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | schema
        if schema.get("type") == "object" and "properties" in schema
        else schema
    )


@pytest.mark.parametrize("directory", KUSTOMIZATIONS)
def test_manifest_matches_kuberay_schema(real_data, directory):
    resource = render_manifests(directory)["ray"]
    schema = json.loads((real_data / f"kuberay/{resource['kind'].lower()}.schema.json").read_text())
    validator = jsonschema.Draft7Validator(make_schema_strict(schema))
    validator.validate(resource)
    assert not validator.is_valid(resource | {"spec": resource["spec"] | {"misspelt": 1}})


@pytest.mark.parametrize("directory", KUSTOMIZATIONS)
def test_pods_are_unprivileged_and_have_probes_and_limits(directory):
    resources = render_manifests(directory)
    cluster = get_cluster_spec(directory)
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}\n" in (REPOSITORY / "constraints.txt").read_text()
    assert ("nvidia.com/gpu" in json.dumps(resources)) == directory.startswith("base")
    user = int(re.search(r"^USER (\d+)", (REPOSITORY / "Dockerfile").read_text(), re.M)[1])
    nodes = [group["template"]["spec"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    submitter = resources["ray"]["spec"].get("submitterPodTemplate")
    for pod in nodes + ([submitter["spec"]] if submitter else []):
        assert pod["securityContext"]["runAsNonRoot"] and pod["securityContext"]["runAsUser"] == user
        assert pod["containers"][0]["securityContext"]["allowPrivilegeEscalation"] is False
        assert {"requests", "limits"} <= pod["containers"][0]["resources"].keys()
    for pod in nodes:
        (container,) = pod["containers"]
        assert {"startupProbe", "readinessProbe", "livenessProbe"} <= container.keys()
        assert container["envFrom"][0]["configMapRef"]["name"] == resources["ConfigMap"]["metadata"]["name"]
        assert (
            pod["volumes"][0]["persistentVolumeClaim"]["claimName"]
            == resources["PersistentVolumeClaim"]["metadata"]["name"]
        )


def test_wheel_builds_from_the_files_that_the_dockerfile_copies(tmp_path):
    lines = re.findall(r"^COPY (.*) \S+$", (REPOSITORY / "Dockerfile").read_text(), re.M)
    for name in " ".join(lines).split():
        assert f"!{name}\n" in (REPOSITORY / ".dockerignore").read_text()
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, tmp_path / name)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=tmp_path, check=True
    )
    assert "placelens/api/web/index.html" in ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()


@pytest.mark.parametrize(
    ("variant", "submits_jobs"),
    [("cpu", False), *(pytest.param(variant, True, marks=pytest.mark.slow) for variant in ("cpu", "base"))],
)
def test_entrypoints_and_serve_config_run_on_ray(variant, submits_jobs, tmp_path, tiny_encoder, monkeypatch):
    """Only sizes and addresses are changed to fit one machine. The base's GPUs are logical ones.

    Without `submits_jobs`, the entrypoints run with `--no-ray`. test_ray_job.py and test_job.py submit the
    same scripts to a cluster.
    """
    directory = tmp_path / "photos"
    directory.mkdir()
    for number in range(40):
        (directory / f"{number}.jpg").write_bytes(make_photo_bytes(get_photo_kind(f"p{number}"), number))
    (tmp_path / "labels.csv").write_text(
        "file,label\n" + "".join(f"photos/{n}.jpg,{get_photo_kind(f'p{n}')}\n" for n in range(40))
    )
    store = placelens.open(tmp_path / "store")
    placelens.embed(store, directory / "0.jpg", encoder=tiny_encoder)  # simulates an interrupted attempt
    placelens.add(store, tmp_path / "labels.csv")
    monkeypatch.setenv("PLACELENS_TOKEN", TOKEN)

    with start_head_node(tmp_path, cores=4, gpus=int(variant == "base")) as cluster:
        for name, extra_options in {
            "embed": "--workers 1",
            "train": "--split holdout --epochs 2 --members 1 --no-baselines --device cpu",  # NCCL needs a GPU
        }.items():
            entrypoint = render_manifests(f"{variant}/{name}")["ray"]["spec"]["entrypoint"]
            command = shlex.split(f"{entrypoint} {extra_options}")
            completed = cluster.submit("--", *command) if submits_jobs else cluster.run(*command, "--no-ray")
            assert completed.returncode == 0, completed.stdout + completed.stderr
            assert name == "train" or "39 embedded, 1 skipped" in completed.stdout

        config = yaml.safe_load(render_manifests(f"{variant}/serve")["ray"]["spec"]["serveConfigV2"])
        port = find_free_port()
        config["applications"][0]["deployments"][0]["num_replicas"] = 1
        config["http_options"] = {"host": "127.0.0.1", "port": port}
        # The request that the KubeRay operator sends.
        applications = cluster.environment["RAY_API_SERVER_ADDRESS"] + "/api/serve/applications/"
        with httpx.Client(timeout=180, trust_env=False) as client:
            operator_headers = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
            client.put(applications, json=config, headers=operator_headers).raise_for_status()

            def get_final_state():
                state = client.get(applications, headers=operator_headers).json()["applications"]["placelens"]
                return state["status"] in ("RUNNING", "DEPLOY_FAILED") and state

            state = wait_until(get_final_state)
            assert state["status"] == "RUNNING", state
            url = f"http://127.0.0.1:{port}"
            worker_group = get_cluster_spec(f"{variant}/serve")["workerGroupSpecs"][0]
            worker = worker_group["template"]["spec"]["containers"][0]
            assert client.get(url + worker["readinessProbe"]["httpGet"]["path"]).status_code == 200
            (head_process,) = [
                process
                for process in psutil.Process().children()
                if f"--port={cluster.environment['RAY_ADDRESS'].split(':')[1]}" in process.cmdline()
            ]
            agent_port = re.search(r"agent-listen-port=(\d+)", " ".join(head_process.cmdline()))[1]
            liveness_url = f"http://127.0.0.1:{agent_port}" + worker["livenessProbe"]["httpGet"]["path"]
            assert client.get(liveness_url).status_code == 200

            assert client.get(f"{url}/readyz").status_code == 200
            assert client.get(f"{url}/web/app.js").status_code == 200
            assert client.get(f"{url}/v1/runs").status_code == 401
            api = openai.OpenAI(base_url=f"{url}/v1", api_key=TOKEN, max_retries=0)
            photo = to_data_url(make_photo_bytes("park", 7))
            vector = api.embeddings.create(model="tiny", input=photo).data[0].embedding
            client.headers["Authorization"] = f"Bearer {TOKEN}"
            response = client.post(f"{url}/v1/search", json={"vector": vector, "columns": ["uri"]})
            best = response.json()["results"][0]
            assert best["uri"].endswith("/7.jpg")
            assert [run["name"] for run in client.get(f"{url}/v1/runs").json()] == ["first"]
