"""The wheel's contents and the declared dependencies."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest

from placelens import PlacelensError
from placelens.utils.errors import require_extra
from tests.ray_cluster import REPOSITORY


def test_wheel_contains_all_package_files_and_studies(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    shipped = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    for directory, wheel_directory in {
        "service/placelens": "placelens",
        "studies": "placelens/studies/shipped",
    }.items():
        files = [path for path in (REPOSITORY / directory).rglob("*.*") if path.suffix != ".pyc"]
        assert (
            files
            and {f"{wheel_directory}/{path.relative_to(REPOSITORY / directory)}" for path in files} <= shipped
        )
    assert any(name.endswith("/LICENSE") for name in shipped)


def normalize_distribution_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-").replace(".", "-")


def list_imported_modules():
    """Returns the third-party top-level modules that the package imports."""
    modules = set()
    for path in (REPOSITORY / "service").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    return modules - sys.stdlib_module_names - {"placelens"}


def test_declared_dependencies_match_imports():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    requirements = list(project["dependencies"])
    for extra, extra_requirements in project["optional-dependencies"].items():
        if extra not in ("all", "dev", "benchmarks"):
            requirements += extra_requirements
    # The GPU libraries are installed only on some platforms, and torch installs triton.
    declared = set(map(normalize_distribution_name, requirements)) - {"nvidia-nvimgcodec-cu13"}
    distributions = packages_distributions()
    providers = {
        module: set(map(normalize_distribution_name, distributions[module]))
        for module in list_imported_modules() - {"nvidia", "triton"}
    }
    assert [module for module, names in providers.items() if not names & declared] == []
    assert declared.difference(*providers.values()) <= {"pandas"}  # used through Arrow's to_pandas


def test_require_extra_names_the_install_command():
    message = r"needs not_installed.*pip install '\.\[serve\]'"
    with pytest.raises(PlacelensError, match=message), require_extra("serve"):
        import not_installed  # noqa: F401
