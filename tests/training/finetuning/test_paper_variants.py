"""Compares the shipped `paper` variants with plain PyTorch, on tiny models and synthetic photos."""

import copy
import dataclasses
import shutil
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import placelens
from placelens.store.runs import read_run_table
from placelens.studies.planner import TRAINING_OPERATIONS, expand_steps
from placelens.studies.settings import resolve_settings
from placelens.studies.spec import list_bundled_studies, read_study
from placelens.training import fitting
from placelens.training.hyperparameters import Hyperparameters
from placelens.training.trainable_encoders import TrainableEncoders
from placelens.training.trainer import Trainer
from placelens.training.tuning_hyperparameters import TuningHyperparameters
from tests.training.finetuning import plain_pytorch
from tests.training.finetuning.plain_pytorch import PublishedSettings
from tests.training.finetuning.synthetic_inputs import (
    add_rows,
    save_tiny_bert,
    save_tiny_resnet,
    write_synthetic_photo,
)

STEP_COUNT = 20
TOLERANCE = 1e-4
FOOD_INSECURITY = PublishedSettings(
    partial(torch.optim.Adam, lr=1e-5, weight_decay=1e-4),
    batch_size=64,
    is_sigmoid=True,
    pool="gated",
    dropout=0.9,
    label_smoothing=0.1,
    weights_positives=True,
    transforms=("crop", "jitter"),
)
CHANGE = PublishedSettings(partial(torch.optim.Adam, lr=1e-4), batch_size=32, is_sigmoid=True)
GENTRIFYING = dataclasses.replace(CHANGE, batch_size=8, pool="gated")
KENYAN_FOOD = PublishedSettings(
    partial(torch.optim.SGD, lr=1e-4, momentum=0.9),
    batch_size=8,
    is_sigmoid=False,
    decay_epochs=7,
    transforms=("resized_crop", "flip", "rotate", "jitter"),
)
# Each task has between one and two batches of training units, so that ten epochs take 20 steps.
TRACTS = {"table": "streets", "label": "y", "bag": "block", "encoder": "smooth"}
PAIRS = {"table": "pairs", "label": "marked", "encoder": "smooth"}
PAIR_BAGS = PAIRS | {"label": "busy", "bag": "tract", "difference": "signed", "test_share": 0.3}
DISHES = {"label": "marked", "encoder": ["smooth", "words"], "where": "id < 'p020'"}
CASES = {
    "paper-access": ("food-insecurity", FOOD_INSECURITY, TRACTS),
    "paper-income": ("food-insecurity", FOOD_INSECURITY, TRACTS | {"covariates": ["income"]}),
    "paper-change": ("gentrification", CHANGE, PAIRS),
    "paper-gentrifying": ("gentrification", GENTRIFYING, PAIR_BAGS),
    "paper-end-to-end": ("gentrification", GENTRIFYING, PAIR_BAGS),
    "paper-dish": ("kenyan-food", dataclasses.replace(KENYAN_FOOD, hidden_dim=10_000), DISHES),
    "paper-image": (
        "kenyan-food",
        dataclasses.replace(KENYAN_FOOD, batch_size=24),
        DISHES | {"encoder": "smooth", "where": "id < 'p036'"},
    ),
    "paper-caption": (
        "kenyan-food",
        dataclasses.replace(KENYAN_FOOD, batch_size=10),
        DISHES | {"encoder": "words", "where": "id < 'p024'"},
    ),
    "paper-food": ("kenyan-food", KENYAN_FOOD, DISHES | {"encoder": "smooth", "where": "id < 'p026'"}),
}
MAIN_MODELS = ("paper-access", "paper-gentrifying", "paper-dish")


@pytest.fixture(scope="module")
def paper_data(sample_data, tmp_path_factory):
    """The sample data with caption vectors, and a table of 120 blocks of one or two street photos."""
    directory = tmp_path_factory.mktemp("paper_data")
    store = placelens.open(shutil.copytree(sample_data.store.uri, directory / "store"))
    rows = []
    for block in range(120):
        for index in range(1 + block % 2):
            name = f"s{block}-{index}"
            write_synthetic_photo(directory / f"{name}.png", 500 + 2 * block + index, block % 3 == 0)
            attributes = {"block": f"b{block}", "y": block % 3 == 0, "income": 40_000.5 + 997 * (block % 7)}
            rows.append({"id": name, "path": f"{name}.png"} | attributes)
    add_rows(store, directory, "streets", rows)
    # At a kink of ReLU or max pooling, a rounding error changes a gradient, and two runs drift apart.
    smooth_layers = {"act_layer": "gelu", "replace_stem_pool": True}
    photo_encoder = save_tiny_resnet(directory / "smooth", stem_width=8, **smooth_layers)
    for table in ("photos", "streets"):
        placelens.embed(store, table=table, encoder=photo_encoder)
    placelens.embed(store, encoder=save_tiny_bert(directory / "bert"), text="caption", name="words")
    return SimpleNamespace(store=store, photo=photo_encoder, text=directory / "bert")


