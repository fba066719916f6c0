"""Tiny real architectures with seeded random weights, and synthetic photos with an optional marker."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import timm
import torch
import transformers
from PIL import ImageDraw, ImageEnhance
from safetensors.torch import save_file

import placelens
from placelens.store.runs import open_run
from tests.photos import make_picture

IMAGE_SIZE = 64
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "street", "shop", "park", "secret"]
_TINY_TRANSFORMER_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


def save_tiny_resnet(directory, **model_arguments):
    torch.manual_seed(0)
    arguments = {"output_stride": 16, "zero_init_last": False} | model_arguments
    settings = {
        "input_size": [3, IMAGE_SIZE, IMAGE_SIZE],
        "crop_pct": 1.0,
        "num_classes": 0,
        "classifier": "fc",
    }
    config = {"architecture": "test_resnet", "model_args": arguments, "pretrained_cfg": settings}
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config))
    save_file(
        timm.create_model("test_resnet", num_classes=0, **arguments).state_dict(),
        directory / "model.safetensors",
    )
    return str(directory)


def save_tiny_vit(directory):
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        **_TINY_TRANSFORMER_CONFIG, image_size=IMAGE_SIZE, patch_size=16, initializer_range=0.1
    )
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(directory)
    transformers.ViTImageProcessor(size={"height": IMAGE_SIZE, "width": IMAGE_SIZE}).save_pretrained(
        directory
    )
    return str(directory)


def save_tiny_bert(directory):
    torch.manual_seed(0)
    transformers.BertModel(
        transformers.BertConfig(**_TINY_TRANSFORMER_CONFIG, vocab_size=len(VOCABULARY))
    ).save_pretrained(directory)
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(VOCABULARY)}).save_pretrained(
        directory
    )
    return str(directory)


def save_tiny_detr(directory):
    torch.manual_seed(0)
    # Its last two stages are wide enough for Winograd's convolutions.
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 128], depths=[1, 2], layer_type="basic", out_features=["stage2"]
    )
    sizes = dict.fromkeys(["d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 32)
    config = transformers.DetrConfig(
        backbone_config=backbone,
        encoder_layers=1,
        decoder_layers=1,
        num_queries=6,
        id2label=dict(enumerate(["cake", "pizza", "bus"])),
        init_std=0.2,
        **sizes,
    )
    transformers.DetrForObjectDetection(config).save_pretrained(directory)
    transformers.DetrImageProcessor(size={"shortest_edge": 80, "longest_edge": 133}).save_pretrained(
        directory
    )
    return str(directory)


def write_synthetic_photo(path, seed, has_marker):
    """Writes a dim blur, with a white square if `has_marker`. Returns the square's box as fractions."""
    image = ImageEnhance.Brightness(make_picture(seed, (IMAGE_SIZE, IMAGE_SIZE))).enhance(0.4)
    left, top = np.random.default_rng(seed).integers(0, IMAGE_SIZE - 24, 2)
    if has_marker:
        ImageDraw.Draw(image).rectangle((left, top, left + 23, top + 23), "white")
    image.save(path)
    return (np.array([left, top, left + 24, top + 24]) / IMAGE_SIZE).tolist()


def add_rows(store, directory, table, rows):
    pq.write_table(pa.Table.from_pylist(rows), directory / f"{table}.parquet")
    placelens.add(store, directory / f"{table}.parquet", table=table)


def load_tuned_weights(store, run):
    """Returns the weights of a tuned run's head and encoders."""
    from safetensors.torch import load, load_file

    from placelens.store.encoders import get_tuned_encoder_uri

    weights = load(open_run(store, run).read_weights())
    for vector_set in open_run(store, run).read_record()["inputs"]["sets"]:
        weights |= load_file(
            f"{get_tuned_encoder_uri(store.uri, vector_set['encoder']['revision'])}/model.safetensors"
        )
    return weights


def read_held_out_predictions(store, run):
    return {row["id"]: row for row in open_run(store, run).read_table("predictions").to_pylist()}
