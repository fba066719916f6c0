"""Times placelens beside its peers, as whole processes with their models cached.

    python benchmarks/embedding/compare.py PHOTOS WORK [--model resnet18] [--photos 5000] [--rounds 3]

Each round runs every contender once. Finished runs are kept in WORK, so a long benchmark can be continued.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from joblib import cpu_count
from PIL import Image

import placelens

PLACELENS_OPTIONS = {"placelens": [], "placelens-ray": ["--ray"], "placelens-int8": ["--precision", "int8"]}
CONTENDERS = [*PLACELENS_OPTIONS, "dataloader", "ray-recipe", "daft", "compiled"]


def make_crops(photos: Path, directory: Path, count: int) -> Path:
    """Writes five crops of each photo (corners and centre, 7/8 as wide), resized to the photo's size."""
    if not directory.exists():
        partial = directory.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        files = sorted(photos.rglob("*.jpg"))
        for number, file in enumerate(files[:: max(1, len(files) * 5 // count)][: count // 5]):
            image = Image.open(file).convert("RGB")
            width, height = image.size
            for crop, (x, y) in enumerate([(0, 0), (2, 0), (0, 2), (2, 2), (1, 1)]):
                box = (x * width / 16, y * height / 16, (x + 14) * width / 16, (y + 14) * height / 16)
                image.resize(image.size, box=box).save(partial / f"{number:05}-{crop}.jpg", quality=85)
        partial.rename(directory)
    return directory


def time_contender(contender: str, model: str, directory: Path, work: Path) -> dict[str, float]:
    """Embeds `directory` in a new process, and returns its elapsed seconds and peak memory."""
    store = work / "store"
    shutil.rmtree(store, ignore_errors=True)
    if contender in PLACELENS_OPTIONS:
        arguments = [
            "-m",
            "placelens",
            "embed",
            directory,
            "--encoder",
            model,
            "--store",
            store,
            "--json",
            *PLACELENS_OPTIONS[contender],
        ]
    else:
        arguments = [Path(__file__).with_name("peers.py"), contender, model, directory, work / "vectors.npy"]
    peak = 0
    start = time.perf_counter()
    with (work / "stdout").open("w") as stdout, (work / "stderr").open("w") as stderr:
        process = subprocess.Popen([sys.executable, *arguments], stdout=stdout, stderr=stderr)
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                parent = psutil.Process(process.pid)
                processes = [parent, *parent.children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in processes))
                process.wait(1)
    result = {"seconds": time.perf_counter() - start, "largest_process_gb": peak / 1e9}
    if process.returncode:
        sys.exit(f"{contender} failed:\n{(work / 'stderr').read_text()[-3000:]}")
    if contender in PLACELENS_OPTIONS:
        embedded_count = json.loads((work / "stdout").read_text())["embedded"]
    else:
        embedded_count = len(np.load(work / "vectors.npy"))
    if embedded_count != len(list(directory.iterdir())):
        sys.exit(f"{contender} embedded only {embedded_count} photos")
    return result


def measure_warm_rates(model: str, directory: Path, work: Path) -> dict[str, float]:
    """Returns photos per second after start-up, for the pipeline and for the model on decoded pixels."""
    from placelens.encoders.loading import load_encoder
    from placelens.encoders.registry import resolve_checkpoint

    files = sorted(directory.iterdir())[:1500]
    samples = []
    shutil.rmtree(work / "store", ignore_errors=True)

    def record_progress(stage: str, done: int, total: int | None) -> None:
        if stage == "Embedding" and done:
            samples.append((time.perf_counter(), done))

    placelens.embed(
        placelens.open(work / "store"), files, encoder=model, device="cpu", progress=record_progress
    )
    first = samples[cpu_count() - 1]  # by then each core has finished its first unit
    pipeline = (samples[-1][1] - first[1]) / (samples[-1][0] - first[0])

    encoder = load_encoder(
        resolve_checkpoint(model), "photo", device="cpu", cores=cpu_count(), job_size=len(files)
    )
    pixels = np.random.default_rng(0).integers(
        0, 256, (encoder.batch_size, *encoder.preprocessing.crop, 3), np.uint8
    )
    batches = cpu_count() * max(2, int(8 * pipeline / len(pixels) / cpu_count()))
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(encoder.run, [pixels] * cpu_count()))
        start = time.perf_counter()
        list(pool.map(encoder.run, [pixels] * batches))
    return {"pipeline": pipeline, "model alone": batches * len(pixels) / (time.perf_counter() - start)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--photos", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", choices=CONTENDERS)
    parser.add_argument("--warm", action="store_true", help="also compare the warm rate with the model alone")
    options = parser.parse_args()
    work = options.work.resolve()
    model = options.model
    default_contenders = CONTENDERS if model == "resnet18" else ["placelens", "dataloader"]
    directory = make_crops(options.source, work / f"photos-{options.photos}", options.photos)
    log = work / f"{model}-{options.photos}.json"
    runs: dict[str, list[dict[str, float]]] = json.loads(log.read_text()) if log.exists() else {}

    for round_index in range(options.rounds):
        for contender in default_contenders if options.only is None else options.only:
            if contender not in runs:  # fills the caches; int8's depends on the photos
                warmup_directory = (
                    directory
                    if contender == "placelens-int8"
                    else make_crops(options.source, work / "photos-10", 10)
                )
                time_contender(contender, model, warmup_directory, work)
            if len(runs.setdefault(contender, [])) == round_index:
                runs[contender].append(time_contender(contender, model, directory, work))
                log.write_text(json.dumps(runs))

    print("| Contender | Photos/s (median) | Seconds | Largest process, GB |\n|---|---|---|---|")
    for contender, results in runs.items():
        seconds = [result["seconds"] for result in results]
        rate = options.photos / statistics.median(seconds)
        peak = max(result["largest_process_gb"] for result in results)
        durations = ", ".join(f"{duration:.1f}" for duration in seconds)
        print(f"| {contender} | {rate:.1f} | {durations} | {peak:.2f} |")
    if options.warm:
        print({name: round(rate, 1) for name, rate in measure_warm_rates(model, directory, work).items()})


if __name__ == "__main__":
    main()
