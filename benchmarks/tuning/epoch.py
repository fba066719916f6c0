"""Times alternating epochs of `tune` and a plain DataLoader loop, with the same photos and options.

`--without` disables one of `tune`'s CPU optimisations. Compare separate processes, because glibc cannot
restore its adaptive thresholds after `mallopt`.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
from PIL import Image
from torchvision import transforms

import placelens
from placelens.encoders import winograd_autograd
from placelens.training.finetuning import TuningJob, TuningTrainer
from placelens.training.trainer import CURVE_COLUMNS

CASES = {"all": "crop,flip,jitter", "layer4": "crop,flip,jitter", "layer4 flips": "flip"}


class PhotoDataset(torch.utils.data.Dataset):
    def __init__(self, paths: list[str], labels: list[int], augment: str) -> None:
        self.paths = paths
        self.labels = labels
        steps = [transforms.Resize(235), transforms.CenterCrop(224)]
        if "crop" in augment:
            steps = [
                transforms.Resize(256),
                transforms.RandomCrop(224),
                transforms.ColorJitter(0.3, 0.3, 0.3, 0.03),
            ]
        normalization = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
        self.transform = transforms.Compose(
            [*steps, transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalization]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), self.labels[index]


def create_baseline_epoch(photos: PhotoDataset, unfreeze: str) -> Callable[[], None]:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=max(photos.labels) + 1)
    for name, weight in model.named_parameters():
        weight.requires_grad_(unfreeze == "all" or name.startswith((unfreeze, "fc")))
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4)
    loader = torch.utils.data.DataLoader(photos, 32, shuffle=True, num_workers=2, persistent_workers=True)

    def run_epoch() -> None:
        for pixels, labels in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(pixels), labels).backward()
            optimiser.step()

    return run_epoch


def create_tuning_trainer(store: Any, **options: Any) -> TuningTrainer:
    """Returns the trainer that `tune` would run, captured before its first epoch."""
    trainers = []

    def capture_trainer(job: TuningJob, worker_group: Any) -> None:
        trainers.append(TuningTrainer(job, worker_group))
        raise InterruptedError

    with patch.object(TuningJob, "fit", capture_trainer), suppress(InterruptedError):
        placelens.tune(store, label="dish", name="timed", encoder="resnet18", warm_start=False, **options)
    return trainers[0]


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_case(store: Any, case: str, where: str, arguments: argparse.Namespace) -> None:
    """Prints each epoch's throughput in photos per second."""
    unfreeze = case.split()[0]
    augment = CASES[case]
    trainer = create_tuning_trainer(
        store, where=where, unfreeze=unfreeze, augment=augment, precision=arguments.precision
    )
    dataset = trainer.trainable_encoders.encoders[0].dataset
    paths = [
        dataset.get_photo_location(index)[0] for index in dataset.content_indices[trainer.training_units, 0]
    ]
    photos = PhotoDataset(paths, trainer.examples.targets[trainer.training_units].tolist(), augment)
    baseline_epoch = None if arguments.no_baseline else create_baseline_epoch(photos, unfreeze)
    for epoch in range(1, arguments.epochs + 1):
        # The DataLoader runs first: after its fork, every page that is written again must be copied.
        baseline_rate = len(paths) / measure_seconds(baseline_epoch) if baseline_epoch else None
        rate = len(paths) / measure_seconds(trainer.train_epoch)
        trainer.state["curves"] = torch.zeros(epoch, len(CURVE_COLUMNS))
        comparison = f" against {baseline_rate:.1f}/s: {rate / baseline_rate:.2f}x" if baseline_rate else "/s"
        print(f"{case}, epoch {epoch} of {len(paths)}: {rate:.1f}{comparison}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("food", type=Path)
    parser.add_argument("--store", default=None, help="A store to reuse, to skip embedding the photos.")
    parser.add_argument("--photos", type=int, default=188, help="Of which 68%% train.")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--cases", nargs="+", default=list(CASES))
    parser.add_argument("--without", nargs="+", choices=["winograd"], default=[])
    parser.add_argument("--precision", default="auto", help="Winograd convolutions apply only in fp32.")
    parser.add_argument("--no-baseline", action="store_true", help="Skip the DataLoader loop.")
    arguments = parser.parse_args()
    if "winograd" in arguments.without:
        winograd_autograd._MIN_PIXEL_COUNT = sys.maxsize
    with tempfile.TemporaryDirectory() as directory:
        store = placelens.open(arguments.store or directory)
        placelens.add(store, arguments.food / "photos.csv")
        last_id = sorted(placelens.scan(store, columns=["id"])["id"].to_pylist())[arguments.photos - 1]
        for case in arguments.cases:
            run_case(store, case, f"id <= '{last_id}'", arguments)


if __name__ == "__main__":
    main()
