import pytest

from deepstate.augment import language_models


@pytest.mark.parametrize(("setting", "taken"), [("cpu", "cpu"), ("auto", "cuda"), ("gpu", "cuda")])
def test_the_language_models_follow_the_device_setting(setting, taken, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with language_models.placed_on(setting):
        assert language_models._device() == taken
