"""Runs commands on a store made by mixtures.py, each as a whole process, for its time and private memory.

    python benchmarks/search/at_scale.py DIRECTORY index search filter confusions per-pair duplicates forget

Private memory is Linux's RssAnon, sampled 50 times a second. It leaves out mapped files.
"""

import hashlib
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

QUERY_ID = hashlib.md5(b"7").hexdigest()
COMMANDS = {
    "index": ["index", "--rebuild"],
    "search": ["search", "--id", QUERY_ID],
    "filter": ["search", "--id", QUERY_ID, "--where", "bucket < 100"],
    "confusions": ["confusions", "--label", "dish", "-k", "100"],
    "per-pair": ["confusions", "--label", "dish", "-k", "100", "--per-pair"],
    "duplicates": ["duplicates", "--threshold", "0.999"],
    "forget": ["forget", "--where", "bucket = 5", "--yes"],
}


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_command(command: list[str], log: Path) -> dict[str, float]:
    """Runs `command` with its output in `log`, and returns its exit code, times and peak private memory."""
    start = time.perf_counter()
    initial_cpu_seconds = get_child_cpu_seconds()
    peak_bytes = 0
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        while process.poll() is None:
            if private := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_bytes = max(peak_bytes, int(private[1]) * 1024)
            time.sleep(0.02)
    seconds = time.perf_counter() - start
    cpu_seconds = get_child_cpu_seconds() - initial_cpu_seconds
    return {
        "exit": process.returncode,
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "private_gb": peak_bytes / 1e9,
    }


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    for name in sys.argv[2:]:
        command = [sys.executable, "-m", "placelens", *COMMANDS[name], "--store", str(directory / "store")]
        print(name, measure_command(command, directory / f"{name}.txt"), flush=True)