def list_paper_steps(study):
    file = read_study(study)
    steps = expand_steps(file, "paper", resolve_settings(file, "paper", {}))
    return {step.name: step for step in steps if step.operation in TRAINING_OPERATIONS}


def run_paper_step(store, name, **overrides):
    """Runs a step of the shipped study file on the case's synthetic task."""
    study, _, task = CASES[name]
    step = list_paper_steps(study)[name]
    task_options = ("table", "where", "from_run", "positive", "name", "overwrite")
    options = {key: value for key, value in step.options.items() if key not in task_options}
    options |= {"split": "holdout", "baselines": False} | task | overrides
    return getattr(placelens, step.operation)(store, name=name, overwrite=True, **options)


@pytest.fixture
def recording(monkeypatch):
    """Records a fit's random draws, and its weights at the start and after the last step."""
    recording = SimpleNamespace(orders=[], masks=[], seeds=[], augmentations=defaultdict(list))

    def add_spy(owner, name, record_call):
        original = getattr(owner, name)

        def call_original(*arguments, **keywords):
            result = original(*arguments, **keywords)
            record_call(result, *arguments)
            return result

        monkeypatch.setattr(owner, name, call_original)

    def copy_weights(trainer):
        return {name: weight.detach().clone() for name, weight in trainer.weights.items()}

    def record_batches(batches, trainer, epoch):
        recording.trainer = trainer
        recording.orders.append(trainer.training_units[np.concatenate(batches)])
        if epoch == 0:
            recording.initial_weights = copy_weights(trainer)

    def record_step(_, trainer, *arguments):
        recording.final_weights = copy_weights(trainer)

    def record_augmentations(_, encoders, rows, augmentations=()):
        recording.datasets = {
            encoder.dataset.encoder_config.modality: encoder.dataset for encoder in encoders.encoders
        }
        for index, augmentation in enumerate(augmentations):
            recording.augmentations[rows[index // encoders.photos_per_row]].append(augmentation)

    # A second call returns a function that draws the same mask.
    recording.make_dropout = Trainer.make_dropout
    add_spy(Trainer, "make_dropout", lambda _, *call: recording.masks.append(recording.make_dropout(*call)))
    add_spy(Trainer, "create_batches", record_batches)
    add_spy(Trainer, "update_weights", record_step)
    add_spy(TrainableEncoders, "load_batch", record_augmentations)
    add_spy(fitting, "_fit_scalers", lambda _, head, job, group: setattr(recording, "job", job))
    add_spy(torch, "manual_seed", lambda _, seed: recording.seeds.append(seed))
    return recording


def compute_reference_logits(model, published, recording, units, dropout_mask):
    """Reads the units' photos, captions or stored vectors, and applies the reference `model`."""
    examples = recording.job.examples
    rows = examples.get_row_indices(units)
    datasets = getattr(recording, "datasets", {})
    parts = []
    if not datasets:
        parts = [torch.from_numpy(source.take_vectors(rows)).float() for source in examples.sources]
    if dataset := datasets.get("photo"):
        kinds = published.transforms if model.training else ()
        photos = [
            plain_pytorch.load_photo(
                dataset.get_photo_location(index)[0],
                kinds,
                recording.augmentations[row].pop(0) if kinds else None,
            )
            for row in rows
            for index in dataset.content_indices[row]
        ]
        parts += model.photo(torch.stack(photos)).unflatten(0, (len(rows), -1)).unbind(1)
    if dataset := datasets.get("text"):
        texts = [*dataset.contents["text"].to_pylist(), None]
        parts.append(model.encode_captions([texts[index] for index in dataset.content_indices[rows, 0]]))
    if examples.difference:
        parts.append(parts[1] - parts[0])
    covariates = examples.covariates
    training_covariates = covariates[recording.job.training_units]
    standardised = (covariates[units] - training_covariates.mean(0)) / training_covariates.std(0)
    sizes = examples.get_unit_sizes(units).tolist()
    return model(torch.cat(parts, 1), sizes, torch.from_numpy(standardised), dropout_mask)


def train_reference(model, published, recording):
    """Returns each epoch's mean loss, accuracy and model."""
    examples = recording.job.examples
    targets = torch.tensor(examples.targets)
    optimizer = published.create_optimizer(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, published.decay_epochs, 0.1)
    seeds = iter(list(recording.seeds))
    masks = iter(recording.masks)
    losses, accuracies, models = [], [], []
    for order in recording.orders:
        model.train()
        loss_sum = 0
        correct_count = 0
        for units in torch.utils.data.BatchSampler(order, published.batch_size, drop_last=False):
            torch.manual_seed(next(seeds, 0))
            is_retained = next(masks)(torch.ones(len(units), examples.feature_dim)) > 0
            dropout_mask = is_retained / (1 - published.dropout)
            logits = compute_reference_logits(model, published, recording, np.array(units), dropout_mask)
            loss = plain_pytorch.compute_loss(
                published, logits, targets[units], targets[recording.job.training_units]
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss_sum += loss.item() * len(units)
            probabilities = plain_pytorch.compute_positive_probabilities(published, logits)
            correct_count += int(((probabilities > 0.5) == targets[units]).sum())
        scheduler.step()
        losses.append(loss_sum / len(order))
        accuracies.append(correct_count / len(order))
        models.append(copy.deepcopy(model).eval())
    return losses, accuracies, models


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in MAIN_MODELS else pytest.mark.slow) for name in CASES]
)
def test_twenty_steps_match_plain_pytorch(paper_data, recording, name):
    published = CASES[name][1]
    report = run_paper_step(paper_data.store, name, epochs=10)
    assert len(recording.masks) == STEP_COUNT, len(recording.orders[0])
    examples = recording.job.examples
    datasets = getattr(recording, "datasets", {})
    model = plain_pytorch.ReferenceModel(
        published,
        paper_data.photo if "photo" in datasets else None,
        paper_data.text if "text" in datasets else None,
        feature_dim=examples.feature_dim,
        covariate_count=examples.covariates.shape[1],
        output_count=1 if published.is_sigmoid else 2,
    )
    initial = plain_pytorch.convert_weights(recording.initial_weights, published.is_sigmoid)
    for key, weight in initial.items():
        if not key.startswith(("photo.", "text.")):  # the reference loads the encoders from their files
            bound = model.get_submodule(key.split(".")[0]).in_features ** -0.5
            assert 0 < weight.abs().max() <= bound, key
            model.state_dict()[key].copy_(weight)
    losses, accuracies, models = train_reference(model, published, recording)

    curves = read_run_table(paper_data.store, f"{name}/curves")
    assert curves["training_loss"].to_pylist() == pytest.approx(losses, abs=TOLERANCE)
    assert curves["training_accuracy"].to_pylist() == pytest.approx(accuracies, abs=TOLERANCE)
    actual = plain_pytorch.convert_weights(recording.final_weights, published.is_sigmoid)
    expected = {key: value for key, value in model.state_dict().items() if "num_batches" not in key}
    torch.testing.assert_close(actual, expected, atol=TOLERANCE, rtol=0)
    # Twenty steps at these rates move a weight by about the tolerance, so the updates are compared too.
    for module in {key.split(".")[0] for key in expected}:
        keys = [f"{module}.{key}" for key, _ in model.get_submodule(module).named_parameters()]
        update, error = (
            torch.cat([(expected[key] - weights[key]).flatten() for key in keys])
            for weights in (initial, actual)
        )
        assert error.norm() < 0.02 * update.norm(), module

    best_epoch = report.folds[0]["best_epoch"]
    assert best_epoch == 10 or len(recording.trainer.validation_units)
    with torch.no_grad():
        logits = compute_reference_logits(
            models[best_epoch - 1], published, recording, recording.job.test_units, 1
        )
    scores = read_run_table(paper_data.store, name)["score_True"].to_numpy()
    expected_scores = plain_pytorch.compute_positive_probabilities(published, logits).numpy()
    np.testing.assert_allclose(np.sort(scores), np.sort(expected_scores), atol=1e-3)  # vectors are fp16


