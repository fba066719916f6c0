"""Runs docs/vision-models.md against a mock server, which says yes to bright photos."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import placelens
from tests.docs.test_commands import iterate_examples

PHOTO_COUNT = 300


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body["model"]))
        photo_url = body["messages"][0]["content"][1]["image_url"]["url"]
        image = Image.open(io.BytesIO(base64.b64decode(photo_url.removeprefix("data:image/jpeg;base64,"))))
        answer = "Yes." if image.getpixel((0, 0))[0] > 128 else "no"
        content = self.server.invalid_answers.pop() if self.server.invalid_answers else answer
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def chat_server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.requests = []
        server.invalid_answers = ["I cannot say"]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        monkeypatch.setenv("VISION_MODEL", "mock")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.mark.filterwarnings("ignore::placelens.PlacelensWarning")
def test_the_example_asks_each_photo_once_and_corrects_the_share(store, chat_server, tmp_path):
    random = np.random.default_rng(0)
    is_bright = random.random(PHOTO_COUNT) < 0.3
    ids = [f"p{index}" for index in range(PHOTO_COUNT)]
    for id, level in zip(ids, np.where(is_bright, 200, 50).tolist(), strict=True):
        Image.new("L", (8, 8), level).save(tmp_path / f"{id}.png")
    pd.DataFrame({"id": ids, "file": [f"{id}.png" for id in ids]}).to_csv(tmp_path / "all.csv", index=False)
    vectors = random.normal(size=(PHOTO_COUNT, 4)) + is_bright[:, None]  # too noisy for a perfect head
    pd.DataFrame({"id": ids, "vector": list(vectors)}).to_parquet(tmp_path / "vectors.parquet")
    placelens.add(store, tmp_path / "all.csv")
    placelens.add(store, tmp_path / "vectors.parquet", vectors="noisy")

    (_, asking_code), (_, extending_code) = iterate_examples("docs/vision-models.md")
    namespace = {"store": store}
    exec(asking_code, namespace)
    assert "'i cannot say' is not one of" in namespace["answers"].first_failure
    exec(asking_code, namespace)
    exec(extending_code, namespace)

    rows = placelens.scan(store).to_pandas().set_index("id").loc[ids]
    is_queried = rows["answer"].notna().to_numpy()
    assert chat_server.requests == [("/v1/chat/completions", "Bearer test-key", "mock")] * (
        is_queried.sum() + 1
    )
    assert (rows["answer"][is_queried] == "yes").tolist() == is_bright[is_queried].tolist()
    (cell,) = [cell for cell in namespace["shares"].to_pylist() if cell["class"] == "yes"]
    assert cell["audited"] == is_queried.sum() - rows["pavement_label"].count()
    assert cell["corrected_low"] < is_bright.mean() < cell["corrected_high"] < cell["corrected_low"] + 0.2
