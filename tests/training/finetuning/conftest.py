import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

import placelens
from placelens.encoders import cache, prepare


def describe_in_process(task, directory, **arguments):
    with warnings.catch_warnings(action="ignore"):  # tracing emits many warnings
        prepare.describe_model(directory, **arguments)


@pytest.fixture(scope="package", autouse=True)
def models_prepared_in_process(tmp_path_factory):
    """Prepares models in this process: each tuning makes one, and a subprocess would re-import torch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLACELENS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(cache, "run_in_subprocess", describe_in_process)
        yield


@pytest.fixture(scope="package")
def sample_data(tmp_path_factory, models_prepared_in_process):
    """120 photos at 60 sites in 20 tracts, a pair at each site, and their vectors as the set `net`."""
    from tests.training.finetuning.synthetic_inputs import add_rows, save_tiny_resnet, write_synthetic_photo

    directory = tmp_path_factory.mktemp("sample_data")
    store = placelens.open(directory / "store")
    photos = []
    pairs = []
    boxes = {}
    for number in range(120):
        site = number // 2
        tract = number // 6
        id = f"p{number:03}"
        marked = number % 2 == 1 and (tract % 2 == 1 or site % 3 == 0)
        boxes[id] = write_synthetic_photo(directory / f"{id}.png", number, marked)
        attributes = {"site": f"s{site}", "tract": f"t{tract}", "busy": tract % 2 == 1, "marked": marked}
        caption = None if number % 7 == 0 else f"a {('park', 'shop')[site % 2]} secret"
        photos.append(
            {"id": id, "path": f"{id}.png", "caption": caption, "shop": site % 2 == 1, "size": site / 7}
            | attributes
        )
        if number % 2:
            pairs.append({"id": f"q{site}", "before_id": f"p{number - 1:03}", "after_id": id} | attributes)
    add_rows(store, directory, "photos", photos)
    add_rows(store, directory, "pairs", pairs)
    placelens.embed(store, encoder=save_tiny_resnet(directory / "net"))
    return SimpleNamespace(
        directory=directory, store=store, boxes=boxes, photos={photo["id"]: photo for photo in photos}
    )


@pytest.fixture
def store(sample_data, tmp_path):
    return placelens.open(shutil.copytree(Path(sample_data.store.uri), tmp_path / "store"))
