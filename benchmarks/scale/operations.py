"""Times every operation on directories made by inputs.py, and adds the results to a JSON file.

    python -m benchmarks.scale.operations cli|python|http|ray WORK... [--only STEP...] [--skip STEP...]

`cli` times whole processes, and `ray` times `ray job submit` of the same commands on a cluster of this
machine. `python` has the operation imported and the store open. Each of the three starts a new store at the
step `add`. `http` serves the store that the last of them left. Through Python and HTTP, a step that only
reads is timed on its second call. table.py prints the results.

Each directory has its own process. A step runs on every directory, one at a time, before the next step
starts, so that a change in the speed of the cores affects all sizes alike.

Steps that have a result are skipped. They share a store, so finish one interface before starting the next.
"""

import argparse
import base64
import compileall
import json
import multiprocessing.connection
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import partial
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import httpx
import psutil
import pyarrow.parquet as pq
from joblib import cpu_count

import placelens
from benchmarks.collect import start_server
from benchmarks.scale.steps import INTERFACES, STEPS, Step
from benchmarks.search.at_scale import measure_command
from tests.ray_cluster import REPOSITORY, start_head_node

DEMO_STORE = "output/demo-store"
Measurement = dict[str, float]
StepTimer = Callable[[str, Step], Measurement]