@pytest.mark.parametrize("study", list_bundled_studies())
def test_paper_steps_state_every_setting_that_applies(study):
    for step in list_paper_steps(study).values():
        options = step.options
        model = TuningHyperparameters if step.operation == "tune" else Hyperparameters
        augmentations = options.get("augment", "")
        is_applicable = {
            "solver": False,  # follows from `optimiser`
            "encoder_learning_rate": False,  # equals `learning_rate`
            "attention_width": options["pool"] == "gated",
            "patience": options["select_epoch"] != "last",
            "bag_sample": "bag" in options,
            "rotation_degrees": "rotate" in augmentations,
            "hue_jitter": "jitter" in augmentations,
            "text_pooling": "@" in str(options.get("encoder")),
        }
        required = {field.name for field in dataclasses.fields(model) if is_applicable.get(field.name, True)}
        assert required - set(options) == set(), step.name


def test_table_3_takes_four_tunings():
    steps = list_paper_steps("kenyan-food").values()
    assert len([step for step in steps if step.options["table"] == "examples"]) == 4


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        pytest.param("paper-access", {"epochs": 90}, marks=pytest.mark.slow),
        pytest.param("paper-change", {"epochs": 8}, marks=pytest.mark.slow),
        ("paper-gentrifying", {"epochs": 500, "where": "busy OR NOT marked"}),
        pytest.param("paper-dish", {"where": None}, marks=pytest.mark.slow),
    ],
)
def test_paper_variant_learns(paper_data, name, overrides):
    report = run_paper_step(paper_data.store, name, **overrides)
    losses = read_run_table(paper_data.store, f"{name}/curves")["training_loss"].to_pylist()
    assert np.mean(losses[-3:]) < 0.9 * losses[0]
    assert report.metrics["auroc"] > 0.9
