"""Parsing and planning of study files, and the error messages for invalid ones."""

import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.studies.planner import expand_steps
from placelens.studies.references import resolve_references
from placelens.studies.schema import generate_study_schema
from placelens.studies.settings import resolve_settings
from placelens.studies.spec import list_bundled_studies, read_bundled_study, read_study

PUBLISHED_SCHEMA = json.loads((Path(__file__).parents[2] / "schemas/study.json").read_text())
HEAD = 'title = "T"\n[steps.head]\nverb = "train"\nlabel = "y"\n'


@pytest.fixture
def plan(tmp_path, store):
    def plan_study(text, variant="", **overrides):
        (tmp_path / "study.toml").write_text(text)
        file = read_study(tmp_path / "study.toml")
        settings = resolve_settings(file, variant, overrides)
        steps = resolve_references(store, file, variant, expand_steps(file, variant, settings))
        return {step.name: step.options for step in steps}

    return plan_study


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "dropuot = 0.1", r"At steps\.head\.dropuot: .* Try 'dropout'"),
        (HEAD + 'folds = "five"', r"At steps\.head\.folds: expected an integer, not 'five'"),
        (HEAD + "encoder = 5", r"At steps\.head\.encoder: expected a string or a list"),
        (HEAD + 'bag = "${tract}"', r"At steps\.head\.bag: there is no setting 'tract'"),
        (HEAD + 'when = "income"', r"At steps\.head\.when: there is no setting"),
        (HEAD + 'variants = ["paper"]', r"At steps\.head\.variants: there is no variant 'paper'"),
        (HEAD + 'from_run = "first"', r"At steps\.head: it needs run 'first'"),
        (HEAD + 'like = "later"', r"At steps\.head\.like: there is no earlier step"),
        (HEAD + "each = { a = [1, 1] }", r"At steps\.head: two steps are called 'head-1'"),
        (
            HEAD + f"each = {{ a = {list(range(99))}, b = {list(range(99))} }}",
            r"At steps\.head\.each: .* 1,000",
        ),
        (
            HEAD + '[steps.b]\nverb = "train"\nlabel = "z"\nname = "head"',
            r"At steps\.b: step 'head' writes run",
        ),
        (HEAD.replace('label = "y"', ""), r"At steps\.head\.label: train requires this"),
        (HEAD.replace("train", "trian"), r"At steps\.head\.verb: .* Try 'train'"),
        (HEAD.replace("train", "forget"), r"At steps\.head\.verb: there is no verb for a study 'forget'"),
        (HEAD.replace("steps.", "step."), r"At step: .* Try 'steps'"),
        (HEAD.replace("[steps.head]", "[[steps]]"), r"At steps: write a table, such as \[steps\.NAME\]"),
        (HEAD.replace("head", '"my head"'), r"At steps\.my head: a name is"),
        (HEAD + "[settings]\nsede = 1", r"At settings\.sede: no step uses"),
        (
            HEAD + 'bag = "${a}"\n[settings]\na = "${b}"\nb = "x${a}"',
            r"At settings\.a: its definition is circular",
        ),
        (HEAD + 'bag = "C:\\Users"', r"not valid TOML.*line 5"),
    ],
)
def test_invalid_study_raises_with_its_key_before_any_step_runs(store, tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(PlacelensError, match=message):
        placelens.run(store, tmp_path / "study.toml")
    assert not Path(store.uri).exists()


def test_settings_keep_their_types_and_empty_values_are_omitted(plan):
    text = f"""{HEAD}
        encoder = ["photo", "bert@${{caption}}"]
        covariates = ["${{more}}", {{ when = "caption", value = "length" }}]
        where = "county = '${{county}}' AND n > ${{folds}}"
        test-share = 0.3
        folds = "${{folds}}"
        bag = "${{caption}}"
        [settings]
        caption = "text"
        more = ["a"]
        county = "Murang'a"
        folds = 5
        [variants.short]
        folds = 2
    """
    common = {"label": "y", "name": "head", "test_share": 0.3}
    assert plan(text, "short")["head"] == common | {
        "encoder": ["photo", "bert@text"],
        "covariates": ["a", "length"],
        "where": "county = 'Murang''a' AND n > 2",
        "folds": 2,
        "bag": "text",
    }
    assert plan(text, "short", caption="", more="b, c", folds="3", county="007")["head"] == common | {
        "encoder": ["photo"],
        "covariates": ["b", "c"],
        "where": "county = '007' AND n > 3",
        "folds": 3,
    }


def test_paths_are_relative_to_the_study_unless_the_caller_provides_them(plan, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "net.pth.tar").touch()
    monkeypatch.chdir(tmp_path / "elsewhere")
    text = f"""{HEAD}encoder = "net.pth.tar"
        [steps.photos]
        verb = "add"
        source = ["${{photos}}", "s3://bucket/more"]
        [steps.vectors]
        verb = "embed"
        encoder = "timm:resnet18=net.pth.tar"
        [settings]
        photos = "in/*.jpg"
    """
    steps = plan(text)
    assert steps["photos"]["source"] == [f"{tmp_path}/in/*.jpg", "s3://bucket/more"]
    assert steps["vectors"]["encoder"] == f"timm:resnet18={tmp_path}/net.pth.tar"
    assert steps["head"]["encoder"] == "net"
    assert plan(text, photos="here")["photos"]["source"][0] == f"{tmp_path}/elsewhere/here"


def test_report_options_resolve_step_keys_to_runs(plan):
    steps = plan(f"""{HEAD}about = "Main"
        [steps.grid]
        verb = "train"
        like = "head"
        each = {{ a = ["x", "y z"], b = [1] }}
        [steps.skipped]
        verb = "train"
        each = {{ a = [] }}
        [steps.report]
        verb = "report"
        featured = ["head", "skipped"]
        comparisons = {{ Flat = ["head", "skipped-1", "by-hand"], Crossed = "grid", None = ["skipped"] }}
    """)
    assert steps["report"]["runs"] == ["head", "grid-x-1", "grid-y_z-1"]
    assert steps["report"]["featured"] == ["head"]
    assert steps["report"]["comparisons"] == {
        "Flat": {"Main": "head", "by-hand": "by-hand"},
        "Crossed": {"x": {"1": "grid-x-1"}, "y z": {"1": "grid-y_z-1"}},
    }


def test_published_schema_is_current_and_agrees_with_the_parser():
    assert json.loads(generate_study_schema()) == PUBLISHED_SCHEMA, "run `make schemas`"
    for name in list_bundled_studies():
        jsonschema.validate(tomllib.loads(read_bundled_study(name)), PUBLISHED_SCHEMA)
    for invalid_option in ("dropuot = 0.1", 'folds = "five"'):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(HEAD + invalid_option), PUBLISHED_SCHEMA)


@pytest.mark.parametrize("variant", ["recommended", "paper"])
@pytest.mark.parametrize("name", ["food-insecurity", "gentrification", "kenyan-food"])
def test_copies_of_bundled_studies_can_be_planned(name, variant, tmp_path, capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["run", *arguments])
        assert not exit_info.value.code
        return capsys.readouterr().out

    # With a byte order mark and CRLF, as Notepad saves it.
    copy = tmp_path / "copy.toml"
    copy.write_text(run_command("--show-study", name), "utf-8-sig", newline="\r\n")
    output = run_command(
        str(copy), "--variant", variant, "--dry-run", "--json", "--store", str(tmp_path / "s")
    )
    operations = [step["verb"] for step in json.loads(output)["steps"]]
    assert ("tune" in operations) == (variant == "paper") and operations[-1] == "report"