def build_command(step: Step) -> list[str]:
    words = [sys.executable, "-m", "placelens", step.operation.replace("_", "-"), *step.arguments]
    if step.operation == "forget":
        words.append("--yes")
    if step.operation == "demo":
        words += ["--store", DEMO_STORE]
    for name, value in step.options.items():
        words.append(f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(str(value))
    return words


def get_cpu_seconds() -> float:
    """Returns the CPU time of this process and its descendants. It omits Ray's workers that have exited."""
    total = time.process_time() + sum(os.times()[2:4])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def measure_call(call: Callable[[], object], *, warm_up: bool = False) -> Measurement:
    """Times `call`. If it raises, the traceback is printed and the measurement has `exit` 1."""
    try:
        if warm_up:
            call()
        initial_cpu_seconds = get_cpu_seconds()
        start = time.perf_counter()
        call()
    except Exception:
        traceback.print_exc()
        return {"exit": 1}
    seconds = time.perf_counter() - start
    return {"exit": 0, "seconds": seconds, "cpu_seconds": get_cpu_seconds() - initial_cpu_seconds}


@contextmanager
def open_cli() -> Iterator[StepTimer]:
    yield lambda name, step: measure_command(build_command(step), Path(f"logs/cli.{name}.txt"))


@contextmanager
def open_python() -> Iterator[StepTimer]:
    def time_step(name: str, step: Step) -> Measurement:
        step_store = placelens.open(DEMO_STORE) if name == "demo" else store
        call = partial(getattr(placelens, step.operation), step_store, *step.arguments, **step.options)
        return measure_call(call, warm_up=step.is_read_only)

    store = placelens.open()
    yield time_step


@contextmanager
def open_ray() -> Iterator[StepTimer]:
    def submit_step(name: str, step: Step) -> None:
        command = ["ray", "job", "submit", "--", "env", "-C", os.getcwd(), "-u", "PLACELENS_SOURCE"]
        command.append("PLACELENS_STORE=store")
        with open(f"logs/ray.{name}.txt", "w") as log:
            subprocess.run(
                [*command, *build_command(step)], env=head.environment, stdout=log, stderr=log, check=True
            )

    with (
        tempfile.TemporaryDirectory() as directory,
        start_head_node(Path(directory), cores=cpu_count(), gpus=0) as head,
    ):
        yield lambda name, step: measure_call(partial(submit_step, name, step))


@contextmanager
def open_http() -> Iterator[StepTimer]:
    def start_service() -> None:
        command = [sys.executable, "-m", "placelens", "serve", "--port", "0", "--json"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        output = ""
        for line in server.stdout:
            output += line
            if line == "}\n":
                break
        address = json.loads(output)
        client.base_url = address["url"]
        client.headers["Authorization"] = f"Bearer {address.get('token') or os.environ['PLACELENS_TOKEN']}"
        while not client.get("/readyz").is_success:
            time.sleep(0.02)

    def send_request(step: Step) -> None:
        method, path = str(step.route).split()
        body = step.body or step.options
        if path == "photos":
            body = {"photos": [{"image": base64.b64encode(Path("new.jpg").read_bytes()).decode()}]}
        client.request(method, f"/v1/{path}", json=body if method == "POST" else None).raise_for_status()

    def time_step(name: str, step: Step) -> Measurement:
        if name == "serve":
            return startup
        return measure_call(partial(send_request, step), warm_up=step.is_read_only)

    with ExitStack() as stack, httpx.Client(timeout=None) as client:
        startup = measure_call(start_service)
        yield time_step


def read_results(path: Path) -> dict[str, Any]:
    """Returns the measurements in the JSON file `path`, by row count, interface and step."""
    return json.loads(path.read_text()) if path.exists() else {}


def save_result(path: Path, row_count: int, interface: str, name: str, measurement: Measurement) -> None:
    results = read_results(path)
    results.setdefault(str(row_count), {}).setdefault(interface, {})[name] = measurement
    temporary_path = path.with_suffix(".partial")
    temporary_path.write_text(json.dumps(results, indent=1))
    temporary_path.replace(path)


def list_pending_steps(results_path: Path, row_count: int, interface: str) -> list[str]:
    """Returns the steps that have no successful measurement."""
    measurements = read_results(results_path).get(str(row_count), {}).get(interface, {})
    return [
        name
        for name, step in STEPS.items()
        if step.has_interface(interface)
        and step.has_row_count(row_count)
        and (name not in measurements or measurements[name]["exit"])
    ]


def prepare_directories(names: list[str]) -> None:
    """Creates the working directories, and deletes the store if the steps `names` create one."""
    if "add" in names:
        for directory in ("store", "output"):
            shutil.rmtree(directory, ignore_errors=True)
    for directory in ("logs", "output"):
        Path(directory).mkdir(exist_ok=True)


def delete_exports() -> None:
    """Frees the disk, since an export of 3.56M vectors takes 7 GB."""
    for path in Path("output").glob("*.parquet"):
        path.unlink()
    shutil.rmtree("output/photos.lance", ignore_errors=True)


def select_steps(options: argparse.Namespace, row_count: int) -> list[str]:
    requested_names = options.only or list_pending_steps(options.results, row_count, options.interface)
    return [
        name
        for name, step in STEPS.items()
        if name in requested_names and name not in options.skip and step.has_interface(options.interface)
    ]


def measure_steps(work: Path, options: argparse.Namespace, barrier: Barrier, lock: Lock) -> None:
    """Times the steps on `work`. The processes of all directories reach `barrier` before each step."""
    with ExitStack() as stack:
        os.chdir(work)
        row_count = pq.read_metadata("photos.parquet").num_rows
        names = select_steps(options, row_count)
        prepare_directories(names)
        barrier.wait()
        with lock:
            if "collect" in names:
                with chdir(REPOSITORY):
                    os.environ.update(stack.enter_context(start_server(5)))
            os.environ["PLACELENS_STORE"] = os.path.abspath("store")
            openers = {"cli": open_cli, "python": open_python, "http": open_http, "ray": open_ray}
            time_step = stack.enter_context(openers[options.interface]()) if names else None
        for name, step in STEPS.items():
            barrier.wait()
            if time_step is None or name not in names:
                continue
            with lock:
                measurement = time_step(name, step)
                rounded = {key: round(value, 3) for key, value in measurement.items()}
                print(row_count, name, rounded, flush=True)
                save_result(options.results, row_count, options.interface, name, measurement)
                delete_exports()
        barrier.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interface", choices=INTERFACES)
    parser.add_argument("work", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", choices=STEPS, metavar="STEP", help="even if already measured")
    parser.add_argument("--skip", nargs="+", choices=STEPS, default=[], metavar="STEP")
    parser.add_argument("--results", type=lambda text: Path(text).resolve(), default="scale.json")
    options = parser.parse_args()
    compileall.compile_dir(Path(placelens.__file__).parent, quiet=1)  # as pip does when it installs
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(options.work))
    lock = context.Lock()
    processes = [
        context.Process(target=measure_steps, args=(work, options, barrier, lock)) for work in options.work
    ]
    for process in processes:
        process.start()
    running = {process.sentinel: process for process in processes}
    while running:
        for sentinel in multiprocessing.connection.wait(running):
            process = running.pop(sentinel)
            process.join()
            if process.exitcode:  # it may have been killed while it held `lock`
                for other in running.values():
                    other.terminate()
                sys.exit(f"A process exited with status {process.exitcode}.")


if __name__ == "__main__":
    main()
