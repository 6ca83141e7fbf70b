"""The benchmark's report: Markdown, with its plots beside it."""

from collections.abc import Sequence
from pathlib import Path

from deepstate._files import write_text
from deepstate.benchmark.plots import save
from perf.benchmark.paper import plots
from perf.benchmark.paper.results import load_results
from perf.benchmark.paper.store import Store
from perf.benchmark.paper.subjects import Subject
from perf.benchmark.paper.tables import tables


def write_report(store: Store, subjects: Sequence[Subject]) -> Path:
    results = [load_results(store, subject) for subject in subjects]
    seeds = f", or over {store.seeds} seeds for RQ3" if store.seeds > 1 else ""
    parts = [
        "# Benchmark results",
        f"Written by `deepstate benchmark`. Figures are means with 95% intervals over {store.sets} "
        f"candidate sets{seeds}. Each subject is one trained model.",
    ]
    if any(subject.data == "agnews" for subject in subjects):
        trained = next(r.facts["train"] for r in results if r.subject.data == "agnews")
        parts[-1] += f" AG News models learn from {trained:,.0f} of its 120,000 training rows."
    parts += [f"## {title}\n\n{table}" for title, table in tables(results)]

    drawings = {"detection": plots.plot_detection, "inclusiveness": plots.plot_inclusiveness}
    if store.seeds:
        drawings["retraining"] = plots.plot_retraining
    parts.append("## Plots")
    for name, draw in drawings.items():
        save(draw(results), store.root / f"{name}.png")
        parts.append(f"![{name.capitalize()} for each subject]({name}.png)")
    path = store.root / "results.md"
    write_text(path, "\n\n".join(parts) + "\n")
    return path
