"""Prints the results of operations.py as Markdown, and lists the steps whose time grows faster than the rows.

    python -m benchmarks.scale.table [scale.json] [--cpu]

It exits with status 1 if a step grows too fast, has failed or was not run.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scale.steps import INTERFACES, STEPS

TITLES = {"cli": "Command line", "python": "Python", "http": "HTTP", "ray": "Ray job"}
NOT_APPLICABLE = "n/a"
MAX_RELATIVE_GROWTH = 1.2  # 12 times the time for 10 times the rows


def format_number(value: float) -> str:
    precision = 2 if value < 100 else 6
    return np.format_float_positional(
        value if value < 100 else round(value), precision, fractional=False, trim="-"
    )


def format_cell(measurement: dict[str, float] | None, key: str) -> str:
    if measurement is None:
        return "not run"
    return "failed" if measurement["exit"] else format_number(measurement[key])


def find_excess_growth(measurements: dict[int, Any], key: str) -> Iterator[str]:
    """Describes each pair of consecutive row counts between which the time grows too much."""
    times = {count: entry[key] for count, entry in measurements.items() if entry and not entry["exit"]}
    for smaller, larger in pairwise(times):
        if times[larger] > MAX_RELATIVE_GROWTH * larger / smaller * times[smaller] > 0:
            yield f"grows {times[larger] / times[smaller]:.1f} times from {smaller:,} to {larger:,} rows"


def print_table(results: dict[str, Any], interface: str, key: str) -> list[str]:
    """Prints the table of one interface, and returns its problems."""
    row_counts = sorted(map(int, results))
    header = ["Step", *(f"{count:,} rows" for count in row_counts)]
    if interface == "cli":
        header.append(f"GB at {row_counts[-1]:,}")
    print(f"## {TITLES[interface]}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    problems = []
    for name, step in STEPS.items():
        if not step.has_interface(interface):
            continue
        measurements = {count: results[str(count)].get(interface, {}).get(name) for count in row_counts}
        cells = [
            format_cell(measurement, key) if step.has_row_count(count) else NOT_APPLICABLE
            for count, measurement in measurements.items()
        ]
        comparable = {count: entry for count, entry in measurements.items() if count >= step.min_working_rows}
        descriptions = [*find_excess_growth(comparable, key), *sorted({"failed", "not run"} & set(cells))]
        problems += [f"{interface} `{name}`: {description}" for description in descriptions]
        if interface == "cli":
            is_applicable = step.has_row_count(row_counts[-1])
            memory = format_cell(measurements[row_counts[-1]], "private_gb")
            cells.append(memory if is_applicable else NOT_APPLICABLE)
        print(f"| `{name}` | {' | '.join(cells)} |")
    print()
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("scale.json"))
    parser.add_argument("--cpu", action="store_true", help="CPU time instead of elapsed time")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    key = "cpu_seconds" if options.cpu else "seconds"
    problems = [problem for interface in INTERFACES for problem in print_table(results, interface, key)]
    if problems:
        sys.exit("\n".join(f"- {problem}" for problem in problems))


if __name__ == "__main__":
    main()
