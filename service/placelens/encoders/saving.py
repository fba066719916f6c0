"""Saves a tuned model as a self-contained directory that does not need its base checkpoint."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import save_model

from placelens.encoders.models import UNUSED_WEIGHT_PREFIXES, PhotoModel, TextModel
from placelens.encoders.registry import Checkpoint, Modality, list_config_files


def save_tuned_model(model: PhotoModel | TextModel, base: Checkpoint, directory: Path) -> None:
    """Writes the weights of `model`, and the configuration files of `base`, to `directory`."""
    source = Path(base.path)
    _copy_config_files(source, directory, include_tokenizer=isinstance(model, TextModel))
    if isinstance(model, TextModel):
        uses_pooler = model.pooling == "pooler"
        if uses_pooler:
            model.model.config.placelens_pooling = "pooler"
        _save_transformers_model(model.model, "text", directory, include_pooler=uses_pooler)
    elif hasattr(model.backbone, "pretrained_cfg"):
        _save_timm_model(model, source, directory)
    else:
        backbone: Any = model.backbone
        _save_transformers_model(backbone.model, "photo", directory, include_pooler=backbone.has_pooler)


def _copy_config_files(source: Path, directory: Path, *, include_tokenizer: bool) -> None:
    """Omitting the tokenizer disables text queries, which a tuned photo encoder no longer matches."""
    for file in list_config_files(source):
        is_tokenizer_file = file.name.startswith(("tokenizer", "vocab"))
        if file.name.endswith(".index.json") or (is_tokenizer_file and not include_tokenizer):
            continue
        target = directory / file.relative_to(source)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, target)


def _save_timm_model(model: PhotoModel, source: Path, directory: Path) -> None:
    if source.is_dir():
        config = json.loads((source / "config.json").read_bytes())
    else:
        published: Any = model.backbone.pretrained_cfg
        config = {"architecture": published["architecture"], "pretrained_cfg": {"tag": published.get("tag")}}
    config["placelens_preprocessing"] = asdict(model.preprocessing)
    (directory / "config.json").write_text(json.dumps(config, indent=1))
    save_model(model.backbone, str(directory / "model.safetensors"))


def _save_transformers_model(
    model: Any, modality: Modality, directory: Path, *, include_pooler: bool
) -> None:
    """Saves the weights of `model` that `modality` uses."""
    unused = UNUSED_WEIGHT_PREFIXES[modality]
    # A pooler that the checkpoint lacked has random weights, and would be used if it were saved.
    if not include_pooler:
        unused += ("pooler.",)
    state = model.state_dict()
    weights = {name: value for name, value in state.items() if not name.startswith(unused)}
    model.save_pretrained(directory, state_dict=weights)
