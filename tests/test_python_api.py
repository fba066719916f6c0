"""The names that `placelens` exports, and the wrapper that adapts operations to Python callers."""

import ast
import dataclasses
import inspect
import pickle
import subprocess
import sys
import tomllib
import typing
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.main import get_command

import placelens
from placelens import PlacelensError, PlacelensWarning
from placelens._python_api import translate_options
from placelens.cli import app, main
from placelens.operations.export import export
from tests.ray_cluster import REPOSITORY

FUNCTION_NAMES = [name for name in placelens.__all__ if name[0].islower()]


@pytest.fixture
def partly_embedded_store(store, tmp_path):
    """A store with two rows, of which one has a vector, so that `export` with `encoder` has a note."""
    vectors = pa.array([[1.0, 0.0]], pa.list_(pa.float32(), 2))
    pq.write_table(pa.table({"id": ["a"], "dish": ["ugali"], "vector": vectors}), tmp_path / "first.parquet")
    pq.write_table(pa.table({"id": ["b"], "dish": ["pilau"]}), tmp_path / "second.parquet")
    placelens.add(store, tmp_path / "first.parquet", vectors="imported")
    placelens.add(store, tmp_path / "second.parquet")
    return store


def test_dir_lists_public_names_without_loading_them():
    script = (
        "import sys, placelens; assert dir(placelens) == sorted(placelens.__all__); "
        "print({'numpy', 'pyarrow', 'typer', 'placelens.operations'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_help_works_without_extras():
    extras = ["fastapi", "matplotlib", "nncf", "osmnx", "prometheus_client", "us", "uvicorn", "wordcloud"]
    script = f"import sys; sys.modules.update(dict.fromkeys({extras})); import placelens; help(placelens)"
    assert "embed(store" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_version_matches_pyproject():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert placelens.__version__ == project["version"]


def test_static_imports_match_lazy_exports():
    modules = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(placelens.__file__).read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for name in set(placelens.__all__) - {"__version__"}:
        implementation = getattr(import_module(modules[name]), name)
        assert inspect.unwrap(getattr(placelens, name)) is inspect.unwrap(implementation)


def test_every_result_type_is_exported():
    for name in FUNCTION_NAMES:
        result_type = typing.get_type_hints(getattr(placelens, name))["return"]
        if dataclasses.is_dataclass(result_type) or result_type.__module__.startswith("placelens"):
            assert getattr(placelens, result_type.__name__) is result_type


def test_wrapper_preserves_signature_docstring_and_pickling():
    assert inspect.signature(placelens.export) == inspect.signature(export)
    assert placelens.export.__doc__ == export.__doc__
    assert pickle.loads(pickle.dumps(placelens.export)) is placelens.export


def test_path_is_accepted_as_store(partly_embedded_store):
    path = Path(partly_embedded_store.uri)
    expected = placelens.status(partly_embedded_store)
    assert expected.tables
    assert placelens.status(path) == placelens.status(str(path)) == placelens.status(store=path) == expected


def test_export_accepts_a_string_as_columns(partly_embedded_store, tmp_path):
    placelens.export(partly_embedded_store, "photos", tmp_path / "out.parquet", columns="dish")
    assert pq.read_schema(tmp_path / "out.parquet").names == ["id", "dish"]


def test_notes_are_warnings_attributed_to_the_caller(partly_embedded_store, tmp_path):
    with pytest.warns(PlacelensWarning) as caught:
        result = placelens.export(partly_embedded_store, "photos", tmp_path / "o.parquet", encoder="imported")
    assert len(result.notes) == 1
    assert [(str(warning.message), warning.filename) for warning in caught] == [(result.notes[0], __file__)]


@pytest.mark.filterwarnings("error::placelens.PlacelensWarning")
def test_command_line_prints_a_note_once_and_does_not_warn(partly_embedded_store, tmp_path, capsys):
    arguments = ["export", "photos", str(tmp_path / "out.parquet"), "--encoder", "imported"]
    with pytest.raises(SystemExit) as exit_info:
        main([*arguments, "--store", partly_embedded_store.uri])
    assert exit_info.value.code == 0
    assert capsys.readouterr().err.count("were left out") == 1


def test_error_names_parameter_in_python_and_option_on_command_line(store):
    with pytest.raises(PlacelensError, match=r"^`vectors`, `moved_from` and `replace=True` take"):
        placelens.add(store, ["a", "b"], replace=True)
    with pytest.raises(SystemExit, match="--vectors, --moved-from and --replace take"):
        main(["add", "a", "b", "--replace", "--store", store.uri])


def test_call_from_a_callback_is_a_python_call(partly_embedded_store, tmp_path):
    def export_failures(*_):
        placelens.export(partly_embedded_store.uri, "failures", tmp_path / "out.csv", encoder="imported")

    with pytest.raises(PlacelensError, match=r"Leave out `encoder`\.$"):
        placelens.add(partly_embedded_store, tmp_path / "second.parquet", on_listed=export_failures)


def test_error_keeps_an_unquoted_path_that_resembles_an_option(tmp_path):
    path = tmp_path / "my --store file"
    path.touch()
    with pytest.raises(PlacelensError) as error_info:
        placelens.status(path)
    assert str(path) in str(error_info.value)
    assert "`store`" in str(error_info.value)


@pytest.mark.parametrize(
    ("operation", "message", "expected"),
    [
        ("train", "--test-share must be 0.9 (see --split).", "`test_share` must be 0.9 (see `split`)."),
        ("train", "Use --split holdout, or --hidden 128.", "Use `split='holdout'`, or `hidden=128`."),
        ("train", "Use --split same:first-run.", "Use `split='same:first-run'`."),
        ("embed", "Add --no-ray, or --as NAME.", "Add `ray=False`, or `name` NAME."),
        ("search", "-k must be at least 1.", "`k` must be at least 1."),
        ("search", "Change --id.", "Change `id`."),
        ("explain", "Change --id.", "Change `ids`."),
        ("pair", "Join with --within, or give --list.", "Join with `within=True`, or give `pair_list`."),
        ("train", "The run's --name and the rows' --label", "The run's `name` and the rows' `label`"),
        ("train", "No 'a --name b'. Change --name.", "No 'a --name b'. Change `name`."),
        ("train", """No "it's --name" or 'a\\' --name "'.""", None),
        ("train", "Run `placelens embed --encoder mine`.", None),
        ("train", "See a--name, /tmp/--name, --name/x, --name.csv and --names.", None),
        ("train", "Try pip install --upgrade, with --json.", None),
    ],
)
def test_translate_options(operation, message, expected):
    assert translate_options(message, operation) == (expected or message)


@pytest.mark.parametrize("argument", ["x --name", Path("x --name"), ["x --name"], {"key": ("x --name",)}])
def test_translate_options_keeps_argument_values(argument):
    assert translate_options("No x --name. Use --name.", "train", [argument]) == "No x --name. Use `name`."


def test_translated_options_are_parameters_of_their_function():
    for command_name, command in get_command(app).commands.items():
        name = command_name.replace("-", "_")
        parameters = inspect.signature(getattr(placelens, name)).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            continue
        for spelling in (spelling for option in command.params for spelling in option.opts):
            translated = translate_options(spelling, name)
            assert translated == spelling or translated.strip("`").partition("=")[0] in parameters
