"""Times `placelens demo` as a user runs it: in an empty directory, and then again.

python benchmarks/demo.py DIRECTORY
"""

import json
import subprocess
import sys
import time
from collections import Counter


def time_demo(directory: str) -> None:
    """Runs the demo in `directory`, and prints its total time and the time for each operation."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "placelens", "demo", "--folder", directory, "--json"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    seconds = time.perf_counter() - start_time
    seconds_by_operation = Counter[str]()
    steps = [step for study in result["studies"] for step in study["steps"]]
    for step in steps:
        seconds_by_operation[step["verb"]] += step["seconds"]
    executed_count = sum(step["status"] == "ran" for step in steps)
    print(f"{seconds:.1f} s, {executed_count} of {len(steps)} steps ran", flush=True)
    print(
        {operation: round(duration, 1) for operation, duration in seconds_by_operation.most_common()},
        flush=True,
    )


if __name__ == "__main__":
    for _ in range(2):
        time_demo(sys.argv[1])
