"""Resolves encoder names to checkpoint files, without loading a model."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.errors import PlacelensError, format_list, summarize_error

DEFAULT_ENCODER = "siglip2"
BUILT_IN_ENCODERS = {
    "siglip2": "hf:google/siglip2-base-patch16-224",
    "dinov2-small": "hf:facebook/dinov2-small",
    "vit-b16": "hf:google/vit-base-patch16-224",
    "resnet18": "timm:resnet18.a1_in1k",
    "resnet50": "timm:resnet50.a1_in1k",
    "resnet101": "timm:resnet101.a1_in1k",
    "resnext101": "timm:resnext101_32x8d.tv_in1k",
    "inception-v3": "timm:inception_v3.tv_in1k",
    "inception-v4": "timm:inception_v4.tf_in1k",
    "densenet161": "timm:densenet161.tv_in1k",
    "bert": "hf:google-bert/bert-base-uncased",
    "minilm": "hf:sentence-transformers/all-MiniLM-L6-v2",
}
_CONFIG_PATTERNS = ["*.json", "*.txt", "*.model", "?_Pooling/config.json"]
# In order of preference. Pickles are opened with torch's weights-only reader.
_WEIGHTS_PATTERNS = ["model*.safetensors", "pytorch_model*.bin"]

Modality = Literal["photo", "text", "objects", "segments"]


@dataclass(frozen=True)
class Checkpoint:
    """The location and identity of a model's files."""

    name: str  # a built-in name, timm:NAME, hf:NAME or an absolute path
    path: str  # a model directory, or one file of weights
    digest: str  # covers the weights and their published settings
    revision: str | None = None  # the hub's commit
    architecture: str | None = None  # for a file of weights that does not name its own

    @property
    def supports_text(self) -> bool:
        return any(any(Path(self.path).glob(pattern)) for pattern in ("tokenizer*", "vocab*"))


def canonicalize_encoder_name(name: str) -> str:
    """Returns a form of `name` that does not depend on the working directory."""
    if name.startswith("timm:") and "=" in name:
        architecture, path = name.split("=", 1)
        return f"{architecture}={os.path.realpath(os.path.expanduser(path))}"
    if name in BUILT_IN_ENCODERS or name.startswith(("timm:", "hf:")):
        return name
    path = os.path.expanduser(name)
    if os.path.exists(path):
        return os.path.realpath(path)
    raise PlacelensError(
        f"There is no encoder or file {name!r}. Use timm:NAME, hf:NAME, a checkpoint's path, "
        f"or one of: {format_list(BUILT_IN_ENCODERS)}."
    )


def canonicalize_transformers_name(name: str) -> str:
    """Like `canonicalize_encoder_name`, for an option on which a name without a prefix is on the hub."""
    is_local_path = os.path.isabs(name) or os.path.exists(os.path.expanduser(name))
    return canonicalize_encoder_name(name if is_local_path or name.startswith("hf:") else f"hf:{name}")


def get_short_name(name: str) -> str:
    """Returns the default vector set name: the encoder's name, or the stem of its file."""
    return Path(name.split("=")[-1]).name.split(".")[0] if is_local_checkpoint(name) else name


def is_local_checkpoint(name: str) -> bool:
    return os.path.isabs(name) or (name.startswith("timm:") and "=" in name)


def resolve_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Finds the encoder's files, and downloads them only if they are not cached."""
    name = canonicalize_encoder_name(name)
    if is_local_checkpoint(name):
        architecture, path = (
            name.removeprefix("timm:").split("=", 1) if name.startswith("timm:") else (None, name)
        )
        if not os.path.exists(path):
            raise PlacelensError(f"There is no checkpoint at {path}.")
        return Checkpoint(
            name, path, compute_checkpoint_digest(Path(path), architecture), architecture=architecture
        )
    library, repository = BUILT_IN_ENCODERS.get(name, name).split(":", 1)
    if library == "timm" and "/" not in repository:
        repository = f"timm/{repository}" if "." in repository else _get_default_timm_repository(repository)
    directory = _find_cached_snapshot(repository, revision) or _download_snapshot(repository, revision)
    return Checkpoint(name, str(directory), compute_checkpoint_digest(directory), revision=directory.name)


def _get_default_timm_repository(architecture: str) -> str:
    import timm

    settings = timm.get_pretrained_cfg(architecture)
    if settings is None or not settings.hf_hub_id:
        raise PlacelensError(f"timm has no weights for {architecture!r}. See timm.list_pretrained().")
    return settings.hf_hub_id


def _list_weights_files(directory: Path) -> list[Path]:
    """Returns the weights files in the most preferred format that `directory` has."""
    for pattern in _WEIGHTS_PATTERNS:
        if files := sorted(directory.glob(pattern)):
            return files
    return []


def list_config_files(directory: Path) -> list[Path]:
    return sorted(file for pattern in _CONFIG_PATTERNS for file in directory.glob(pattern))


def _find_cached_snapshot(repository: str, revision: str | None) -> Path | None:
    """Returns the repository's directory in the hub's cache, or None unless it is complete."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json", revision=revision)
    except ValueError as error:
        raise PlacelensError(f"{repository!r} is not a model's name on the hub.") from error
    if not isinstance(config, str):
        return None
    directory = Path(config).parent
    # Another program may have fetched only some of the files, so `_download_snapshot` writes a marker.
    return directory if _list_weights_files(directory) and _get_download_marker(directory).exists() else None


def _get_download_marker(directory: Path) -> Path:
    return get_cache_directory() / "downloads" / f"{directory.parent.parent.name}-{directory.name}"


def _download_snapshot(repository: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    for pattern in _WEIGHTS_PATTERNS:
        try:
            files = [*_CONFIG_PATTERNS, pattern]
            directory = Path(snapshot_download(repository, revision=revision, allow_patterns=files))
        except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
            raise PlacelensError(
                f"Cannot download {repository}: {summarize_error(error)}\n"
                "Check the name and the network, or pass a local model directory instead."
            ) from error
        if _list_weights_files(directory):
            marker = _get_download_marker(directory)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            return directory
    raise PlacelensError(f"{repository} has no PyTorch weights.")


def compute_checkpoint_digest(path: Path, architecture: str | None = None) -> str:
    """Returns a SHA-256 over `architecture` and the weights and configuration files at `path`."""
    if path.is_dir():
        files = _list_weights_files(path)
        if not files or not (path / "config.json").exists():
            raise PlacelensError(f"{path} is not a model: it needs config.json and model.safetensors.")
        files += list_config_files(path)
    else:
        files = [path]
    return hashlib.sha256(json.dumps([architecture, *map(_hash_file, files)]).encode()).hexdigest()


def _hash_file(file: Path) -> str:
    blob = file.resolve()
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
        return blob.name  # the hub's cache names large files by their SHA-256
    with blob.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
