"""Run checks as a Great Expectations suite, and report which rows fail."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from deepstate.datasets.problems import place
from deepstate.errors import DeepStateError

if TYPE_CHECKING:
    from great_expectations.core import ExpectationValidationResult

logger = logging.getLogger(__name__)

FORMAT = 1
_NAMED_ROWS = 10


class ValidationError(DeepStateError):
    """Data failed the checks at a boundary between stages."""


@dataclass(frozen=True)
class Check:
    """An expectation of a table with one line a row.

    `shown` is a column whose value is quoted beside each failing row. An `advisory` check that
    fails is reported, and stops nothing.
    """

    claim: str
    expectation: str
    arguments: Mapping[str, object]
    mend: str = ""
    shown: str | None = None
    advisory: bool = False


@dataclass(frozen=True)
class Outcome:
    """`failed` counts the failing rows, and `rows` names the first of them."""

    claim: str
    expectation: str
    success: bool
    advisory: bool
    failed: int = 0
    rows: list[str] = field(default_factory=list)
    observed: str | None = None
    mend: str = ""

    def __str__(self) -> str:
        if not self.rows:
            return f"Expected: {self.claim}. Found: {self.observed}. {self.mend}".rstrip()
        lines = [f"Expected: {self.claim}. Not so for:", *self.rows]
        if self.failed > len(self.rows):
            lines.append(f"and {self.failed - len(self.rows):,} more")
        return ("\n  ".join(lines) + f"\n{self.mend}").rstrip()


@dataclass(frozen=True)
class Report:
    suite: str
    rows: int
    outcomes: list[Outcome]

    @property
    def failures(self) -> list[Outcome]:
        return [o for o in self.outcomes if not o.success and not o.advisory]

    @property
    def success(self) -> bool:
        return not self.failures

    def to_json(self) -> dict[str, object]:
        """The same data always gives the same result: it holds no times and no run ids."""
        return {
            "format": FORMAT,
            "suite": self.suite,
            "success": self.success,
            "rows": self.rows,
            "checks": [asdict(outcome) for outcome in self.outcomes],
        }

    def raise_if_failed(self) -> None:
        if self.failures:
            found = "\n".join(map(str, self.failures))
            raise ValidationError(f"Validation of the {self.suite} failed.\n{found}")


def run_suite(name: str, table: pd.DataFrame, checks: Sequence[Check]) -> Report:
    """A check of a column that the table lacks, such as the range of texts, is left out."""
    checks = [c for c in checks if c.arguments.get("column", "") in ("", *table.columns)]
    needed = {column for check in checks for column in _columns(check)}
    # Great Expectations hashes all that it is given.
    results = _validate(name, table[[c for c in table.columns if c in needed]], checks)
    outcomes = [_outcome(check, results[number], table) for number, check in enumerate(checks)]
    for outcome in outcomes:
        if outcome.advisory and not outcome.success:
            logger.warning("In the %s: %s", name, outcome)
    return Report(name, len(table), outcomes)


def _columns(check: Check) -> list[str]:
    named = check.arguments.get("column_set", [check.arguments.get("column")])
    return named if isinstance(named, list) else []


def _validate(
    name: str, table: pd.DataFrame, checks: Sequence[Check]
) -> "dict[int, ExpectationValidationResult]":
    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        import great_expectations as gx
        from great_expectations.data_context.types import base

        config = base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=base.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        context = gx.get_context(project_config=config, mode="ephemeral")
        asset = context.data_sources.add_pandas("deepstate").add_dataframe_asset("rows")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table})
        expectations = [
            getattr(gx.expectations, check.expectation)(**check.arguments, meta={"number": number})
            for number, check in enumerate(checks)
        ]
        found = batch.validate(
            gx.ExpectationSuite(name=name, expectations=expectations),
            result_format={"result_format": "SUMMARY", "partial_unexpected_count": _NAMED_ROWS},
        )
    return {result.expectation_config.meta["number"]: result for result in found.results}


def _outcome(check: Check, found: "ExpectationValidationResult", table: pd.DataFrame) -> Outcome:
    if found.success:
        return Outcome(check.claim, check.expectation, True, check.advisory)
    positions = found.result.get("partial_unexpected_index_list") or []
    rows = [_name(table.iloc[position], check.shown) for position in positions[:_NAMED_ROWS]]
    observed = None if rows else str(found.result.get("observed_value", "values of the wrong type"))
    failed = int(found.result.get("unexpected_count") or 0)
    return Outcome(
        check.claim, check.expectation, False, check.advisory, failed, rows, observed, check.mend
    )


def _name(row: "pd.Series[Any]", shown: str | None) -> str:
    name = f"id {row['id']}" if "id" in row else f"row {row.name}"
    source, line = row.get("source"), row.get("line")
    if isinstance(source, str) and source and line is not None and pd.notna(line):
        name += f" ({place(source, int(line))})"
    return f"{name}: {shown} {row[shown]}" if shown else name
