"""Expands a study's variant into steps, with interpolated settings, unrolled grids and absolute paths."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from placelens.encoders.registry import DEFAULT_ENCODER, get_short_name
from placelens.formats.tables import is_table
from placelens.reporting.display_names import DisplayNames, describe_display_error
from placelens.studies.cache import compute_digest
from placelens.studies.settings import StudySettings, to_json_compatible
from placelens.studies.spec import StepSpec, StudyFile, StudyKeyError, describe_unknown_name, find_root_cause
from placelens.utils.iteration import as_list

STUDY_OPERATIONS = (
    *("add", "sample", "collect", "embed", "join", "derive", "pair", "duplicates", "index", "train", "tune"),
    *("evaluate_run", "predict", "detect", "confusions", "explain", "trends", "export", "report"),
    *("export_run", "import_run"),
    *("cluster_photos", "score_concepts"),
    *("aggregate_columns", "find_label_errors"),
    *("apply_function", "measure_quality", "segment_photos", "train_segmenter", "cut_panoramas"),
)
TRAINING_OPERATIONS = ("train", "tune")
_PATH_OPTIONS = ("source", "out", "moved_from", "run_store", "label_file", "images", "masks")
_PATH_OR_NAME_OPTIONS = (
    *("encoder", "model", "mask", "crosswalk", "expression", "pair_list"),
    *("region", "roads", "tracts", "points", "keywords", "function"),
)
_UNREAD_PATH_OPTIONS = ("out", "moved_from", "label_file")
# These affect how a step runs, and not its result.
_EXECUTION_OPTIONS = ("workers", "device", "ray", "memory_gb", "connections", "rate", "thread_safe")
_MAX_STEPS = 1_000


@dataclass(frozen=True)
class Step:
    """One call of an operation, with its final options."""

    name: str
    key: str  # in [steps]; the steps of a grid share it
    operation: str
    about: str
    options: dict[str, Any]
    files: list[str] = field(default_factory=list)  # the input files that the options name
    grid_values: tuple[str, ...] = ()  # its value on each axis of the grid

    @cached_property
    def id(self) -> str:
        """The cache key. Steps with the same operation and options share it, in any variant of any study."""
        options = [(name, value) for name, value in self.options.items() if name not in _EXECUTION_OPTIONS]
        return compute_digest([self.operation, sorted(options)])


def import_operation(name: str) -> Callable[..., Any]:
    """Returns an operation's function without the public API's wrapper. The import can take seconds."""
    return getattr(import_module(f"placelens.operations.{name}"), name)


def expand_steps(file: StudyFile, variant: str, settings: StudySettings) -> list[Step]:
    """Returns the enabled steps of `variant` in file order, with one step for each point of a grid."""
    steps: dict[str, Step] = {}
    specs: dict[str, StepSpec] = {}
    for key, declared_spec in file.study.steps.items():
        spec = specs[key] = _apply_inheritance(key, declared_spec, specs)
        spec = spec.model_copy(update={"verb": spec.verb.replace("-", "_")})  # as a command is spelled
        _validate_spec(key, spec, file)
        if spec.verb == "report":
            spec = _add_display_names(key, spec, file)
        if not _is_enabled(key, spec, variant, settings):
            continue
        for grid_point in _iterate_grid_points(key, spec, settings):
            step = _build_step(key, spec, grid_point, settings, file.directory)
            if step.name in steps:
                raise StudyKeyError(
                    f"steps.{key}", f"two steps are called {step.name!r}. Change a name or a value."
                )
            steps[step.name] = step
            _check_step_count(f"steps.{key}", len(steps))
    return list(steps.values())


def sanitize_run_name(text: str) -> str:
    """Replaces the characters that a run's name cannot contain with underscores."""
    return re.sub(r"[^\w.@+=-]+", "_", text)


def _apply_inheritance(key: str, spec: StepSpec, earlier_specs: Mapping[str, StepSpec]) -> StepSpec:
    """Fills the keys that `spec` omits from the step that its `like` names."""
    if not spec.like:
        return spec
    if spec.like not in earlier_specs:
        message = describe_unknown_name("earlier step", spec.like, earlier_specs)
        raise StudyKeyError(f"steps.{key}.like", message)
    inherited = earlier_specs[spec.like].model_dump(exclude={"about", "each", "name", "out"})
    return StepSpec(**(inherited | spec.model_dump(exclude_unset=True)))


def _validate_spec(key: str, spec: StepSpec, file: StudyFile) -> None:
    if spec.verb not in STUDY_OPERATIONS:
        message = describe_unknown_name("verb for a study", spec.verb, STUDY_OPERATIONS)
        raise StudyKeyError(f"steps.{key}.verb", message)
    for variant in spec.variants:
        if variant not in file.study.variants:
            message = describe_unknown_name("variant", variant, file.study.variants)
            raise StudyKeyError(f"steps.{key}.variants", message)


