"""Rerunning a study must run only the outdated steps, and give the same result as a fresh store."""

import json
import shutil
from itertools import count

import pandas as pd
import pytest

import placelens
from placelens import PlacelensError
from placelens.store.runs import open_run
from placelens.studies.cache import StepCache
from tests.photos import write_photo, write_photos

STUDY = """
title = "Zones"

[settings]
limit = 50
zones = "zones"
dropout = 0.1
encoder = "ENCODER"

[variants.usual]
[variants.strict]
limit = 20

[steps.photos]
verb = "add"
source = "photos.csv"

[steps.zones]
verb = "add"
source = "${zones}.csv"
table = "${zones}"

[steps.label]
verb = "derive"
table = "${zones}"
column = "poor"
expression = "income < ${limit}"

[steps.labels]
verb = "join"
table = "photos"
other = "${zones}"
on = "zone"
columns = ["poor"]

[steps.vectors]
verb = "embed"
encoder = "${encoder}"

[steps.one]
verb = "train"
label = "poor"
encoder = "${encoder}"
split = "holdout"
label_unit = "id"
baselines = false
epochs = 2

[steps.two]
verb = "train"
like = "one"
dropout = "${dropout}"

[steps.apply]
verb = "predict"
run = "two"

[steps.table]
verb = "export"
table = "photos"
columns = ["poor", "two_confidence"]
out = "out.csv"
"""
DOWNSTREAM_STEPS = {"one", "two", "apply", "table"}


class Project:
    """A directory with a study file, its input files and its store."""

    def __init__(self, directory, encoder):
        self.directory = directory
        self.store = placelens.open(directory / "store")
        self._fresh_store_numbers = count()
        write_photos(directory / "in", 26)
        self.write_manifest(24)
        (directory / "zones.csv").write_text("zone,income,note\nz0,10,a\nz1,30,b\nz2,60,c\nz3,100,d\n")
        (directory / "study.toml").write_text(STUDY.replace("ENCODER", encoder))

    def write_manifest(self, photo_count):
        rows = "".join(f"p{number},in/{number:04}.jpg,z{number % 4}\n" for number in range(photo_count))
        (self.directory / "photos.csv").write_text("id,file,zone\n" + rows)

    def edit_file(self, file, old, new):
        text = (self.directory / file).read_text()
        assert old in text
        (self.directory / file).write_text(text.replace(old, new))

    def run_study(self, **options):
        result = placelens.run(self.store, self.directory / "study.toml", **options)
        return {step.name: step for step in result.steps}

    def list_executed_steps(self, **options):
        """Runs the study and returns the steps that ran, all of which a dry run must have predicted."""
        plan = self.run_study(dry_run=True, **options)
        self.last_results = self.run_study(**options)
        executed = {name for name, step in self.last_results.items() if step.status == "ran"}
        assert executed <= {name for name, step in plan.items() if step.status != "cached"}
        return executed

    def assert_matches_fresh_store(self, **options):
        def read_export():
            return pd.read_csv(self.directory / "out.csv", index_col="id").sort_index()

        cached = read_export()
        fresh = placelens.open(self.directory / f"fresh-{next(self._fresh_store_numbers)}")
        placelens.run(fresh, self.directory / "study.toml", **options)
        pd.testing.assert_frame_equal(cached, read_export(), atol=1e-5)


@pytest.fixture(scope="module")
def initial_project(tmp_path_factory, tiny_encoder):
    project = Project(tmp_path_factory.mktemp("project"), tiny_encoder)
    project.run_study()
    return project, shutil.copytree(project.directory, tmp_path_factory.mktemp("saved") / "project")


@pytest.fixture
def project(initial_project):
    """A study that has run once."""
    project, saved = initial_project
    shutil.rmtree(project.directory)
    shutil.copytree(saved, project.directory)
    return project


def test_dry_run_writes_nothing(tmp_path, tiny_encoder):
    project = Project(tmp_path, tiny_encoder)
    (tmp_path / "zones.csv").unlink()
    plan = project.run_study(dry_run=True)
    assert {(step.status, step.reason) for step in plan.values()} == {("run", "new")}
    assert "no file at" in plan["zones"].notes[0]
    with pytest.raises(PlacelensError, match=r"steps\.zones: there is no file at .*zones\.csv"):
        project.run_study()
    assert not (tmp_path / "store").exists()


