"""The `tune` operation: fine-tunes encoders together with a head."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from placelens.encoders.loading import choose_device
from placelens.operations._tuning_inputs import embed_frozen_inputs, validate_device_options
from placelens.operations.declaration import Inputs, Options, declare_inputs, guard_writes
from placelens.operations.embed import embed
from placelens.store import Store
from placelens.store.encoders import (
    publish_encoder,
)
from placelens.store.runs import check_run_name, save_run
from placelens.training.experiment import HEAD_VARIANT, fit_variants
from placelens.training.finetuning import TuningJob
from placelens.training.fit_job import FitJob, extract_head_weights
from placelens.training.fold_heads import serialize_run_weights
from placelens.training.hyperparameters import expand_grid
from placelens.training.inputs import ModelInputs
from placelens.training.local_fitting import fit_locally
from placelens.training.preparation import (
    IMPLICIT_COLUMNS,
    prepare_task,
    validate_training_options,
)
from placelens.training.ray_fitting import fit_in_ray_session, should_use_ray
from placelens.training.run_outputs import build_run_outputs
from placelens.training.run_report import RunReport
from placelens.training.split_provenance import build_split_provenance
from placelens.training.splits import SplitRule, parse_split
from placelens.training.subgroups import read_subgroups
from placelens.training.task import Task
from placelens.training.trainable_encoders import EncoderDataset, TrainableEncoders
from placelens.training.trainer import StateDict
from placelens.training.tuned_encoders import (
    build_encoder_notes,
    check_encoder_name,
    describe_trainable_layers,
    save_tuned_encoders,
)
from placelens.training.tuning_hyperparameters import TuningHyperparameters, resolve_tuning_hyperparameters
from placelens.training.tuning_jobs import (
    discard_tuning_checkpoints,
    fit_jobs_locally,
    open_tuning_checkpoints,
    plan_tuning_variants,
)
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress


def _list_inputs(options: Options) -> Inputs:
    return Inputs(
        tracking="columns",
        implicit_columns=IMPLICIT_COLUMNS,
        encoder_use="model",
        reads_photos=True,
        reads_key_columns=True,
        selects_vector_set=not options.get("encoder"),
    )


@declare_inputs(_list_inputs)
@guard_writes
def tune(
    store: Store,
    *,
    label: str,
    name: str,
    table: str = "photos",
    where: str | None = None,
    encoder: str | Sequence[str] | None = None,
    bag: str | None = None,
    covariates: str | Sequence[str] = (),
    weight: str | None = None,
    label_unit: str | None = None,
    kind: str | None = None,
    positive: Any = None,
    difference: str = "absolute",
    split: str = "auto",
    folds: int = 5,
    test_share: float = 0.2,
    block_metres: float | None = None,
    buffer_metres: float | None = None,
    by: str | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    baselines: bool = True,
    seed: int = 0,
    precision: str = "auto",
    ray: bool | None = None,
    workers: int | None = None,
    device: str = "auto",
    memory_gb: float = 4,
    overwrite: bool = False,
    progress: ProgressCallback = discard_progress,
    pool: str | None = None,
    hidden: int | None = None,
    attention_width: int | None = None,
    members: int | None = None,
    dropout: float | None = None,
    weight_decay: float | None = None,
    label_smoothing: float | None = None,
    class_weight: str | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    patience: int | None = None,
    validation_share: float | None = None,
    unfreeze: str | None = None,
    augment: str | None = None,
    optimiser: str | None = None,
    momentum: float | None = None,
    encoder_learning_rate: float | None = None,
    bag_sample: int | None = None,
    warm_start: bool | None = None,
    decision_rule: str | None = None,
    decay_epochs: int | None = None,
    weight_averaging: bool | None = None,
    select_epoch: str | None = None,
    standardise: bool | None = None,
    initialisation: str | None = None,
    loss: str | None = None,
    calibrate: bool | None = None,
    rotation_degrees: float | None = None,
    hue_jitter: float | None = None,
    warmup_steps: int | None = None,
    encoder_mode: str | None = None,
    photos_per_pass: int | None = None,
    text_pooling: str | None = None,
) -> RunReport:
    """Fine-tune encoders together with a head, and store the run and the new encoder.

    The task's rows are first embedded with the frozen encoder, if they have no vectors yet. After an
    interruption, the same call resumes from its last checkpoint.

    Parameters
    ----------
    store : Store
        The store to read from and write to.
    label : str
        The column to predict.
    name : str
        The name of both the run and the new encoder.
    table : str, default "photos"
        A table of photos or of pairs.
    where : str, optional
        An SQL predicate that selects the rows.
    encoder : str or sequence of str, optional
        The encoders or vector sets to start from: one for photos, one for captions (such as
        "bert@caption"), or one of each. Defaults to the table's vector set, or else "siglip2".
    bag : str, optional
        A column whose rows with equal values are pooled into one example.
    covariates : str or sequence of str, optional
        Columns that the head takes in addition to the vectors.
    weight, label_unit : str, optional
        The columns of sample weights and of the label's unit, as for `train`.
    kind : {"classes", "number"}, optional
        Classification or regression. By default it is inferred from the label's values.
    positive : object, optional
        The positive class of a binary label.
    difference : {"absolute", "signed"}, default "absolute"
        How the vectors of a pair are subtracted.
    split : str, default "auto"
        A split as for `train`, such as "holdout", "kfold", "group-holdout:COLUMN", "column:COLUMN" or
        "same:RUN". "auto" is a hold-out. With several folds, the first fold's encoder and head are stored.
    folds : int, default 5
        The number of folds of a cross-validation.
    test_share : float, default 0.2
        The fraction that a hold-out tests, from 0.01 to 0.9.
    block_metres : float, optional
        The size of a spatial split's blocks.
    buffer_metres : float, optional
        The gap between test and training rows, as for `train`.
    by : str, optional
        A column for each of whose values the held-out metrics are also reported.
    grid : mapping of str to sequence, optional
        Candidate values for any of the parameters from `pool` on. The validation rows select among them.
    baselines : bool, default True
        Whether to fit the baselines too, including the head on the frozen vectors.
    seed : int, default 0
        The seed of the split, the initial weights, the batches and the augmentations.
    precision : {"auto", "fp32", "bf16", "fp16"}, default "auto"
        The precision of training. "auto" uses mixed precision where the device supports it.
    ray : bool, optional
        Whether to use Ray Train. By default it is used if `workers` is given, or in a Ray job.
    workers : int, optional
        The number of Ray Train workers.
    device : {"auto", "cpu", "cuda", "mps", "xpu"}, default "auto"
        The device to train on. Ray supports only the first three.
    memory_gb : float, default 4
        Each worker's memory for decoded photos and the frozen layers' outputs.
    overwrite : bool, default False
        Whether to replace an existing run and encoder called `name`.
    progress : callable, optional
        Called with the stage's name, the completed count, and the total or None.
    pool : {"none", "mean", "max", "gated"}, optional
        How a bag's rows are pooled. Defaults to "gated" with `bag`, and otherwise "none".
    hidden : int, optional
        The width of the hidden layer; 0 gives a linear head. Defaults to 128 for bags and pairs, else 0.
    attention_width : int, optional
        The width of gated attention. Defaults to 32 for small tasks, and otherwise 128.
    members : int, optional
        Only 1 is allowed: an ensemble's members would share an encoder trained on their validation rows.
    dropout : float, optional
        The head's dropout rate, from 0 to below 0.99. Defaults to 0.5, or less for short vectors.
    weight_decay : float, optional
        The optimiser's weight decay. Defaults to 0.01.
    label_smoothing : float, optional
        From 0 to below 1. Defaults to 0.05.
    class_weight : {"balanced", "none"}, optional
        How the loss weights the classes. Defaults to "none".
    learning_rate : float, optional
        The head's learning rate, and if given also the encoder's. Defaults to a quarter of `train`'s.
    batch_size : int, optional
        Defaults to 32 rows or 8 bags.
    epochs : int, optional
        The maximum number of epochs. Defaults to 8.
    patience : int, optional
        The number of epochs without improvement after which training stops. Defaults to `epochs` if that
        is given, and otherwise 3.
    validation_share : float, optional
        The fraction of the training examples used for validation, from 0 to 0.5. Defaults to 0.15.
    unfreeze : str, optional
        "all", the name of the first trainable layer, or the fraction of the last layers to train. With a
        comma-separated list, each encoder uses the first item that applies. Defaults to "0.25".
    augment : str, optional
        "none", or a comma-separated list of "crop", "resized_crop", "flip", "rotate" and "jitter".
        Defaults to "flip", or for pairs "crop,flip,jitter".
    optimiser : {"auto", "adamw", "adam", "sgd"}, optional
        Any but "auto" applies to every parameter. Defaults to "adamw" with `learning_rate`, else "auto".
    momentum : float, optional
        SGD's momentum, or Adam's first beta. Defaults to 0.9.
    encoder_learning_rate : float, optional
        Defaults to `learning_rate` if that is given. Otherwise it is 2e-5 for a transformer, and 1% of the
        trainable filters' root mean square for a convolutional network.
    bag_sample : int, optional
        The number of rows sampled from each bag in each epoch. Defaults to 0, which uses all.
    warm_start : bool, optional
        Whether the head is first fitted on the frozen vectors. Defaults to True.
    decision_rule, select_epoch, initialisation, loss : str, optional
        As for `train`.
    decay_epochs : int, optional
        As for `train`.
    weight_averaging, standardise, calibrate : bool, optional
        As for `train`.
    rotation_degrees, hue_jitter : float, optional
        The maximum angle of "rotate" (15), and the maximum hue shift of "jitter" in turns (0.03).
    warmup_steps : int, optional
        The number of steps over which the learning rates rise linearly. Defaults to 10.
    encoder_mode : {"eval", "train"}, optional
        "train" enables the encoders' dropout and batch statistics, as `model.train()`. Defaults to "eval".
    photos_per_pass : int, optional
        The maximum size of a forward pass. Defaults to what fits in memory, or 64 in training mode.
    text_pooling : {"auto", "pooler"}, optional
        "pooler" uses BERT's pooler output. Defaults to "auto", the pooling of `embed`.

    Returns
    -------
    RunReport
        The run's metrics, baselines and settings. Its `tuning` field describes the trained layers.

    Examples
    --------
    >>> store = placelens.open("food")
    >>> report = placelens.tune(store, label="dish", encoder="resnet18", name="dishes")
    >>> result = placelens.embed(store, encoder="dishes")
    """
    check_run_name(store, name, overwrite=overwrite)
    validate_training_options(seed, workers, memory_gb)
    use_ray = should_use_ray(ray, workers)
    validate_device_options(device, precision, use_ray=use_ray)
    hyperparameters = {
        "pool": pool,
        "hidden": hidden,
        "attention_width": attention_width,
        "members": members,
        "dropout": dropout,
        "weight_decay": weight_decay,
        "label_smoothing": label_smoothing,
        "class_weight": class_weight,
        "learning_rate": learning_rate,
        "batch_size": batch_size,
        "epochs": epochs,
        "patience": patience,
        "validation_share": validation_share,
        "unfreeze": unfreeze,
        "augment": augment,
        "optimiser": optimiser,
        "momentum": momentum,
        "encoder_learning_rate": encoder_learning_rate,
        "bag_sample": bag_sample,
        "warm_start": warm_start,
        "decision_rule": decision_rule,
        "decay_epochs": decay_epochs,
        "weight_averaging": weight_averaging,
        "select_epoch": select_epoch,
        "standardise": standardise,
        "initialisation": initialisation,
        "loss": loss,
        "calibrate": calibrate,
        "rotation_degrees": rotation_degrees,
        "hue_jitter": hue_jitter,
        "warmup_steps": warmup_steps,
        "encoder_mode": encoder_mode,
        "photos_per_pass": photos_per_pass,
        "text_pooling": text_pooling,
    }
    grid_points = expand_grid(hyperparameters, grid or {}, TuningHyperparameters)
    rule = SplitRule(
        *parse_split(split, store.list_columns(table)),
        folds,
        test_share,
        block_metres,
        once=True,
        buffer_metres=buffer_metres,
    )
    task = Task(
        table=table,
        label=label,
        where=where,
        bag=bag,
        covariates=as_list(covariates),
        kind=kind,
        difference=difference,
        weight=weight,
        label_unit=label_unit,
    )
    check_encoder_name(store, name)
    embed_rows = partial(embed, ray=ray, device=device, progress=progress)
    inputs = embed_frozen_inputs(store, task, as_list(encoder), name, embed_rows)

    prepared = prepare_task(store, task, inputs, rule, positive, seed, memory_gb)
    subgroups = read_subgroups(
        store, table, by, prepared.dataset.rows["id"], prepared.dataset.row_unit_indices
    )
    candidates = [resolve_tuning_hyperparameters(point, **prepared.task_size) for point in grid_points]
    if len(set(candidates)) > 1 and any(candidate.validation_share == 0 for candidate in candidates):
        raise PlacelensError("--grid selects by the validation rows, but --validation-share is 0.")
    ids = [prepared.dataset.rows[column] for column in inputs.id_columns]
    datasets = [EncoderDataset.from_vector_set(store, vector_set, ids) for vector_set in inputs.vector_sets]
    progress("Loading", 0, None)
    encoders = TrainableEncoders(datasets, torch.device("cpu"))
    distinct_models = {(settings.unfreeze, settings.text_pooling): settings for settings in candidates}
    layers = {key: describe_trainable_layers(encoders, settings) for key, settings in distinct_models.items()}

    jobs = plan_tuning_variants(
        prepared, grid_points, candidates, datasets, precision=precision, baselines=baselines
    )
    tuning_jobs = {variant: folds for variant, folds in jobs.items() if isinstance(folds[0][0], TuningJob)}
    frozen_jobs = {variant: folds for variant, folds in jobs.items() if variant not in tuning_jobs}
    checkpoints = open_tuning_checkpoints(store, name, jobs[HEAD_VARIANT], datasets, precision)

    def fit_tuning_jobs(jobs: list[FitJob]) -> list[StateDict]:
        if use_ray:
            return fit_in_ray_session(store, checkpoints, jobs, workers, device, progress, use_all_cores=True)
        return fit_jobs_locally(checkpoints, jobs, torch.device(choose_device(device)), progress)

    variants = fit_variants(tuning_jobs, fit_tuning_jobs)
    if frozen_jobs:
        variants |= fit_variants(frozen_jobs, partial(fit_locally, progress=discard_progress))
    selected_index = variants[HEAD_VARIANT].select_candidate(0)
    result = variants[HEAD_VARIANT].get_selected_results()[0]
    report, tables = build_run_outputs(
        prepared,
        name,
        variants,
        variants[HEAD_VARIANT].jobs[0][selected_index],
        baselines=baselines,
        subgroups=subgroups,
    )
    selected_settings = list(dict.fromkeys(candidates))[selected_index]
    encoders.set_text_pooling(selected_settings.text_pooling)
    for trainable in encoders.encoders:
        weights = checkpoints.read_encoder_weights(selected_index, trainable.dataset.encoder_config.modality)
        trainable.model.load_state_dict(weights, strict=False)

    check_run_name(store, name, overwrite=overwrite)  # another process may have taken it during training
    split_provenance = build_split_provenance(
        store, prepared.dataset, inputs, rule, prepared.split, np.asarray(result["validation"])
    )
    tuned_sets = save_tuned_encoders(store, name, encoders, inputs, split_provenance)
    entries_by_modality = {
        "text" if tuned.text_column else "photo": {"encoder": tuned.encoder, "dimensions": tuned.dimensions}
        for tuned in tuned_sets
    }
    removed_sets = publish_encoder(store, name, entries_by_modality)
    report = replace(
        report,
        inputs=ModelInputs(tuned_sets, inputs.is_paired).to_record(),
        tuning={
            "frozen": inputs.to_record()["sets"],
            "layers": layers[selected_settings.unfreeze, selected_settings.text_pooling],
        },
        notes=report.notes + build_encoder_notes(report.split["folds"], removed_sets),
    )
    head_weights = serialize_run_weights(extract_head_weights(result))
    save_run(store, name, asdict(report), head_weights, tables, overwrite=overwrite)
    discard_tuning_checkpoints(store, name)
    return report
