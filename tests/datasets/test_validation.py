import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from deepstate.augment.options import AugmentOptions
from deepstate.augment.variants import augment
from deepstate.datasets.content import make_rows
from deepstate.datasets.schema import describe
from deepstate.datasets.validation import checks as validation
from deepstate.datasets.validation.expectations import ValidationError

PIXELS = np.linspace(0, 1, 64, dtype=np.float32).reshape(4, 4, 4)
IMAGES = make_rows("image", PIXELS, source="a.npy", id=list("pqrs"), label=list("abab"))
SCHEMA = describe(IMAGES)


def failures(report):
    """What failed, with the ids of the rows that it names."""
    return {f.claim: [row.split()[1].rstrip(":") for row in f.rows] for f in report.failures}


def test_sound_data_passes_with_the_same_record_each_time(capfd):
    def record():
        shards = (IMAGES.take([row]) for row in range(4))
        return json.dumps(validation.validate_input(shards, SCHEMA, labeled=True).to_json())

    first = record()
    assert first == record()
    assert json.loads(first)["success"]
    assert capfd.readouterr() == ("", "")


def test_each_fault_of_the_input_names_its_rows():
    values = PIXELS.copy()
    values[1, 0, 0], values[2, 0, 0] = np.nan, 255
    bad = make_rows("image", values, source="a.npy", id=list("pqrp"), label=["a", "b", None, "z"])
    other = make_rows("image", PIXELS[:1, :2], id=["t"], label=["a"])
    report = validation.validate_input([bad, other], SCHEMA, labeled=True)
    assert failures(report) == {
        "rows that differ have different ids": ["p", "p"],
        "each row is float32 of 4 x 4": ["t"],
        "no value is NaN or infinite": ["q"],
        "no value is above 2 (the labeled data runs from 0 to 1)": ["r"],
        "each row has its label": ["r"],
        "each label is a class": ["p"],
    }
    with pytest.raises(ValidationError, match=r"id q \(a\.npy, row 2\)"):
        report.raise_if_failed()


def test_empty_data_one_class_and_a_missing_column():
    assert "there is at least 1 row" in failures(
        validation.validate_input([], SCHEMA, labeled=False)
    )
    assert validation.validate_input([], SCHEMA, labeled=False, allow_empty=True).success
    one = validation.validate_input([IMAGES.take([0, 2])], SCHEMA, labeled=True)
    assert list(failures(one)) == ["there are at least two classes"]
    bare = validation.validate_input([make_rows("image", PIXELS)], SCHEMA, labeled=True)
    assert list(failures(bare)) == ["there are columns id, digest, label"]


def test_a_pool_in_a_smaller_scale():
    report = validation.validate_input([IMAGES], replace(SCHEMA, high=255.0), labeled=False)
    assert [failure.mend for failure in report.failures] == [
        "Save the pool in the same scale as the labeled data."
    ]


def test_conflicting_duplicates_and_outliers_warn_and_do_not_stop(caplog):
    texts = make_rows("text", ["same", "same", "other"], label=list("aba"))
    assert validation.validate_input([texts], describe(texts), labeled=True).success
    like, spike = describe(make_rows("series", PIXELS)), make_rows("series", PIXELS[:, :3] * 99)
    assert validation.validate_input([spike], like, labeled=False).success
    assert "the same label" in caplog.text
    assert "no value is above" in caplog.text


def test_an_empty_text():
    texts = make_rows("text", ["fine", " "], id=list("pq"))
    report = validation.validate_input([texts], describe(texts), labeled=False)
    assert failures(report) == {"no row is empty": ["q"]}


def test_leaks_between_splits():
    table = IMAGES.table.assign(
        split=["train", "train", "validation", "test"], group=["", "g", "", "h"]
    )
    assert validation.validate_splits(table).success
    leaky = table.assign(digest=list("xyzx"), group=list("fggh"))
    assert failures(validation.validate_splits(leaky)) == {
        "no content is in two splits": ["p", "s"],
        "no group is in two splits": ["q", "r"],
    }
    assert not validation.validate_splits(table[:3]).success


def test_variants():
    variants = augment(IMAGES, AugmentOptions(variants=2), seed=0, schema=SCHEMA)
    assert validation.validate_augmented([variants], SCHEMA, IMAGES.table["id"]).success
    assert validation.validate_augmented([], SCHEMA, []).success
    (orphans,) = failures(validation.validate_augmented([variants], SCHEMA, set("pqr"))).values()
    assert [name[0] for name in orphans] == ["s", "s"]


def test_selection():
    limits = {"budget": 3, "pool_ids": list("pqrs"), "asked_ids": {"s"}}
    good = pd.DataFrame({"id": list("pq"), "score": [0.5, -1]})
    assert validation.validate_selection(good, **limits).success
    bad = pd.DataFrame({"id": list("ppsx"), "score": [1, 1, 1, np.nan]})
    assert failures(validation.validate_selection(bad, **limits)) == {
        "there are 1 to 3 rows": [],
        "no row is picked twice": ["p", "p"],
        "each row is in the pool": ["x"],
        "no row was asked for before": ["s"],
        "each score is a finite number": ["x"],
    }


def test_returned_labels():
    assert validation.validate_labels(IMAGES.table[:0], classes=["a"], asked_ids=[]).success
    report = validation.validate_labels(IMAGES.table, classes=["a"], asked_ids=list("pqs"))
    assert failures(report) == {
        "each row was handed out for labeling": ["r"],
        "each label is a class": ["q", "s"],
    }


def test_training_data():
    assert validation.validate_training(IMAGES.table, held_out_digests={"other"}).success
    report = validation.validate_training(
        IMAGES.table, held_out_digests=IMAGES.table["digest"][2:3]
    )
    assert list(failures(report).values()) == [["r"]]
