"""Times `embed` with ResNet-18 on kinds of photo and source that nothing else here uses.

    python -m benchmarks.scale.photo_kinds FOOD STREETS WORK [--bucket s3://BUCKET/PREFIX]

The phone photos are street photos enlarged to 12 megapixels, with grain added.
"""

import argparse
import os
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import Image
from pyarrow import fs

import placelens
from placelens.utils.uris import resolve_filesystem

pillow_heif.register_heif_opener()


def simulate_phone_photo(photo: Image.Image) -> Image.Image:
    grain = np.random.default_rng(0).integers(-6, 7, (3024, 4032, 1), np.int16)
    return Image.fromarray((np.asarray(photo.resize((4032, 3024))) + grain).clip(0, 255).astype(np.uint8))


def write_photos(
    directory: Path,
    sources: list[Path],
    count: int,
    suffix: str,
    change: Callable[..., Image.Image],
    **options: Any,
) -> None:
    """Beyond the sources, the files are hard links."""
    directory.mkdir(parents=True)
    for number in range(count):
        if number < len(sources):
            change(Image.open(sources[number]).convert("RGB")).save(
                directory / f"{number}.{suffix}", **options
            )
        else:
            os.link(directory / f"{number % len(sources)}.{suffix}", directory / f"{number}.{suffix}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("food", "streets", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--bucket")
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    food, streets = (sorted(directory.rglob("*.jp*g")) for directory in (options.food, options.streets))
    kinds = options.work / "kinds"
    if not kinds.exists():
        write_photos(kinds / "thumbnails", food[:100], 1000, "jpg", lambda photo: photo.resize((150, 150)))
        write_photos(kinds / "jpeg", food[:100], 1000, "jpg", Image.Image.copy, quality=90)
        write_photos(kinds / "png", food[:100], 1000, "png", Image.Image.copy, compress_level=3)
        write_photos(kinds / "phone-jpeg", streets[:4], 200, "jpg", simulate_phone_photo, quality=92)
        heic = {"quality": 50, "tile_size": 512, "enc_params": {"preset": "ultrafast"}}  # tiled, as phones do
        write_photos(kinds / "phone-heic", streets[:2], 48, "heic", simulate_phone_photo, **heic)
        (kinds / "tar").mkdir()
        with tarfile.open(kinds / "tar/0.tar", "w", dereference=True) as shard:
            shard.add(kinds / "jpeg", "jpeg")
    sources = {directory.name: str(directory) for directory in sorted(kinds.iterdir())}
    for name in ("jpeg", "tar") if options.bucket else ():
        sources[f"s3-{name}"] = f"{options.bucket}/{name}"
        files, path = resolve_filesystem(sources[f"s3-{name}"])
        fs.copy_files(sources[name], path, destination_filesystem=files)
    print("| Kind | Photos | Photos/s | Read | Decode | Model |\n|---|---|---|---|---|---|")
    for name in options.only or sources:
        shutil.rmtree(options.work / "store", ignore_errors=True)
        result = placelens.embed(placelens.open(options.work / "store"), sources[name], encoder="resnet18")
        stages = [
            1e3 * result.stage_seconds[stage] / result.embedded for stage in ("read", "decode", "model")
        ]
        print(f"| {name} | {result.embedded} | {result.embedded / result.seconds:.1f} |", end="")
        print("".join(f" {milliseconds:.1f} ms |" for milliseconds in stages), flush=True)


if __name__ == "__main__":
    main()
