from dataclasses import replace

import numpy as np

from deepstate.curation.training import with_features
from tests.curation.test_teacher import round_after, start


def test_each_row_gets_the_vector_of_the_text_that_it_comes_from(tmp_path):
    def vectors(rows):
        return np.array([[len(text), 1] for text in rows.table["text"]], np.float32)

    begun, settings, _ = start(augment={"variants": 1})
    data = replace(begun.data, vectors=lambda: vectors, encoder=tmp_path)
    round_ = round_after(replace(begun, data=data), settings)
    found = with_features(round_.training_set(), round_.data, round_.view)
    table = found.rows.table.assign(side=found.vectors[:, 0], set=found.rows.table["role"].str[:5])
    assert table["role"].str.endswith("variant").any()
    assert (table.groupby(["set", "origin"])["side"].nunique() == 1).all()
    originals = table[table["id"] == table["origin"]]
    lengths = originals["text"].str.len()
    assert lengths[originals["side"] < 0].max() < lengths[originals["side"] > 0].min()
    np.testing.assert_allclose(np.linalg.norm(found.vectors, axis=1), 1, atol=1e-5)
