import placelens
from tests.photos import write_photos

STUDY = """
title = "Functions"
[steps.photos]
verb = "add"
source = "photos"
[steps.quality]
verb = "measure-quality"
[steps.area]
verb = "apply-function"
function = "measures:measure_area"
name = "area"
where = "width > 0"
"""


def test_a_step_follows_its_code_and_keeps_its_values_when_its_filter_changes(store, tmp_path):
    def run_study(text):
        (tmp_path / "study.toml").write_text(text)
        steps = placelens.run(store, tmp_path / "study.toml").steps
        return {step.name: step.figures.get("computed") for step in steps[1:] if step.status == "ran"}

    write_photos(tmp_path / "photos", 3)
    source = "def measure_area(images): return [image.width * image.height for image in images]"
    (tmp_path / "measures.py").write_text(source)
    assert run_study(STUDY) == {"quality": 3, "area": 3}
    assert run_study(STUDY) == {}
    (tmp_path / "measures.py").write_text(source.replace("*", "+"))
    assert run_study(STUDY) == {"area": 3}
    assert run_study(STUDY.replace("> 0", "> 1")) == {"area": 0}
    assert placelens.scan(store)["area"].to_pylist() == [96 + 72] * 3
