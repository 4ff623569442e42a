import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # of the convolutions that we compare with
    torch.compiler.reset()
    torch.manual_seed(0)
