"""The `train` operation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from placelens.operations.declaration import Inputs, Options, declare_inputs, guard_writes
from placelens.store import Store
from placelens.store.runs import check_run_name, open_run, save_run
from placelens.training.chaining import make_upstream_job_factory
from placelens.training.experiment import (
    FINAL_VARIANT,
    HEAD_VARIANT,
    find_caption_sources,
    fit_variants,
    list_jobs,
    plan_variants,
)
from placelens.training.fit_job import extract_head_weights
from placelens.training.fold_heads import HeadWeights, serialize_run_weights
from placelens.training.hyperparameters import expand_grid, resolve_hyperparameters
from placelens.training.inputs import resolve_inputs_by_fingerprint, resolve_inputs_by_name
from placelens.training.local_fitting import fit_locally
from placelens.training.preparation import (
    IMPLICIT_COLUMNS,
    PreparedTask,
    prepare_task,
    validate_training_options,
)
from placelens.training.ray_fitting import fit_with_ray, is_small_workload, should_use_ray
from placelens.training.run_outputs import build_run_outputs
from placelens.training.run_record import read_run_record
from placelens.training.run_report import RunReport
from placelens.training.split_builder import make_split
from placelens.training.splits import Split, SplitRule, parse_split
from placelens.training.subgroups import read_subgroups
from placelens.training.task import Task
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress


def _list_inputs(options: Options) -> Inputs:
    return Inputs(
        tracking="columns",
        implicit_columns=IMPLICIT_COLUMNS,
        reads_key_columns=True,
        selects_vector_set=not (options.get("encoder") or options.get("from_run")),
    )


@declare_inputs(_list_inputs)
@guard_writes
def train(
    store: Store,
    *,
    label: str,
    name: str,
    table: str = "photos",
    where: str | None = None,
    encoder: str | Sequence[str] | None = None,
    from_run: str | None = None,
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
    ray: bool | None = None,
    workers: int | None = None,
    device: str = "auto",
    memory_gb: float = 1,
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
    decision_rule: str | None = None,
    solver: str | None = None,
    optimiser: str | None = None,
    momentum: float | None = None,
    decay_epochs: int | None = None,
    weight_averaging: bool | None = None,
    select_epoch: str | None = None,
    standardise: bool | None = None,
    initialisation: str | None = None,
    loss: str | None = None,
    calibrate: bool | None = None,
) -> RunReport:
    """Fit a head on stored vectors, evaluate it and its baselines on held-out rows, and store the run.

    The parameters from `pool` on are hyperparameters, for which None selects the default. Some defaults
    differ for a *small* task, which has at most 3 million vector values (rows times dimensions).

    Parameters
    ----------
    store : Store
        The store that has the table and its vectors.
    label : str
        The column to predict.
    name : str
        The name of the new run: at most 100 letters, digits or ``_ . @ + = -``.
    table : str, default "photos"
        The table to train on. In a table with `before_id` and `after_id`, each row is a pair of photos.
    where : str, optional
        An SQL predicate that selects the rows.
    encoder : str or sequence of str, optional
        The vector sets to concatenate. By default, the table's only applicable set.
    from_run : str, optional
        A run whose hidden layer is the input, instead of `encoder`. It is refitted in every fold.
    bag : str, optional
        A column whose values group rows into bags. Each bag has one label and gets one prediction.
    covariates : str or sequence of str, optional
        Columns that are added linearly at the output.
    weight : str, optional
        A column of sample weights, which apply to the fit and to the metrics. A bag has the mean of its rows.
    label_unit : str, optional
        The column by whose values the label was assigned, such as a tract id. No split separates rows that
        share a value. By default it is inferred from the label's join, or from a region column within which
        the label is constant. "id" declares that each row was labelled individually.
    kind : {"classes", "number"}, optional
        Classification or regression. By default, text, booleans and integers with up to 20 distinct values
        are classes.
    positive : object, optional
        With two classes, the one whose recall is reported. By default true, the larger number or the rarer
        string.
    difference : {"absolute", "signed"}, default "absolute"
        How the difference of a pair's vectors is computed. With `from_run`, that run's value is used.
    split : str, default "auto"
        One of "auto", "kfold", "holdout", "spatial", "spatial-holdout", "group:COLUMN",
        "group-holdout:COLUMN", "leave-out:COLUMN", "column:COLUMN", "test:PREDICATE" and "same:RUN".
        "auto" is "spatial" if the table has `lat` and `lon`, and otherwise "kfold".
    folds : int, default 5
        The number of cross-validation folds, from 2 to 200.
    test_share : float, default 0.2
        The fraction that a hold-out split tests, from 0.01 to 0.9.
    block_metres : float, optional
        The side of a spatial block, at least 1. By default, the largest that gives balanced folds.
    buffer_metres : float, optional
        Rows or bags within this distance of a test fold are left out of its training data. By default,
        spatial splits use the range of the label's spatial autocorrelation, limited so that half of the
        training data remains. 0 turns the buffer off.
    by : str, optional
        A column with at most 200 values. The held-out metrics are also reported for each of them.
    grid : mapping of str to sequence, optional
        Candidate values by hyperparameter, with at most 1,000 combinations. Each fold selects a combination
        by its validation loss.
    baselines : bool, default True
        Whether to fit the baselines. Without them there is no verdict, and only the majority baseline.
    seed : int, default 0
        The seed of the split and of training, from 0 to 2**32 - 1.
    ray : bool, optional
        Whether to use Ray Train. By default it is used if `workers` is set, or for a large task in a Ray job.
    workers : int, optional
        The number of Ray workers that share each batch, at least 1.
    device : {"auto", "cpu"}, default "auto"
        "auto" gives Ray workers GPUs if there are enough.
    memory_gb : float, default 1
        The memory budget for vectors. Vectors that exceed it are read from the store batch by batch.
    overwrite : bool, default False
        Whether to replace an existing run called `name`.
    progress : callable, optional
        Called as ``progress(stage, completed, total)``.
    pool : {"none", "mean", "max", "gated"}, optional
        How a bag's rows are pooled. The default is "gated" with `bag`. Without `bag` it must be "none".
    hidden : int, optional
        The width of the hidden layer, from 0 (linear) to 65,536. By default 128 for bags and pairs, else 0.
    attention_width : int, optional
        The width of each member's attention layer, from 1 to 4,096. By default 32 if small, else 128.
    members : int, optional
        The number of heads in the ensemble, from 1 to 20. By default 5 if small, else 1.
    dropout : float, optional
        The dropout probability, from 0 to below 0.99. By default dimensions / 320, at most 0.5.
    weight_decay : float, optional
        The weight decay, from 0 to below 100. By default 0.01.
    label_smoothing : float, optional
        The label smoothing of the cross-entropy, from 0 to below 1. By default 0.05.
    class_weight : {"balanced", "none"}, optional
        "balanced" weights classes by their inverse frequency. By default "none".
    learning_rate : float, optional
        The learning rate, from 1e-9 to below 10. By default 0.04 / sqrt(dimensions).
    batch_size : int, optional
        Rows or bags per step, from 1 to 1,000,000. By default 1/32 of them, within 32 to 1,024.
    epochs : int, optional
        The maximum number of epochs, from 1 to 100,000. By default 40 if small, else 20.
    patience : int, optional
        The number of epochs without improvement after which training stops, from 1 to 100,000. By default
        about 150 steps, within 4 to 25 epochs.
    validation_share : float, optional
        With one or two members, the fraction of the training data that each validates on, from 0 to below
        0.51. By default 0.15.
    decision_rule : {"most_probable", "balanced"}, optional
        "balanced" predicts the class with the highest probability relative to its training frequency. By
        default "most_probable", or "balanced" if `class_weight` is.
    solver : {"direct", "blend", "gradient"}, optional
        "direct" solves a linear head to convergence, with an L2 penalty selected on validation data. "blend"
        averages that head with the network, and "gradient" uses gradient descent alone. By default "gradient"
        with any option of gradient descent or several `workers`, else "direct" if linear, else "blend".
    optimiser : {"auto", "adamw", "adam", "sgd"}, optional
        Any but "auto" applies to every parameter. By default "adamw" with `learning_rate`, else "auto".
    momentum : float, optional
        The momentum of SGD, or the first beta of Adam. By default 0.9.
    decay_epochs : int, optional
        The learning rate is divided by 10 after every so many epochs. By default 0, a constant rate.
    weight_averaging : bool, optional
        Whether to validate and keep a moving average of the weights. By default true.
    select_epoch : {"loss", "accuracy", "last"}, optional
        Keeps the epoch with the best validation loss, the default, or accuracy, or the last epoch.
    standardise : bool, optional
        Whether vectors are standardised and clipped. By default true.
    initialisation : {"zeros", "pytorch"}, optional
        The initial output layer and biases: zeros, the default, or as ``torch.nn.Linear`` draws them.
    loss : {"softmax", "sigmoid"}, optional
        "sigmoid" is one logit with binary cross-entropy, for two classes. By default "softmax".
    calibrate : bool, optional
        Whether probabilities are calibrated on the validation rows. By default true.

    Returns
    -------
    RunReport
        The run's options, held-out metrics, baselines and notes.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> report = placelens.train(store, label="dish", name="dish")
    >>> accuracy = report.metrics["accuracy"]

    Predict one label per census tract, and select the dropout on validation data:

    >>> report = placelens.train(
    ...     store, label="low_access", name="access", bag="GEOID", grid={"dropout": [0, 0.5]}
    ... )
    """
    check_run_name(store, name, overwrite=overwrite)
    validate_training_options(seed, workers, memory_gb)
    if device not in ("auto", "cpu"):
        raise PlacelensError("--device must be auto, which gives Ray workers GPUs if there are any, or cpu.")
    if from_run and encoder:
        raise PlacelensError("--from-run uses that run's vector sets. Leave out --encoder.")
    if solver is None and workers is not None and workers > 1:
        solver = "gradient"  # only gradient descent divides a fit among workers
    overrides = {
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
        "decision_rule": decision_rule,
        "solver": solver,
        "optimiser": optimiser,
        "momentum": momentum,
        "decay_epochs": decay_epochs,
        "weight_averaging": weight_averaging,
        "select_epoch": select_epoch,
        "standardise": standardise,
        "initialisation": initialisation,
        "loss": loss,
        "calibrate": calibrate,
    }
    combinations = expand_grid(overrides, grid or {})
    if len(combinations) > 1 and any(values.get("validation_share") == 0 for values in combinations):
        raise PlacelensError("--grid selects by validation loss, so --validation-share must be above 0.")
    split_kind, split_argument = parse_split(split, store.list_columns(table))
    rule = SplitRule(
        split_kind,
        split_argument,
        folds=folds,
        test_share=test_share,
        block_metres=block_metres,
        buffer_metres=buffer_metres,
    )
    upstream_run = read_run_record(open_run(store, from_run)) if from_run else None
    task = Task(
        table=table,
        label=label,
        where=where,
        bag=bag,
        covariates=as_list(covariates),
        kind=kind,
        difference=upstream_run.task.difference if upstream_run else difference,
        weight=weight,
        label_unit=label_unit,
    )
    if upstream_run:
        inputs = resolve_inputs_by_fingerprint(store, table, upstream_run.inputs)
    else:
        inputs = resolve_inputs_by_name(store, table, as_list(encoder))

    prepared = prepare_task(store, task, inputs, rule, positive=positive, seed=seed, memory_gb=memory_gb)
    dataset = prepared.dataset
    subgroups = read_subgroups(store, table, by, dataset.rows["id"], dataset.row_unit_indices)
    jobs = plan_variants(
        dataset,
        [resolve_hyperparameters(combination, **prepared.task_size) for combination in combinations],
        prepared.split,
        _make_random_split(prepared),
        baselines=baselines,
        seed=seed,
        memory=prepared.memory_budget_bytes,
        upstream_job_factory=make_upstream_job_factory(store, upstream_run, prepared)
        if upstream_run
        else None,
        fitted=prepared.encoder_trained_mask,
        caption_sources=find_caption_sources(inputs),
    )
    if should_use_ray(ray, workers, is_small=is_small_workload(list_jobs(jobs))):
        fit_on_workers = partial(fit_with_ray, store=store, workers=workers, device=device, progress=progress)
        variants = fit_variants(jobs, fit_on_workers)
    else:
        variants = fit_variants(jobs, partial(fit_locally, progress=progress))

    saved_variant = variants.get(FINAL_VARIANT, variants[HEAD_VARIANT])
    saved_job = saved_variant.jobs[0][saved_variant.select_candidate(0)]
    report, tables = build_run_outputs(
        prepared, name, variants, saved_job, baselines=baselines, subgroups=subgroups
    )
    report = replace(report, from_run=from_run)
    head = variants[HEAD_VARIANT]
    fold_heads = [
        HeadWeights(head.jobs[fold][head.select_candidate(fold)].shape, extract_head_weights(result))
        for fold, result in enumerate(head.get_selected_results())
        if FINAL_VARIANT in variants
    ]
    weights = serialize_run_weights(extract_head_weights(saved_variant.get_selected_results()[0]), fold_heads)
    save_run(store, name, asdict(report), weights, tables, overwrite=overwrite)
    return report


def _make_random_split(prepared: PreparedTask) -> Split | None:
    """Return the non-spatial counterpart of a spatial split, and None for other splits."""
    split = prepared.split
    if prepared.encoder_trained_mask is not None:  # it would test units that the tuned encoder has seen
        return None
    if split.kind == "spatial":
        rule = SplitRule("kfold", folds=len(split.fold_names))
    elif split.kind == "spatial-holdout":
        rule = SplitRule("holdout", test_share=prepared.split_rule.test_share)
    else:
        return None
    return make_split(prepared.dataset, rule, split.leakage_groups, seed=prepared.seed, notes=[])
