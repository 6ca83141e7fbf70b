import keras
import pytest

from deepstate.datasets.store import StoredRows
from tests.support.workspaces import Driver, image_data


@pytest.mark.slow
def test_no_row_that_the_users_model_may_have_seen_is_held_out(cli, tmp_path):
    layers = [keras.Input((8, 8)), keras.layers.GRU(8), keras.layers.Dense(10, "softmax")]
    keras.Sequential(layers).save(tmp_path / "model.keras")
    given = "--model", tmp_path / "model.keras", "--set", "model.scale=255"
    user = Driver.init(cli, tmp_path / "w", image_data(tmp_path), options=given)
    splits = user.root / "data/base/splits"
    user.set("model.trained_on_labeled", False)
    user("run")
    assert len(StoredRows(splits / "test"))
    user.set("model.trained_on_labeled", True)
    user.round()
    sizes = [len(StoredRows(splits / name)) for name in ("train", "validation", "test")]
    assert sizes == [400, 0, 0]
    assert user.status()["state"] == "done"
    user("verify")
    user("report")
    assert "--truth and --future" in user("compare", status=2).err
