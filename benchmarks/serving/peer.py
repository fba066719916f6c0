"""The baseline server: FastAPI and transformers, with micro-batching of concurrent requests.

python benchmarks/serving/peer.py MODEL PORT
"""

import asyncio
import io
import sys
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import torch
import uvicorn
from fastapi import FastAPI
from PIL import Image
from pydantic import BaseModel
from transformers import AutoImageProcessor, AutoModel

MODELS = {"resnet18": "timm/resnet18.a1_in1k", "dinov2-small": "facebook/dinov2-small"}
BATCH_SIZE = 8  # half the clients, so that the next batch is decoded while this one runs
processor = AutoImageProcessor.from_pretrained(MODELS[sys.argv[1]])
model = AutoModel.from_pretrained(MODELS[sys.argv[1]]).eval()
queue: asyncio.Queue[tuple[torch.Tensor, asyncio.Future[torch.Tensor]]] = asyncio.Queue()


class Request(BaseModel):
    input: str


def preprocess_image(url: str) -> torch.Tensor:
    image = Image.open(io.BytesIO(b64decode(url.partition(",")[2]))).convert("RGB")
    return processor(images=image, return_tensors="pt")["pixel_values"][0]


@torch.inference_mode()
def embed_batch(batch: list[torch.Tensor]) -> torch.Tensor:
    return torch.nn.functional.normalize(model(pixel_values=torch.stack(batch)).pooler_output.flatten(1))


async def run_batches() -> None:
    while True:
        batch = [await queue.get()]
        while len(batch) < BATCH_SIZE and not queue.empty():
            batch.append(queue.get_nowait())
        vectors = await asyncio.to_thread(embed_batch, [pixels for pixels, _ in batch])
        for (_, future), vector in zip(batch, vectors, strict=True):
            future.set_result(vector)


@asynccontextmanager
async def run_lifespan(app: FastAPI) -> AsyncIterator[None]:
    batch_task = asyncio.create_task(run_batches())
    yield
    batch_task.cancel()


app = FastAPI(lifespan=run_lifespan)


@app.get("/readyz")
async def check_readiness() -> str:
    return "ready"


@app.post("/v1/embeddings")
async def create_embeddings(body: Request) -> Any:
    future: asyncio.Future[torch.Tensor] = asyncio.get_running_loop().create_future()
    queue.put_nowait((await asyncio.to_thread(preprocess_image, body.input), future))
    return {"data": [{"embedding": b64encode((await future).numpy().tobytes()).decode()}]}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
