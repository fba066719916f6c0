"""Small transformers segmenters with seeded random weights, and synthetic images with masks."""

import numpy as np
import torch
import transformers
from PIL import Image

LABELS = ["road", "sidewalk", "building", "tree", "grass", "sky", "person", "car", "bus", "traffic light"]
_DISTINGUISHING_LAYERS = ("queries_features", "class_predictor", "mask_embedder")
MASK_COLOURS = np.array([[120, 120, 120], [20, 160, 30], [90, 150, 250]], np.uint8)  # other, tree and sky


def save_tiny_segmenter(directory, architecture="segformer", size=96):
    torch.manual_seed(0)
    options = {"id2label": dict(enumerate(LABELS))}
    processor = transformers.SegformerImageProcessor(size={"height": size, "width": size})
    if architecture == "segformer":
        options |= {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4}
        config = transformers.SegformerConfig(decoder_hidden_size=32, initializer_range=0.2, **options)
        model = transformers.SegformerForSemanticSegmentation(config)
    else:
        stages = [f"stage{number}" for number in range(1, 5)]
        options["backbone_config"] = transformers.ConvNextConfig(
            depths=[1] * 4, hidden_sizes=[8] * 4, out_features=stages
        )
        if architecture == "upernet":
            config = transformers.UperNetConfig(hidden_size=32, use_auxiliary_head=False, **options)
            model = transformers.UperNetForSemanticSegmentation(config)
        else:
            options |= dict.fromkeys(
                ["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32
            )
            config = transformers.Mask2FormerConfig(
                encoder_layers=1, decoder_layers=2, num_queries=8, **options
            )
            model = transformers.Mask2FormerForUniversalSegmentation(config)
            for name, weight in model.named_parameters():  # or every query would give the same mask and class
                if name.endswith("weight") and any(part in name for part in _DISTINGUISHING_LAYERS):
                    torch.nn.init.normal_(weight)
            processor = transformers.Mask2FormerImageProcessor(size={"height": size, "width": size})
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)


def write_masked_images(image_directory, mask_directory, seeds):
    """Each image is a 4 by 3 grid of cells in the colours of their classes. Returns the masks."""
    masks = []
    for directory in (image_directory, mask_directory):
        directory.mkdir(exist_ok=True)
    for seed in seeds:
        masks.append(np.random.default_rng(seed).integers(0, 3, (3, 4), np.uint8).repeat(32, 0).repeat(32, 1))
        Image.fromarray(MASK_COLOURS[masks[-1]]).save(image_directory / f"{seed}.jpg", quality=95)
        Image.fromarray(masks[-1]).save(mask_directory / f"{seed}.png")
    return masks
