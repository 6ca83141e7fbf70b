import pandas as pd
import pytest

from deepstate.stages.replay import _same_table

PICKS = pd.DataFrame({"id": ["a", "b"], "score": [0.2, float("nan")]})


@pytest.mark.parametrize(
    ("rebuilt", "same"),
    [
        (PICKS.assign(score=PICKS["score"] + 1e-8), True),
        (PICKS.assign(score=PICKS["score"] + 1e-4), False),
        (PICKS.assign(id=["b", "a"]), False),
        (PICKS[:1], False),
        (PICKS[["id"]], False),
    ],
)
def test_only_the_last_digits_of_a_score_may_differ(tmp_path, rebuilt, same):
    PICKS.to_parquet(tmp_path / "old.parquet")
    rebuilt.to_parquet(tmp_path / "new.parquet")
    assert _same_table(tmp_path / "old.parquet", tmp_path / "new.parquet") == same
