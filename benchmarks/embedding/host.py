"""Times `embed` with a tiny model beside Pillow's decoding, and with a free model and decoder.

    python -m benchmarks.embedding.host PHOTO_DIRECTORY EXIF_PHOTO WORK_DIRECTORY

The photos are resized copies of PHOTO_DIRECTORY's, which all carry EXIF_PHOTO's EXIF block. Linux only.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

PHOTO_COUNT = 60_000


def write_photos(originals: list[Path], exif: bytes, directory: Path, edge_length: int) -> list[Path]:
    """Beyond the originals' number, the files are hard links."""
    paths = [directory / f"{index // 1000:02}/{index:05}.jpg" for index in range(PHOTO_COUNT)]
    for index, path in enumerate([] if directory.exists() else paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < len(originals):
            Image.open(originals[index]).convert("RGB").resize((edge_length, edge_length)).save(
                path, quality=85, exif=exif
            )
        else:
            os.link(paths[index % len(originals)], path)
    return paths


def decode_photo(path: Path) -> None:
    with Image.open(path) as image:
        image.load()


def time_pillow(paths: list[Path]) -> float:
    """Excludes starting the processes."""
    with multiprocessing.get_context("fork").Pool(2) as pool:
        start_time = time.perf_counter()
        pool.map(decode_photo, paths, chunksize=500)
        return time.perf_counter() - start_time


def time_embed(module: str, source: Path, work_directory: Path, core_count: int) -> float:
    """The whole process, into a new store, with it and its children confined to `core_count` cores."""
    shutil.rmtree(store := work_directory / "store", ignore_errors=True)
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    command = ["taskset", "-c", cores, sys.executable, "-m", module, "embed", source, "--store", store]
    start_time = time.perf_counter()
    output = subprocess.check_output([*command, "--encoder", work_directory / "tiny"], text=True)
    assert f"{PHOTO_COUNT:,} embedded" in output, output
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("exif_photo", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    work = options.work_directory
    originals = sorted(options.photo_directory.rglob("*.jpg"))
    exif = Image.open(options.exif_photo).info["exif"]
    small_photos = write_photos(originals, exif, work / "small", 24)
    write_photos(originals, exif, work / "large", 512)
    if not (work / "tiny").exists():
        from benchmarks.scale.inputs import write_encoder

        write_encoder(work / "tiny")
        time_embed("placelens", work / "small", work, 2)  # converts the model

    free = "benchmarks.embedding.free_model"
    rounds = [
        {
            "Pillow, 24 px, two cores": time_pillow(small_photos),
            "Tiny model, 24 px, two cores": time_embed("placelens", work / "small", work, 2),
            "Tiny model, 24 px, one core": time_embed("placelens", work / "small", work, 1),
            "Free model and decoder, 512 px, two cores": time_embed(free, work / "large", work, 2),
            "Free model and decoder, 512 px, one core": time_embed(free, work / "large", work, 1),
        }
        for _ in range(options.rounds)
    ]
    for label in rounds[0]:
        seconds = [timings[label] for timings in rounds]
        rate = PHOTO_COUNT / statistics.median(seconds)
        print(f"| {label} | {rate:,.0f} | {', '.join(f'{value:.1f}' for value in seconds)} |")


if __name__ == "__main__":
    main()
