"""The local cache of prepared models, which lets later runs start without importing torch."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from placelens.encoders.model_metadata import PREPROCESSING_VERSION, ModelMetadata
from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.errors import PlacelensError

if TYPE_CHECKING:
    from placelens.encoders.registry import Checkpoint, Modality

USER_ERROR_EXIT_CODE = 3


def ensure_cached_directory(name: str, populate: Callable[[Path], object]) -> Path:
    """Returns the cache directory `name`. If it is missing, `populate` creates it, atomically."""
    from filelock import FileLock

    directory = get_cache_directory() / "models" / name
    if directory.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):  # the operating system releases it if the process is killed
        if not directory.exists():
            for abandoned in directory.parent.glob(f"{name}.partial-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            temporary_directory = Path(f"{directory}.partial-{os.getpid()}")
            temporary_directory.mkdir()
            populate(temporary_directory)
            temporary_directory.rename(directory)
    return directory


def run_in_subprocess(task: str, directory: Path, **arguments: Any) -> None:
    """Runs a task of `prepare` in a subprocess, so that torch's gigabyte of memory is freed afterwards."""
    request = json.dumps({"task": task, "directory": str(directory), **arguments})
    command = [sys.executable, "-P", "-m", "placelens.encoders.prepare"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(command, input=request, capture_output=True, text=True, env=environment)
    if process.returncode == USER_ERROR_EXIT_CODE:
        raise PlacelensError((directory / "error.txt").read_text())
    if process.returncode:
        raise RuntimeError(
            f"Preparing the model failed with status {process.returncode}:\n{process.stderr[-3000:]}"
        )


def prepare_model_directory(checkpoint: "Checkpoint", modality: "Modality", *, convert: bool) -> Path:
    """Returns a model's cache directory, preparing it on first use.

    It contains card.json, tokenizer.json for a text encoder, and model.xml if `convert` is set and the model
    converts to OpenVINO.
    """
    runtime = f"openvino-{version('openvino')}" if convert else "torch"
    name = f"{checkpoint.digest[:24]}-{modality}-{PREPROCESSING_VERSION}-{runtime}"
    arguments = {"checkpoint": asdict(checkpoint), "modality": modality, "convert": convert}
    return ensure_cached_directory(
        name, lambda directory: run_in_subprocess("describe", directory, **arguments)
    )


def read_model_metadata(directory: Path) -> ModelMetadata:
    return ModelMetadata.from_json((directory / "card.json").read_text())
