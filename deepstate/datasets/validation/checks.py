"""The checks at each boundary between stages.

A suite sees one line of figures a row, never the pixels, so shards are held one at a time.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.content import content_keys
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.datasets.splits import SPLITS
from deepstate.datasets.task import ONE_CLASS, Task
from deepstate.datasets.validation.expectations import Check, Report, run_suite

_IDS_MEND = 'Give each row its own id, or set data.id_column to "" to derive ids from the content.'
_SCALE_MEND = "Save the pool in the same scale as the labeled data."


def validate_input(
    shards: Iterable[Rows], schema: Schema, *, labeled: bool, allow_empty: bool = False
) -> Report:
    """Labeled data or a pool. A row that is given twice is no fault, even with two labels."""
    columns = ["id", "digest", *(["label"] if labeled else [])]
    table = _summaries(shards, schema, columns)
    checks = [_has_columns(columns), *([] if allow_empty else [_has_rows()])]
    checks += _content_checks(schema, _SCALE_MEND, _IDS_MEND)
    if labeled and "label" in table:
        checks += _label_checks(
            table, schema.classes, schema.task, "Correct the label, or add the class."
        )
        checks.append(
            Check(
                "there are at least two classes",
                "ExpectColumnUniqueValueCountToBeBetween",
                {"column": "label", "min_value": 2},
                "Label rows of another class, or check data.label_column.",
            )
        )
        table["one_label"] = _agree(table, "digest", "label")
        claim = "rows with the same content have the same label"
        mend = "They stay in one split. Correct them if one is wrong."
        checks.append(_holds("one_label", claim, mend, shown="label", advisory=True))
    elif schema.kind == "image" and schema.beyond_unit and table["high"].max() > 0:
        checks.append(
            Check(
                f"some pixel is above 1, as in the labeled data, which reaches {schema.high:g}",
                "ExpectColumnMaxToBeBetween",
                {"column": "high", "min_value": 1, "strict_min": True},
                _SCALE_MEND,
            )
        )
    return run_suite("labeled data" if labeled else "pool", table, checks)


def validate_splits(table: pd.DataFrame, *, drawn: bool = True) -> Report:
    """No id, content or `group` lies in two splits, and none is empty if they were `drawn`."""
    table = _plain(table, "split", "group").assign(content=content_keys(table).array)
    needed = SPLITS if drawn else SPLITS[:1]
    checks = [
        _has_rows(),
        _filled("split"),
        Check(
            f"these splits have rows: {', '.join(needed)}",
            "ExpectColumnDistinctValuesToContainSet",
            {"column": "split", "value_set": list(needed)},
            "Label more rows, or check your own splits.",
        ),
    ]
    for column in ("id", "content", "group"):
        if column in table:
            table[f"{column}_kept"] = _agree(table, column, "split")
            claim, mend = f"no {column} is in two splits", "Keep such rows in one split."
            checks.append(_holds(f"{column}_kept", claim, mend, shown="split"))
    return run_suite("splits", table, checks)


def validate_augmented(
    shards: Iterable[Rows], schema: Schema, parent_ids: Collection[str]
) -> Report:
    """Variants are sound and have a known origin. There may be none."""
    table = _summaries(shards, schema, ["id", "digest", "parent", "operator", "seed"])
    mend = "Check the settings under augment, and your own augmenter if you have one."
    table["known_parent"] = _among(table["parent"], parent_ids)
    checks = [
        *_content_checks(schema, mend, mend),
        _filled("operator"),
        _filled("seed"),
        _holds("known_parent", "each variant comes from a row given to augment", shown="parent"),
    ]
    return run_suite("variants", table, checks)


def validate_selection(
    table: pd.DataFrame, *, budget: int, pool_ids: Collection[str], asked_ids: Collection[str]
) -> Report:
    """A batch keeps to its budget, and asks for pool rows that nobody has been asked about."""
    table = _plain(table, "score")
    table["in_pool"] = _among(table["id"], pool_ids)
    table["new"] = ~_among(table["id"], asked_ids)
    table["scored"] = np.isfinite(pd.to_numeric(table["score"], errors="coerce").astype(float))
    mend = "If the strategy is your own, correct it."
    checks = [
        Check(
            f"there are {min(budget, 1)} to {budget:,} rows",
            "ExpectTableRowCountToBeBetween",
            {"min_value": min(budget, 1), "max_value": budget},
            mend,
        ),
        _unique("id", "no row is picked twice", mend),
        _holds("in_pool", "each row is in the pool", mend),
        _holds("new", "no row was asked for before", mend),
        _holds("scored", "each score is a finite number", mend, shown="score"),
    ]
    return run_suite("selection", table, checks)


def validate_labels(
    table: pd.DataFrame,
    *,
    classes: Sequence[str],
    asked_ids: Collection[str],
    task: Task = ONE_CLASS,
) -> Report:
    """Returned labels are classes, for rows that were handed out. There may be none."""
    table = _plain(table, "label")
    table["asked"] = _among(table["id"], asked_ids)
    checks = [
        _unique("id", "no row has two labels"),
        _holds("asked", "each row was handed out for labeling"),
        *_label_checks(table, classes, task, "Import a correction, or add the class."),
    ]
    return run_suite("returned labels", table, checks)


def validate_training(table: pd.DataFrame, *, held_out_digests: Collection[str]) -> Report:
    """Nothing of the validation or test data is about to be trained on."""
    table = _plain(table, "digest")
    table["unseen"] = ~_among(table["digest"], held_out_digests)
    claim = "no row has the content of a validation or test row"
    return run_suite("training data", table, [_has_rows(), _holds("unseen", claim)])


def _plain(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """A copy with these columns and those that name a row, as far as the table has them."""
    wanted = dict.fromkeys(("id", "source", "line", *columns))
    return table[[column for column in wanted if column in table]].reset_index(drop=True)


def _summaries(shards: Iterable[Rows], schema: Schema, columns: Sequence[str]) -> pd.DataFrame:
    parts = [_plain(rows.table, *columns).assign(**_figures(rows, schema)) for rows in shards]
    if not parts:
        return pd.DataFrame(columns=[*columns, "high"])
    table = pd.concat(parts, ignore_index=True)
    return table.assign(own_id=_agree(table, "id", "digest"))


def _figures(rows: Rows, schema: Schema) -> dict[str, NDArray[np.generic] | bool]:
    values = rows.values
    if values is None:
        length = rows.table["text"].str.strip().str.len().fillna(0).to_numpy(np.int32)
        return {"fits": schema.kind == "text", "filled": length > 0}
    # Series may have any number of steps.
    fixed = slice(1 if rows.kind == "series" else 0, None)
    fits = (rows.kind, values.dtype.name, values.shape[1:][fixed])
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    low, high = flat.min(axis=1).astype(np.float32), flat.max(axis=1).astype(np.float32)
    figures: dict[str, NDArray[np.generic] | bool] = {
        "fits": fits == (schema.kind, schema.dtype, schema.shape[fixed]),
        # NaN passes Great Expectations' checks of a range, so it has a check of its own.
        "finite": np.isfinite(low) & np.isfinite(high),
        "low": low,
        "high": high,
    }
    if rows.kind == "series":
        figures["filled"] = rows.table["length"].between(1, values.shape[1]).to_numpy()
    return figures


def _content_checks(schema: Schema, mend: str, ids_mend: str) -> list[Check]:
    shape = " x ".join(
        map(str, ("steps", schema.shape[1]) if schema.kind == "series" else schema.shape)
    )
    form = "a text" if schema.kind == "text" else f"{schema.dtype} of {shape}"
    checks = [
        _filled("id"),
        _holds("own_id", "rows that differ have different ids", ids_mend),
        _holds("fits", f"each row is {form}"),
        _holds("filled", "no row is empty", "Correct or remove these rows."),
        _holds("finite", "no value is NaN or infinite", "Correct or remove these rows."),
    ]
    if (limits := schema.limits()) is None:
        return checks
    low, high = limits
    seen = f"the labeled data runs from {schema.low:g} to {schema.high:g}"
    for column, claim, bound in (
        ("low", f"no value is below {low:g} ({seen})", {"min_value": low}),
        ("high", f"no value is above {high:g} ({seen})", {"max_value": high}),
    ):
        # A sensor's outliers may be just the rows worth labeling.
        arguments, advisory = {"column": column, **bound}, schema.kind == "series"
        checks.append(
            Check(claim, "ExpectColumnValuesToBeBetween", arguments, mend, column, advisory)
        )
    return checks


def _label_checks(
    table: pd.DataFrame, classes: Sequence[str], task: Task, mend: str
) -> list[Check]:
    labels = table.get("label", pd.Series([], dtype="str")).drop_duplicates()
    allowed = dict.fromkeys([*classes, *labels[task.has_only(labels, classes)]])
    arguments = {"column": "label", "value_set": list(allowed)}
    known = Check("each label is a class", "ExpectColumnValuesToBeInSet", arguments, mend, "label")
    return [_filled("label"), known]


def _agree(table: pd.DataFrame, key: str, column: str) -> NDArray[np.bool_]:
    """For each row, whether all rows with its `key` have one value in `column`."""
    agree = np.ones(len(table), bool)
    shared = (
        table[key].duplicated(keep=False) & table[key].notna() & (table[key] != "")
    ).to_numpy()
    agree[shared] = table[shared].groupby(key)[column].transform("nunique").to_numpy() <= 1
    return agree


def _among(column: "pd.Series[str]", members: Collection[str]) -> NDArray[np.bool_]:
    # On Arrow's strings, `isin` would convert the members one by one.
    return column.astype(object).isin(members).to_numpy()


def _has_columns(columns: Sequence[str]) -> Check:
    arguments = {"column_set": list(columns), "exact_match": False}
    return Check(
        f"there are columns {', '.join(columns)}", "ExpectTableColumnsToMatchSet", arguments
    )


def _has_rows() -> Check:
    mend = "Check the paths in params.yaml."
    return Check(
        "there is at least 1 row", "ExpectTableRowCountToBeBetween", {"min_value": 1}, mend
    )


def _filled(column: str) -> Check:
    return Check(f"each row has its {column}", "ExpectColumnValuesToNotBeNull", {"column": column})


def _unique(column: str, claim: str, mend: str = "") -> Check:
    return Check(claim, "ExpectColumnValuesToBeUnique", {"column": column}, mend)


def _holds(
    column: str, claim: str, mend: str = "", *, shown: str | None = None, advisory: bool = False
) -> Check:
    arguments = {"column": column, "value_set": [True]}
    return Check(claim, "ExpectColumnValuesToBeInSet", arguments, mend, shown, advisory)
