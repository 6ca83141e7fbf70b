"""`deepstate benchmark`: check the flags, and only then start Prefect."""

from collections.abc import Sequence
from pathlib import Path

from deepstate.errors import InputError
from deepstate.flows.runtime import prefect_session
from perf.benchmark.field.arms import find_arms
from perf.benchmark.field.scenarios import find_teams
from perf.benchmark.paper.store import Store
from perf.benchmark.paper.subjects import find_subjects


def run(
    out: Path,
    data_dir: Path | None,
    names: Sequence[str],
    teams: Sequence[str],
    arms: Sequence[str],
    sets: int,
    seeds: int,
) -> Path:
    """Run the subjects in `names`, or the scenarios in `teams`. Returns the report."""
    if (teams or arms) and (names or not (teams and data_dir and seeds)):
        raise InputError("Scenarios need --scenario, --data-dir and a seed, and take no --subject.")
    find_subjects(names)
    chosen = find_teams(list(teams)), find_arms(list(arms))
    Store(out, sets, seeds).claim()
    with prefect_session():
        from perf.benchmark.flows import benchmark, field_benchmark

        if teams and data_dir:
            return field_benchmark(out, data_dir, *chosen, seeds)
        return benchmark(out, list(names), data_dir, sets, seeds)
