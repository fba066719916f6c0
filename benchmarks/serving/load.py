"""Load-tests the real server on loopback. The clients run in this process, on the same cores.

python -m benchmarks.serving.load embed FOOD WORK [--model dinov2-small --photos 120]
python -m benchmarks.serving.load search M1

FOOD is a directory of JPEGs. M1 comes from benchmarks/search/mixtures.py.
"""

import argparse
import asyncio
import itertools
import json
import sys
import time
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import httpx
import numpy as np
import psutil
import uvloop

import placelens
from placelens.retrieval.vector_files import compute_file_crc32
from tests.api.sample_store import TOKEN, run_server, to_data_url
from tests.servers import find_free_port, is_listening, run_background_process, wait_until

CLIENT_COUNT = 16
JSON_HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}


async def run_closed_loop(
    url: str, bodies: Iterator[bytes], seconds: float, clients: int = CLIENT_COUNT
) -> float:
    """Each client sends a request when its last one completes. Prints the latency and returns the rate."""
    latencies = []

    async def run_client(session: aiohttp.ClientSession) -> None:
        while (send_time := time.perf_counter()) < start + seconds:
            async with session.post(
                url, data=next(bodies), headers=JSON_HEADERS, raise_for_status=True
            ) as response:
                await response.read()
            latencies.append(time.perf_counter() - send_time)

    async with aiohttp.ClientSession() as session:
        start = time.perf_counter()
        await asyncio.gather(*(run_client(session) for _ in range(clients)))
    rate = len(latencies) / (time.perf_counter() - start)
    median, p99 = np.percentile(latencies, [50, 99]) * 1e3
    print(f"  {clients} clients, {seconds} s: {rate:.1f}/s, median {median:.1f} ms, p99 {p99:.1f} ms")
    return rate


async def run_open_loop(url: str, bodies: Iterator[bytes], rate: float, seconds: int, pid: int) -> None:
    """Sends requests at a fixed `rate` without waiting for responses, and samples the server's memory."""
    latencies = defaultdict(list)
    rss_samples = []
    server = psutil.Process(pid)

    async def send_request(session: aiohttp.ClientSession) -> None:
        send_time = time.perf_counter()
        async with session.post(url, data=next(bodies), headers=JSON_HEADERS) as response:
            await response.read()
        latencies[response.status].append(time.perf_counter() - send_time)

    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as tasks,
    ):
        start = time.perf_counter()
        for number in range(int(rate * seconds)):
            if (delay := start + number / rate - time.perf_counter()) > 0:
                await asyncio.sleep(delay)
            if number % int(rate * seconds / 8) == 0:
                rss_samples.append(server.memory_info().rss >> 20)
            tasks.create_task(send_request(session))
        elapsed = time.perf_counter() - start
    print(f"  offered {rate * seconds / elapsed:.0f}/s for {elapsed:.0f} s; MiB over time: {rss_samples}")
    for status, status_latencies in latencies.items():
        median, p99 = np.percentile(status_latencies, [50, 99]) * 1e3
        print(
            f"  {status}: {len(status_latencies) / elapsed:.1f}/s, median {median:.1f} ms, p99 {p99:.1f} ms"
        )


def benchmark_embeddings(options: argparse.Namespace) -> None:
    files = sorted(options.food.rglob("*.jpg"))[: options.photos]
    store = placelens.open(options.work / options.model)
    result = placelens.embed(store, files, encoder=options.model, ray=False)
    batch_rate = result.embedded / (
        result.seconds - result.stage_seconds["list"] - result.stage_seconds["load"]
    )
    print(f"embed, once loaded: {batch_rate:.1f}/s")
    bodies = itertools.cycle(
        [
            json.dumps({"input": to_data_url(file.read_bytes()), "encoding_format": "base64"}).encode()
            for file in files
        ]
    )
    first_body = next(bodies)

    def measure_server(base_url: str) -> tuple[float, np.ndarray]:
        """Returns the server's request rate and its vector for the first photo."""
        url = f"{base_url}/v1/embeddings"
        payload = httpx.post(url, content=first_body, headers=JSON_HEADERS, timeout=600).json()
        uvloop.run(run_closed_loop(url, bodies, 2))  # to warm up
        rate = uvloop.run(run_closed_loop(url, bodies, options.seconds))
        uvloop.run(run_closed_loop(url, bodies, 2, clients=1))
        return rate, np.frombuffer(b64decode(payload["data"][0]["embedding"]), "<f4")

    print("placelens")
    with run_server(store, token=TOKEN) as api:
        placelens_rate, vector = measure_server(api.url)
        if options.overload:
            uvloop.run(
                run_open_loop(
                    f"{api.url}/v1/embeddings", bodies, 10 * placelens_rate, options.overload, api.process.pid
                )
            )
    print("FastAPI and transformers")
    port = find_free_port()
    with run_background_process([sys.executable, Path(__file__).with_name("peer.py"), options.model, port]):
        wait_until(lambda: is_listening(port))
        peer_rate, peer_vector = measure_server(f"http://127.0.0.1:{port}")
    print(
        f"{placelens_rate / batch_rate:.0%} of batch, {placelens_rate / peer_rate:.2f} times the peer, "
        f"cosine {vector @ peer_vector:.5f}"
    )


def benchmark_search(options: argparse.Namespace) -> None:
    store = placelens.open(options.m1 / "store")
    queries = np.load(options.m1 / "queries.npy").tolist()
    for file in (options.m1 / "store/indexes").rglob("*.vectors"):
        compute_file_crc32(file)  # brings it into the page cache
    with run_server(store, "--read-only", token=TOKEN) as api:
        for extra in ({}, {"where": "bucket < 1000"}, {"columns": ["dish", "lat", "lon"]}):
            print(extra or "ids and scores")
            bodies = itertools.cycle([json.dumps({"vector": query} | extra).encode() for query in queries])
            for seconds in (2, options.seconds):  # the first warms up
                uvloop.run(run_closed_loop(f"{api.url}/v1/search", bodies, seconds))
        results = [
            api.post("/v1/search", json={"vector": query}).json()["results"] for query in queries[:300]
        ]
    exact = np.reshape(
        placelens.search(store, vector=queries[:300], exact=True, columns=[])["id"].to_pylist(), (300, 10)
    )
    hits = [len({*truth} & {row["id"] for row in rows}) for truth, rows in zip(exact, results, strict=True)]
    print(f"recall@10 {np.mean(hits) / 10:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    embed_parser = commands.add_parser("embed")
    search_parser = commands.add_parser("search")
    embed_parser.add_argument("food", type=Path)
    embed_parser.add_argument("work", type=Path, help="a new directory")
    embed_parser.add_argument("--model", default="resnet18")
    embed_parser.add_argument("--photos", type=int, default=1000)
    embed_parser.add_argument("--overload", type=int, default=0, help="seconds at ten times the rate")
    search_parser.add_argument("m1", type=Path)
    for command, run in ((embed_parser, benchmark_embeddings), (search_parser, benchmark_search)):
        command.add_argument("--seconds", type=int, default=15)
        command.set_defaults(run=run)
    arguments = parser.parse_args()
    arguments.run(arguments)
