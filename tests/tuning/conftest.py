import pytest

from tileroller.api.kernel import forget_calls


@pytest.fixture
def results_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEROLLER_TUNED", str(path := tmp_path / "tuned.json"))
    forget_calls()
    yield path
    forget_calls()
