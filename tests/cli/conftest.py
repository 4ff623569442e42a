import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def without_pytorch(tmp_path_factory, monkeypatch):
    """For workers, which then start quickly and use no GPU."""
    hiding = tmp_path_factory.mktemp("hiding")
    (hiding / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.syspath_prepend(hiding)
