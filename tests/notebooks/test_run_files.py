"""`export_run` and `import_run`. The reference is `predict` in the store that trained the run."""

import json
import zipfile

import numpy as np
import pytest

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.store.encoders import TUNED_PREFIX
from placelens.store.runs import list_run_names, open_run, save_run
from tests.training.synthetic_stores import FAST_HYPERPARAMETERS, make_blobs, put_embedded_rows


def put_new_rows(store):
    _, vectors = make_blobs(20, classes=3, gap=4, seed=1)
    vectors[0] = 50  # novel
    put_embedded_rows(
        store, vectors, prefix="new", block=[f"n{index // 2}" for index in range(20)], lon=[0.1] * 20
    )


def read_predictions(store, run):
    columns = placelens.predict(store, run, where="id LIKE 'new%'").columns
    rows = placelens.scan(store, "photos", ["id", *columns], "id LIKE 'new%'").sort_by("id")
    return rows.drop_columns(f"{run}_kind").to_pandas()


def replace_member(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


@pytest.mark.parametrize("run", ["rows", "blocks", "number"])
def test_imported_run_predicts_like_the_original(trained_store, store, tmp_path, run):
    if run == "number":
        options = {"split": "holdout", "baselines": False, "hidden": 8, **FAST_HYPERPARAMETERS}
        placelens.train(trained_store, name=run, label="lat", covariates="lon", **options)
    placelens.export_run(trained_store, run, tmp_path / "head.zip")
    assert "no set here" in placelens.import_run(store, tmp_path / "head.zip").notes[0]
    for target in (trained_store, store):
        put_new_rows(target)
    actual = read_predictions(store, run)
    assert actual.to_json(double_precision=5) == read_predictions(trained_store, run).to_json(
        double_precision=5
    )
    assert actual[f"{run}_novel"][0]
    assert actual[f"{run}_low" if run == "number" else f"{run}_set"].notna().all()
    assert set(placelens.scan(store)[f"{run}_kind"].to_pylist()) == {"unknown"}


def test_file_names_no_row(trained_store, tmp_path):
    options = {"label": "kind", "where": "id != 'p000007'", "by": "GEOID", "baselines": False}
    placelens.train(trained_store, name="private", split="test:GEOID > '08031000014'", **options)
    placelens.export_run(trained_store, "private", tmp_path / "head.zip")
    content = (tmp_path / "head.zip").read_bytes()
    assert b'"park"' in content  # so the archive is not compressed
    assert b"p0000" not in content and b"0803100" not in content


def test_commands_replace_a_run_only_with_overwrite(trained_store, tmp_path, capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*arguments, "--store", trained_store.uri, "--json"])
        return exit_info.value.code or json.loads(capsys.readouterr().out)

    path = str(tmp_path / "new/head.zip")
    assert run_command("export-run", "rows", path)["path"] == path
    assert "already a run 'rows'" in run_command("import-run", path)
    assert "must be letters" in run_command("import-run", path, "--name", "../copy")
    assert run_command("import-run", path, "--name", "bags", "--overwrite")["encoders"] == ["toy"]
    assert open_run(trained_store, "bags").read_weights() == open_run(trained_store, "rows").read_weights()


def test_invalid_file_is_rejected_before_any_write(trained_store, store, tmp_path):
    path = tmp_path / "head.zip"
    with pytest.raises(PlacelensError, match="no such file"):
        placelens.import_run(store, path)
    placelens.export_run(trained_store, "rows", path)
    content = path.read_bytes()
    flipped = np.frombuffer(content, np.uint8).copy()
    flipped[len(content) // 2] ^= 1
    for damaged in (b"", content[:-100], flipped.tobytes()):
        path.write_bytes(damaged)
        with pytest.raises(PlacelensError, match="is damaged"):
            placelens.import_run(store, path)
    for member, change, message in (
        ("placelens-run.json", lambda _: b'{"format": 2}', "Upgrade placelens"),
        ("run.json", lambda _: b"[1]", "is damaged"),
        ("run.json", lambda text: text.replace(b'"width": 16', b'"width": 16000000000'), "shapes"),
        ("weights.safetensors", lambda data: data[:-4], "is damaged"),
        ("statistics.safetensors", lambda _: b"text", "is damaged"),
    ):
        path.write_bytes(content)
        replace_member(path, member, change)
        with pytest.raises(PlacelensError, match=message):
            placelens.import_run(store, path)
    assert not list_run_names(store)


def test_run_on_a_tuned_encoder_is_not_exported(trained_store, tmp_path):
    run = open_run(trained_store, "rows")
    record = run.read_record()
    record["inputs"]["sets"][0]["encoder"] = {"name": f"{TUNED_PREFIX}mine"}
    save_run(trained_store, "tuned", record, run.read_weights(), {}, overwrite=False)
    with pytest.raises(PlacelensError, match="tuned encoder"):
        placelens.export_run(trained_store, "tuned", tmp_path / "head.zip")


def test_study_steps_move_a_run_and_are_cached(trained_store, tmp_path):
    study = tmp_path / "study.toml"
    placelens.export_run(trained_store, "rows", tmp_path / "head.zip")
    study.write_text(
        """
        title = "Sharing"
        [steps]
        copy = {verb = "import-run", source = "head.zip"}
        apply = {verb = "predict", run = "copy"}
        held_out = {verb = "join", table = "tracts", other = "runs/bags", on = "GEOID"}
        share = {verb = "export-run", run = "copy", out = "again.zip"}
        table = {verb = "export", table = "photos", encoder = "toy", out = "photos.lance"}
        """
    )
    for expected in ("ran", "cached"):
        assert [step.status for step in placelens.run(trained_store, study).steps] == [expected] * 5
    assert "copy_prediction" in trained_store.list_columns("photos")
