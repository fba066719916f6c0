"""Runs the commands and the Python of the README and the manual, in each page's order."""

import asyncio
import re
import shlex
import shutil
import sys
import warnings
from contextlib import ExitStack, chdir
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from pyarrow import fs

import placelens
from placelens.cli import main
from placelens.encoders import cache, prepare
from placelens.utils.uris import resolve_filesystem
from tests.docs import sample_files
from tests.docs.mock_responses import populate_mock_services
from tests.providers.mock_services import MockProviderServer
from tests.ray_cluster import REPOSITORY, start_head_node
from tests.servers import find_free_port, is_listening, run_background_process, wait_until

# The store that each page starts from.
PAGES = {
    "README.md": None,
    "docs/aggregating.md": "trained",
    "docs/architecture.md": None,
    "docs/cluster.md": "embedded",
    "docs/clustering.md": "embedded",
    "docs/collecting.md": None,
    "docs/commands.md": None,
    "docs/concepts.md": "embedded",
    "docs/duplicates.md": "embedded",
    "docs/embedding.md": None,
    "docs/evaluation.md": "trained",
    "docs/explore.md": None,
    "docs/forgetting.md": "embedded",
    "docs/functions.md": "embedded",
    "docs/segmentation.md": "embedded",
    "docs/glossary.md": None,
    "docs/kubernetes.md": None,
    "docs/limitations.md": None,
    "docs/notebooks.md": "trained",
    "docs/pairs.md": "embedded",
    "docs/places.md": "tables",
    "docs/predicting.md": "trained",
    "docs/python.md": None,
    "docs/reports.md": "trained",
    "docs/review.md": "embedded",
    "docs/search.md": "embedded",
    "docs/serving.md": "trained",
    "docs/sharing.md": "trained",
    "docs/splits.md": "embedded",
    "docs/store.md": "embedded",
    "docs/studies.md": None,
    "docs/studies/food-insecurity.md": None,
    "docs/studies/gentrification.md": None,
    "docs/studies/kenyan-food.md": None,
    "docs/tables.md": None,
    "docs/training.md": "embedded",
    "docs/trends.md": "trained",
    "docs/tuning.md": "embedded",
    "docs/tutorial.md": None,
}
SLOW_PAGES = ("evaluation", "predicting", "reports", "review", "serving", "training", "trends")
_SHORT_TRAINING = "--split holdout --epochs 1 --members 1"
# Text that the default test inserts to shorten a page's long examples. A slow test runs them as written.
SHORTENING_SUFFIXES = {
    "docs/cluster.md": {"--name shared --workers 2": f" --no-ray --no-baselines {_SHORT_TRAINING}"},
    "docs/segmentation.md": {
        "--out overlays.png": " --where \"city = 'Nairobi'\"",
        "--name trees": " --size 64",
        "--name own": " --where \"city = 'Nairobi'\"",
    },
    "docs/studies.md": {
        'verb = "train"': '\nsplit = "holdout"\nepochs = 1\nmembers = 1\nbaselines = false',
        'verb = "report"': "\npdf = false\ngradcam = 0",
    },
    "docs/tuning.md": {"--name dishes ": "--epochs 1 --no-baselines "},
    "docs/tutorial.md": {"--name access": f" {_SHORT_TRAINING}"},
}
# Patterns of the commands that cannot run here, with the reasons.
SKIPPED_COMMANDS = {
    r"make |pip |source |export ": "sets up the shell or the environment that this test is in",
    r"docker |kubectl |sbatch ": "needs an engine or a cluster",
    r"ray (start|get-auth-token)": "the `head` fixture starts the cluster",
    r"serve run ": "tests/api/test_kubernetes.py deploys that application",
    r"placelens serve --host 0\.0\.0\.0": "tests stay on loopback",
    r"placelens demo": "tests/synthetic/test_demo.py runs it, and this test imitates its directory",
}
_CODE = re.compile(
    r"^```(?P<language>\w+)\n(?P<block>.*?)^```|^    (?P<line>(?:placelens|ray) (?:\\\n|[^\n])*)"
    r"|\| `(?P<cell>placelens [^`]*)` \|",
    re.M | re.S,
)


def iterate_examples(page, *, is_shortened=False):
    """Yields (language, text) for each shell command and each code block of `page`."""
    markdown = (REPOSITORY / page).read_text()
    if is_shortened:
        for anchor, suffix in SHORTENING_SUFFIXES.get(page, {}).items():
            assert anchor in markdown, f"{page} no longer has {anchor!r}; update SHORTENING_SUFFIXES"
            markdown = markdown.replace(anchor, anchor + suffix)
    for match in _CODE.finditer(markdown):
        if match["language"] in (None, "sh"):
            text = match["block"] or match["line"] or match["cell"]
            yield from (("sh", line) for line in text.replace("\\\n", "").splitlines())
        else:
            yield match["language"], match["block"]


