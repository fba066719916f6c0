"""Common alternatives to placelens. Each is a program that embeds a directory of JPEGs and saves the vectors.

python benchmarks/embedding/peers.py PEER MODEL DIRECTORY OUT
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 32
CORES = len(os.sched_getaffinity(0))
TIMM = {"resnet18": "resnet18.a1_in1k"}
TRANSFORMERS = {"dinov2-small": "facebook/dinov2-small", "siglip2": "google/siglip2-base-patch16-224"}


def load_timm_model(name: str) -> Any:
    import timm

    return timm.create_model(TIMM[name], pretrained=True, num_classes=0).eval()


def create_timm_transform(name: str) -> Any:
    import timm

    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(TIMM[name]).to_dict())
    return timm.data.create_transform(**config)


def run_data_loader(
    directory: Path, transform: Callable[[Any], Any], model: Callable[[Any], Any]
) -> np.ndarray:
    import torch
    from PIL import Image

    files = sorted(directory.glob("*.jpg"))

    def load_batch(paths: list[Path]) -> Any:
        return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])

    loader = torch.utils.data.DataLoader(
        files, batch_size=BATCH_SIZE, num_workers=CORES, collate_fn=load_batch
    )
    with torch.inference_mode():
        return torch.cat([model(batch).float() for batch in loader]).numpy()


def embed_with_dataloader(name: str, directory: Path) -> np.ndarray:
    if name in TIMM:
        return run_data_loader(directory, create_timm_transform(name), load_timm_model(name))
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(TRANSFORMERS[name])
    model = AutoModel.from_pretrained(TRANSFORMERS[name]).eval()
    forward = getattr(model, "get_image_features", model)
    return run_data_loader(
        directory,
        lambda image: processor(images=image, return_tensors="pt")["pixel_values"][0],
        lambda batch: forward(pixel_values=batch).pooler_output,
    )


def embed_with_torch_compile(name: str, directory: Path) -> np.ndarray:
    """torch.compile with frozen weights, channels-last, and bf16 where the CPU has it."""
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"  # read when torch's compiler is imported
    import torch

    has_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    model = torch.compile(load_timm_model(name).to(memory_format=torch.channels_last), dynamic=False)

    def forward(batch: Any) -> Any:
        # Padding the last batch avoids a second compilation.
        padded = (
            torch.cat([batch, batch.new_zeros(BATCH_SIZE - len(batch), *batch.shape[1:])])
            if len(batch) < BATCH_SIZE
            else batch
        )
        with torch.autocast("cpu", enabled=has_bf16):
            return model(padded.clone(memory_format=torch.channels_last))[: len(batch)]

    return run_data_loader(directory, create_timm_transform(name), forward)


def embed_with_ray_data(name: str, directory: Path) -> np.ndarray:
    """read_images, map to preprocess, map_batches with an actor: Ray Data's guide to batch inference."""
    import ray
    import torch
    from PIL import Image

    transform = create_timm_transform(name)

    class Model:
        def __init__(self) -> None:
            self.model = load_timm_model(name)

        def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            with torch.inference_mode():
                return {"vector": self.model(torch.tensor(batch["pixels"])).numpy()}

    ray.init(address="local", include_dashboard=False)
    photos = ray.data.read_images(str(directory), mode="RGB")
    pixels = photos.map(lambda row: {"pixels": transform(Image.fromarray(row["image"])).numpy()})
    # Half a CPU each, so that every core runs the model and the read tasks still get a slot.
    pool = ray.data.ActorPoolStrategy(size=CORES)
    vectors = pixels.map_batches(Model, batch_size=BATCH_SIZE, compute=pool, num_cpus=0.5)
    return np.concatenate([batch["vector"] for batch in vectors.iter_batches()])


def embed_with_daft(name: str, directory: Path) -> np.ndarray:
    import daft
    import torch
    from PIL import Image

    @daft.cls
    class Model:
        def __init__(self) -> None:
            self.model, self.transform = load_timm_model(name), create_timm_transform(name)

        @daft.method.batch(return_dtype=daft.DataType.list(daft.DataType.float32()), batch_size=BATCH_SIZE)
        def embed_images(self, images: daft.Series) -> list[np.ndarray]:
            batch = torch.stack([self.transform(Image.fromarray(image)) for image in images.to_pylist()])
            with torch.inference_mode():
                return list(self.model(batch).numpy())

    frame = daft.from_glob_path(f"{directory}/*.jpg")
    images = daft.col("path").download().decode_image(mode="RGB")
    return np.array(frame.select(Model().embed_images(images).alias("vector")).to_pydict()["vector"])


PEERS = {
    "dataloader": embed_with_dataloader,
    "ray-recipe": embed_with_ray_data,
    "daft": embed_with_daft,
    "compiled": embed_with_torch_compile,
}

if __name__ == "__main__":
    peer, model_name, source, out = sys.argv[1:]
    np.save(out, PEERS[peer](model_name, Path(source)))