def test_only_changed_steps_rerun(project):
    assert project.list_executed_steps() == set()
    # A cached step reports its run's metrics, which must agree with the stored held-out predictions.
    stored_run = open_run(project.store, "one")
    predictions = stored_run.read_table("predictions").to_pandas()
    metrics = project.last_results["one"].figures
    assert metrics == stored_run.read_record()["metrics"]
    assert len(predictions) > 0
    assert metrics["accuracy"] == pytest.approx((predictions["label"] == predictions["prediction"]).mean())

    plan = project.run_study(dry_run=True, settings={"dropout": 0.3})
    assert {name: step.status for name, step in plan.items() if step.status != "cached"} == {
        "two": "run",
        "apply": "maybe",
        "table": "maybe",
    }
    assert project.list_executed_steps(settings={"dropout": "0.3"}) == {"two", "apply", "table"}
    assert project.list_executed_steps() == {"two", "apply", "table"}

    project.edit_file("zones.csv", "10,a", "11,b")  # no label changes
    assert project.list_executed_steps() == {"zones", "label", "labels", "table"}
    project.edit_file("study.toml", "[steps.one]", '[steps.one]\nabout = "First"\nmemory_gb = 1')
    assert project.list_executed_steps() == set()
    (project.directory / "out.csv").unlink()
    assert project.list_executed_steps() == {"table"}
    assert project.list_executed_steps(redo=["one"]) == {"one", "table"}


def test_only_new_and_edited_photos_are_embedded(project):
    project.write_manifest(26)
    assert project.list_executed_steps() >= DOWNSTREAM_STEPS
    assert project.last_results["vectors"].figures["embedded"] == 2
    write_photo(project.directory / "in/0003.jpg", seed=99)  # the manifest stays as it was
    assert project.list_executed_steps() >= DOWNSTREAM_STEPS
    assert project.last_results["vectors"].figures["embedded"] == 1
    assert project.list_executed_steps() == set()
    project.assert_matches_fresh_store()


def test_unlisted_photos_raise_until_pruned(project):
    project.write_manifest(20)
    for _ in range(2):
        with pytest.raises(PlacelensError, match=r"(?s)'photos' has 4 rows.*`prune=True`"):
            project.run_study()
    assert project.store.get_vector_set("photos").rows.count_rows() == 24
    assert project.list_executed_steps(prune=True) >= DOWNSTREAM_STEPS
    project.assert_matches_fresh_store()


def test_table_mirrors_its_source_file(project):
    project.edit_file("zones.csv", "z1,30", "z1,thirty")
    with pytest.raises(PlacelensError, match="Step 'label'"):
        project.run_study()
    (project.directory / "zones.csv").write_text("zone,income\nz0,70\nz1,5\nz2,9\n")
    assert project.list_executed_steps() >= DOWNSTREAM_STEPS
    assert placelens.scan(project.store, "zones", ["income"])[0].to_pylist() == [70, 5, 9]
    assert "note" not in project.store.list_columns("zones")
    project.assert_matches_fresh_store()


def test_variants_share_a_store(project):
    assert project.list_executed_steps(variant="strict") == DOWNSTREAM_STEPS | {"label", "labels"}
    project.assert_matches_fresh_store(variant="strict")
    assert project.list_executed_steps() == DOWNSTREAM_STEPS | {"label", "labels"}
    project.assert_matches_fresh_store()


def test_column_from_another_table_replaces_the_previous_one(project):
    (project.directory / "later.csv").write_text("zone,income\nz0,90\nz1,30\nz2,20\nz3,100\n")
    assert project.list_executed_steps(settings={"zones": "later"}) >= DOWNSTREAM_STEPS
    project.assert_matches_fresh_store(settings={"zones": "later"})


def test_changed_weights_at_the_same_path_are_embedded_again(project, tiny_encoder, skip_model_conversion):
    import torch

    settings = {"encoder": shutil.copy(tiny_encoder, project.directory / "tiny.pt")}
    project.list_executed_steps(settings=settings)
    assert project.last_results["vectors"].figures["embedded"] == 0  # the same weights, at another path
    saved = torch.load(tiny_encoder)
    saved["state_dict"]["conv1.0.weight"] *= -1
    torch.save(saved, settings["encoder"])
    with pytest.raises(PlacelensError, match=r"(?s)Vector set 'tiny' was made with other.*`prune=True`"):
        project.run_study(settings=settings)
    assert project.store.get_vector_set("photos").rows.count_rows() == 24
    assert project.list_executed_steps(settings=settings, prune=True) == DOWNSTREAM_STEPS | {"vectors"}
    assert project.last_results["vectors"].figures["embedded"] == 24


