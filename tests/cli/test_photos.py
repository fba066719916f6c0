import shutil
import subprocess
import sys

import pytest

from tests.photos import run_cli, run_cli_json, write_photos


def test_add_embed_search_status_and_doctor_commands(tmp_path, tiny_encoder):
    write_photos(tmp_path / "in", 4)
    assert run_cli_json("add", "in", cwd=tmp_path)["added"] == 4
    result = run_cli_json("embed", "--encoder", tiny_encoder, cwd=tmp_path)
    assert [result[count] for count in ("embedded", "skipped", "failed")] == [4, 0, 0]
    assert set(result["stage_seconds"]) == {"list", "load", "read", "decode", "model", "commit"}
    assert run_cli_json("search", "--photo", "in/0002.jpg", "-k", 1, cwd=tmp_path)[0]["uri"].endswith(
        "0002.jpg"
    )
    assert run_cli_json("status", cwd=tmp_path)["tables"][0]["vector_sets"][0]["vectors"] == 4

    shutil.move(tmp_path / "in", tmp_path / "elsewhere")
    process = run_cli("doctor", cwd=tmp_path)
    assert process.returncode == 1
    assert [line[:17] for line in process.stdout.splitlines() if line.startswith("FAIL")] == [
        "FAIL table photos"
    ]
    assert "--moved-from" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["embed"], "no store"),
        (["embed", "nowhere"], "Found no photos"),
        (["embed", "in", "--encoder", "resnet19"], "no encoder"),
        (["embed", "in", "--text", "caption"], "no column 'caption'"),
        (["embed", "in", "--precision", "int4"], "faithful, int8"),
        (["add", "in", "--table", "../up"], "must be lower-case"),
        (["add", "in", "--store", "in/0000.jpg"], "is a file"),
    ],
)
def test_invalid_input_prints_a_short_error(tmp_path, arguments, message):
    write_photos(tmp_path / "in", 1)
    process = run_cli(*arguments, cwd=tmp_path)
    assert (process.returncode, process.stdout) == (1, "")
    assert message in process.stderr
    assert len(process.stderr.splitlines()) <= 2


def test_help_imports_no_heavy_library():
    script = "import sys, placelens.cli; print({'numpy', 'pyarrow', 'torch', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
