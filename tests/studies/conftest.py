import pytest


@pytest.fixture
def skip_model_conversion(monkeypatch, tmp_path):
    """Runs encoders on plain torch, to avoid a subprocess and a conversion for each temporary model."""
    from placelens.encoders import cache, prepare

    def describe_in_process(task, directory, **arguments):
        prepare.describe_model(directory, **arguments | {"convert": False})

    monkeypatch.setattr(cache, "run_in_subprocess", describe_in_process)
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "cache"))