def describe_without_converting(task, directory, **options):
    """Replaces `run_in_subprocess`: describes the model in this process, and skips its conversion."""
    with warnings.catch_warnings(action="ignore"):
        prepare.describe_model(directory, **options | {"convert": False})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    models = tmp_path_factory.mktemp("models")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLACELENS_CACHE", str(models / "cache"))
        patch.setenv("HF_HUB_CACHE", str(models / "hub"))
        patch.delenv("PLACELENS_STORE", raising=False)
        patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(models / "hub"))
        patch.setattr(cache, "run_in_subprocess", describe_without_converting)
        sample_files.write_hub(models / "hub", models / "cache")
        with chdir(directory):
            sample_files.write_files()
            sample_files.write_stores()
        yield directory


def run_command(line, capsys):
    """Runs a `placelens` command line in this process, and asserts that it succeeds and prints a result."""
    arguments = shlex.split(line, comments=True)[1:]
    target = None
    if ">" in arguments:
        *arguments, _, target = arguments
    # A paper's study takes minutes. tests/studies runs each of them, shortened.
    if arguments[0] == "run" and "--show-study" not in arguments:
        arguments.append("--dry-run")
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    output = capsys.readouterr().out
    assert not exit_info.value.code and output.strip(), line
    if target:
        Path(target).write_text(output)


def test_every_page_is_covered():
    pages = {path.relative_to(REPOSITORY).as_posix() for path in (REPOSITORY / "docs").rglob("*.md")}
    pages.remove("docs/vision-models.md")  # it has a test of its own
    assert {page for page in pages if "benchmarks" not in page} | {"README.md"} == set(PAGES)


@pytest.mark.parametrize(
    ("page", "is_shortened"),
    [
        *(
            pytest.param(page, True, id=page, marks=pytest.mark.slow if Path(page).stem in SLOW_PAGES else ())
            for page in PAGES
        ),
        *(
            pytest.param(page, False, id=f"{page}-as-written", marks=pytest.mark.slow)
            for page in SHORTENING_SUFFIXES
        ),
    ],
)
def test_page_examples_run(page, is_shortened, files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLACELENS_TOKEN", "a-token-for-the-examples")
    monkeypatch.setattr("typer.confirm", lambda *_, **__: True)
    for path in files.iterdir():
        Path(path.name).symlink_to(path)
    if PAGES[page]:
        shutil.copytree(files / PAGES[page], "placelens-store")
    shutil.copytree(files / "tables", "placelens-demo/store")
    run_command("placelens run --show-study food-insecurity > placelens-demo/food-insecurity.toml", capsys)
    store = placelens.open()
    port = find_free_port()
    if page == "docs/reports.md":
        sample_files.copy_runs(store, "access", ["gated", "mean"])
        sample_files.copy_runs(store, "dish", ["fused", "image", "caption", "a-a", "a-b", "b-a", "b-b"])
        placelens.predict(store, "fused")
    if page == "docs/tutorial.md":
        data_directory = Path("placelens-demo/data")
        data_directory.mkdir()
        for name in ("photos", "tracts.geojson", "atlas.csv"):
            (data_directory / name).symlink_to(files / name)
        manifest = Path("photos.csv").read_text().replace("3f2a9c", "99001000100-0-2019")
        (data_directory / "streets.csv").write_text(manifest)
    namespace = {
        "placelens": placelens,
        "store": store,
        "matrix": np.eye(16)[:2],
        "street_photos": ["front.jpg"],
    }

    with ExitStack() as stack:
        if page == "docs/collecting.md":
            populate_mock_services(stack.enter_context(MockProviderServer()), monkeypatch)
            monkeypatch.setattr(
                "placelens.providers.http_client.HttpClient._wait_for_rate_limit", lambda *_: asyncio.sleep(0)
            )
        for language, text in iterate_examples(page, is_shortened=is_shortened):
            if language == "python":
                exec(text.replace(":8000", f":{port}"), namespace)
            elif language == "toml":
                Path("example.toml").write_text(text)
                assert placelens.run(placelens.open("example"), "example.toml").reports
            elif language != "sh" or text.startswith("ray job") or re.match("|".join(SKIPPED_COMMANDS), text):
                continue
            elif text.startswith("placelens serve"):
                arguments = shlex.split(text, comments=True)
                stack.enter_context(
                    run_background_process([sys.executable, "-m", *arguments, "--port", port])
                )
                wait_until(lambda: is_listening(port))
            else:
                assert text.startswith("placelens "), f"Run this, or say in SKIPPED_COMMANDS why not: {text}"
                run_command(text, capsys)


@pytest.mark.slow
def test_ray_job_examples_run(files, s3, tmp_path):
    bucket = resolve_filesystem(s3)[0]
    fs.copy_files(str(files / "embedded"), "bucket/store", destination_filesystem=bucket)
    shutil.copytree(files / "more-photos", tmp_path / "photos")
    fs.copy_files(str(files / "more-photos"), "bucket/photos", destination_filesystem=bucket)
    lines = [
        text for page in PAGES for _, text in iterate_examples(page) if text.startswith("ray job submit")
    ]
    jobs = [tuple(shlex.split(line, comments=True)[3:]) for line in lines]
    assert len(jobs) >= 5
    with start_head_node(tmp_path, cores=4, gpus=0) as cluster:
        # Once a job has added a second set of vectors, the others would have to name theirs.
        for arguments in sorted(dict.fromkeys(jobs), key=lambda arguments: "--encoder" in arguments):
            process = cluster.submit(*arguments)
            assert process.returncode == 0, process.stdout + process.stderr
