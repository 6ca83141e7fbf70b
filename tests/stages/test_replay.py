import pandas as pd
import pytest

from deepstate._files import write_json
from deepstate.stages.replay import _same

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
    assert _same(tmp_path / "old.parquet", tmp_path / "new.parquet", newer=True) == same


def test_a_newer_release_may_reword_an_explanation_and_nothing_else(tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    write_json(old, {"strategy": "gini", "explanation": "so"})
    write_json(new, {"strategy": "gini", "explanation": "thus"})
    assert _same(old, new, newer=True) and not _same(old, new, newer=False)
    write_json(new, {"strategy": "margin", "explanation": "so"})
    assert not _same(old, new, newer=True)
