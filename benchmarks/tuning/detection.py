"""Compares the detections and the speed of `placelens detect` and the transformers pipeline."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import joblib
import numpy as np

import placelens

MIN_SCORE = 0.5
CORNERS = ["xmin", "ymin", "xmax", "ymax"]
PEER_SCRIPT = """
import json, sys, time, transformers
pipeline = transformers.pipeline("object-detection", "facebook/detr-resnet-50")
start = time.perf_counter()
detections = pipeline(sys.argv[1:], threshold=0.4)
print(json.dumps({"detections": detections, "seconds": time.perf_counter() - start}))
"""


def time_command(*command: str) -> tuple[float, dict]:
    """Runs Python with these arguments, and returns the elapsed seconds and its JSON output."""
    start = time.perf_counter()
    process = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - start, json.loads(process.stdout)


def compute_iou(left: dict, right: dict) -> float:
    """Returns the intersection over union of two boxes."""
    boxes = np.array([[box[corner] for corner in CORNERS] for box in (left, right)], float)
    intersection = np.clip(boxes[:, 2:].min(0) - boxes[:, :2].max(0), 0, None).prod()
    return intersection / ((boxes[:, 2:] - boxes[:, :2]).prod(1).sum() - intersection)


def compute_match_score(left: dict, right: dict) -> float:
    return compute_iou(left, right) - abs(left["score"] - right["score"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    with tempfile.TemporaryDirectory() as directory:
        store = placelens.open(Path(directory, "store"))
        placelens.add(store, parser.parse_args().photos)
        photos = placelens.scan(store, columns=["id", "uri"]).to_pydict()
        placelens_seconds, result = time_command("-m", "placelens", "detect", "--store", store.uri, "--json")
        objects = placelens.scan(store, "objects").to_pylist()
    peer_seconds, peer_result = time_command("-c", PEER_SCRIPT, *photos["uri"])

    expected_count = 0
    score_differences = []
    overlaps = []
    for id, peer_detections in zip(photos["id"], peer_result["detections"], strict=True):
        candidates = [detection | detection["box"] for detection in peer_detections]
        expected_count += sum(detection["score"] > MIN_SCORE for detection in peer_detections)
        for actual in (detection for detection in objects if detection["photo_id"] == id):
            actual |= {corner: int(actual[corner]) for corner in CORNERS}  # as the pipeline truncates them
            same_label = [detection for detection in candidates if detection["label"] == actual["label"]]
            match = max(same_label, key=partial(compute_match_score, actual), default=None)
            if match and compute_iou(actual, match) > 0.5:
                candidates.remove(match)
                score_differences.append(abs(actual["score"] - match["score"]))
                overlaps.append(compute_iou(actual, match))
    print(f"{len(objects)} objects against {expected_count}; {len(overlaps)} have a match with their label")
    print(f"score gap: mean {np.mean(score_differences):.4f}, max {max(score_differences):.4f}")
    print(f"overlap: mean {np.mean(overlaps):.4f}, min {min(overlaps):.4f}")
    print(f"{len(photos['id'])} photos with {result['workers']}")
    print(
        f"whole process: {placelens_seconds:.1f} s against {peer_seconds:.1f} s: "
        f"{peer_seconds / placelens_seconds:.2f}x"
    )
    stages = result["stage_seconds"]
    warm_seconds = (stages["read"] + stages["decode"] + stages["model"]) / joblib.cpu_count()
    print(
        f"without starting: {warm_seconds:.1f} s against {peer_result['seconds']:.1f} s: "
        f"{peer_result['seconds'] / warm_seconds:.2f}x"
    )


if __name__ == "__main__":
    main()