def _add_display_names(key: str, spec: StepSpec, file: StudyFile) -> StepSpec:
    """Merges the study's [display] into a report step. The step's own `display` takes precedence."""
    display = file.study.display.model_dump(exclude_defaults=True)
    try:
        step_display = DisplayNames.model_validate((spec.model_extra or {}).get("display", {}))
    except ValidationError as error:
        key_path, message = describe_display_error(find_root_cause(error))
        raise StudyKeyError(f"steps.{key}.{key_path}", message) from error
    for section, names in step_display.model_dump(exclude_defaults=True).items():
        display[section] = display.get(section, {}) | names
    return spec.model_copy(update={"display": display})


def _check_step_count(key_path: str, step_count: int) -> None:
    if step_count > _MAX_STEPS:
        raise StudyKeyError(key_path, f"a study can have at most {_MAX_STEPS:,} steps.")


def _is_enabled(key: str, spec: StepSpec, variant: str, settings: StudySettings) -> bool:
    """Evaluates the step's `variants`, `when` and `unless`."""
    return (
        variant in (spec.variants or [variant])
        and all(settings.resolve_setting(name, f"steps.{key}.when") for name in as_list(spec.when))
        and not any(settings.resolve_setting(name, f"steps.{key}.unless") for name in as_list(spec.unless))
    )


def _iterate_grid_points(key: str, spec: StepSpec, settings: StudySettings) -> Iterator[dict[str, Any]]:
    """Yields every combination of the values in `each`. A step without `each` has one empty point."""
    axes = {
        name: as_list(settings.interpolate_value(to_json_compatible(values), f"steps.{key}.each.{name}"))
        for name, values in spec.each.items()
    }
    _check_step_count(f"steps.{key}.each", math.prod(map(len, axes.values())))
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def _build_step(
    key: str, spec: StepSpec, grid_point: dict[str, Any], settings: StudySettings, study_directory: Path
) -> Step:
    raw_options = to_json_compatible(
        {name.replace("-", "_"): value for name, value in (spec.model_extra or {}).items()}
    )
    options = settings.merge_values(grid_point).interpolate_value(raw_options, f"steps.{key}")
    input_files = []
    for option in options.keys() & {*_PATH_OPTIONS, *_PATH_OR_NAME_OPTIONS}:
        # A path from the command line is relative to the working directory, as in any other command.
        is_from_caller = settings.merge_values(spec.each).is_caller_provided(raw_options.get(option))
        base_directory = Path.cwd() if is_from_caller else study_directory
        values = []
        for raw_value in as_list(options[option]):
            value, path = _resolve_path(spec.verb, option, raw_value, base_directory)
            values.append(value)
            if path is not None and option not in _UNREAD_PATH_OPTIONS:
                input_files.append(path)
        options[option] = values if isinstance(options[option], list) else values[0]

    grid_labels = {axis: _format_grid_value(value) for axis, value in grid_point.items()}
    name = sanitize_run_name("-".join([key, *grid_labels.values()]))
    if spec.verb in (*TRAINING_OPERATIONS, "import_run"):
        options.setdefault("name", name)
    if spec.verb == "embed":  # without `encoder`, it would continue whichever set the store has
        options = {"encoder": DEFAULT_ENCODER} | options
    if spec.verb == "cluster_photos":  # kept clusters would depend on which rows an earlier run had
        options = {"refit": True} | options
    about = settings.merge_values(grid_labels).interpolate_value(spec.about, f"steps.{key}.about")
    return Step(
        name=name,
        key=key,
        operation=spec.verb,
        about=str(about),
        options=options,
        files=sorted(input_files),
        grid_values=tuple(grid_labels.values()),
    )


def _format_grid_value(value: Any) -> str:
    """Returns the value as it appears in a step's name. A checkpoint's path is shortened to its name."""
    text = str(value)
    return get_short_name(os.path.abspath(text)) if os.sep in text else text


def _resolve_path(operation: str, option: str, value: Any, base_directory: Path) -> tuple[Any, str | None]:
    """Returns `value` with any path in it made absolute, and that path, or None if the step uses no file."""
    if not isinstance(value, str) or value.startswith("column:"):
        return value, None
    if option == "function":  # FILE.py:FUNCTION, or MODULE:FUNCTION, whose module may be beside the study
        module, _, attribute = value.rpartition(":")
        file = os.path.normpath(base_directory / os.path.expanduser(module.removesuffix(".py") + ".py"))
        is_file = module.endswith(".py") or os.path.isfile(file)
        return (f"{file}:{attribute}", file) if is_file else (value, None)
    prefix = suffix = ""
    path = value
    if option == "encoder" and (match := re.fullmatch(r"(timm:[\w.]+=)?(.+?)(@[^@/]+)?", value)):
        prefix, path, suffix = match.groups("")
    absolute_path = path if "://" in path else os.path.normpath(base_directory / os.path.expanduser(path))
    is_path = (
        option in _PATH_OPTIONS
        or prefix
        or is_table(path)
        or path.endswith(".toml")
        or (re.search(r"[./]", path) and os.path.exists(absolute_path))
    )
    if not is_path:
        return value, None
    if option == "encoder" and (suffix or operation not in ("embed", "tune")):
        return get_short_name(absolute_path) + suffix, None  # the vector set that this checkpoint fills
    return prefix + absolute_path, absolute_path