@pytest.mark.parametrize(("interrupted_step", "output_name"), [("label", "derive-poor"), ("two", "two")])
def test_step_interrupted_before_its_record_is_saved_reruns(
    project, monkeypatch, interrupted_step, output_name
):
    save_record = StepCache.save_record

    def raise_before_saving(cache, step_id, record):
        if record.states and record.outputs[0].name == output_name:
            raise KeyboardInterrupt
        save_record(cache, step_id, record)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StepCache, "save_record", raise_before_saving)
        project.run_study(variant="strict")
    assert interrupted_step in project.list_executed_steps()
    project.assert_matches_fresh_store()


def test_external_store_changes_invalidate_steps(project):
    placelens.derive(project.store, "zones", "poor", "income > 20")
    assert project.list_executed_steps() == {"label", "labels", "table"}  # the labels are unchanged
    placelens.forget(project.store, where="id = 'p5'")
    assert project.list_executed_steps() >= DOWNSTREAM_STEPS
    assert "p5" not in (project.directory / "out.csv").read_text()
    records = [json.loads(path.read_text()) for path in (project.directory / "store/steps").iterdir()]
    assert len(records) == len(project.last_results) and "0005" not in json.dumps(records)


def test_user_runs_and_rows_are_not_overwritten(project):
    placelens.train(
        project.store, label="poor", label_unit="id", name="mine", epochs=1, split="holdout", baselines=False
    )
    project.edit_file("study.toml", 'like = "one"', 'like = "one"\nname = "mine"')
    project.edit_file("study.toml", 'run = "two"', 'run = "mine"')
    with pytest.raises(PlacelensError, match=r"steps\.two: it would replace run mine"):
        project.run_study()

    project.edit_file("study.toml", '"mine"', '"two"')
    placelens.derive(project.store, "zones", "rich", "income > 70")
    project.edit_file("study.toml", 'column = "poor"', 'column = "rich"')
    with pytest.raises(PlacelensError, match=r"steps\.label: it would replace columns derive-rich"):
        project.run_study()

    project.edit_file("study.toml", 'column = "rich"', 'column = "poor"')
    (project.directory / "own.csv").write_text("zone,income\nz9,1\n")
    placelens.add(project.store, project.directory / "own.csv", table="later")
    shutil.copy(project.directory / "zones.csv", project.directory / "later.csv")
    for _ in range(2):
        with pytest.raises(PlacelensError, match="'later' has 1 rows"):
            project.run_study(settings={"zones": "later"})
    assert project.store.table("later").count_rows() == 1


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("split = \"test:zone = 'z9'\"", r"matches no rows.*zone has the values.*z0"),
        ('covariates = ["incme"]', "incme"),
        ("where = \"zone = 'none'\"", "matches no rows"),
    ],
)
def test_settings_are_checked_against_the_data_before_embedding(tmp_path, tiny_encoder, option, message):
    project = Project(tmp_path, tiny_encoder)
    project.edit_file("study.toml", 'like = "one"', f'like = "one"\n{option}')
    with pytest.raises(PlacelensError, match=rf"At steps\.two: .*{message}"):
        project.run_study()
    assert project.store.list_vector_sets("photos") == []


def test_setting_that_names_a_later_steps_column_is_checked_after_that_step(project):
    with open(project.directory / "study.toml", "a") as study:
        study.write('[steps.three]\nverb = "train"\nlike = "one"\nwhere = "two_confidence > 0"\n')
    fresh = placelens.open(project.directory / "fresh")
    assert placelens.run(fresh, project.directory / "study.toml").runs == ["one", "two", "three"]


def test_reading_the_run_of_a_removed_step_raises(project):
    project.edit_file("study.toml", "[steps.two]", "[steps.second]")
    with pytest.raises(PlacelensError, match=r"steps\.apply: it reads run two, which no step"):
        project.run_study()


def test_step_cache_works_on_s3(s3, tmp_path):
    (tmp_path / "zones.csv").write_text("zone,income\nz0,10\n")
    steps = STUDY[STUDY.index("[steps.zones]") : STUDY.index("[steps.labels]")]
    (tmp_path / "study.toml").write_text(
        f'title = "S3"\nsettings = {{ zones = "zones", limit = 5 }}\n{steps}'
    )
    for status in ("ran", "cached"):
        result = placelens.run(placelens.open(s3), tmp_path / "study.toml")
        assert [step.status for step in result.steps] == [status] * 2
