"""What one answer on the labeling page costs at 100,000 answers, as a ratio to its cost at 100.

    python perf/page_saves.py

Each ledger has one entry an answer, as the page writes them, and a spare copy. Saves to the two
take turns, over HTTP, so that the machine's load weighs on both alike.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import httpx

from deepstate.datasets.content import make_rows
from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import ORIGIN, decode, encode, timestamp
from deepstate.labeling.ledger import SEGMENT_BYTES, Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.page.assignments import Assignments
from deepstate.labeling.page.server import serving

CLASSES = ["billing", "delivery", "repair"]


def write_ledger(folder: Path, ids: list[str], answered: int) -> None:
    """Write the segments directly, since 100,000 flushes to disk would take minutes."""
    (folder / "entries").mkdir(parents=True)
    acts = [("ask", {"round": 1, "batch": "batch", "ids": ids})]
    for row in ids[:answered]:
        answer = {"id": row, "labeler": "ana", "label": CLASSES[0]}
        acts.append(("answers", {"channel": "page", "answers": [answer]}))
    now, previous, first, segment = timestamp(datetime.now(UTC)), ORIGIN, 1, b""
    for number, (kind, body) in enumerate(acts, 1):
        line = encode(number, now, kind, body, previous)
        previous, segment = decode(line).hash, segment + line
        if len(segment) >= SEGMENT_BYTES or number == len(acts):
            (folder / "entries" / f"{first:09d}.jsonl").write_bytes(segment)
            first, segment = number + 1, b""


def open_page(stack: ExitStack, answered: int, saves: int, needed: int) -> httpx.Client:
    """All rows are in one batch, which is the hardest case for finding the next."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    ids = [f"row-{number}" for number in range(answered + saves + 1)]
    batch = Batch("batch", 1, make_rows("text", [f"text of {row}" for row in ids], id=ids), CLASSES)
    write_ledger(folder / "labels", ids, answered)
    shutil.copytree(folder / "labels", folder / "spare")
    ledger = Ledger(folder / "labels", folder / "spare")
    options = LabelingOptions(answers_per_row=needed)
    assignments = Assignments(ledger, lambda: options, CLASSES, lambda: [batch])
    server = stack.enter_context(serving(assignments, 0))
    base, headers = server.address.partition("/?")[0], {"Authorization": f"Bearer {server.token}"}
    return stack.enter_context(
        httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--answers", type=int, nargs=2, default=[100, 100_000])
    parser.add_argument("--saves", type=int, default=300)
    parser.add_argument("--answers-per-row", type=int, default=1)
    given = parser.parse_args()
    with ExitStack() as stack:
        pages = [open_page(stack, n, given.saves, given.answers_per_row) for n in given.answers]
        views = [page.post("/view", json={"labeler": "ana"}).json() for page in pages]
        costs: list[list[float]] = [[], []]
        for _ in range(given.saves):
            for number, page in enumerate(pages):
                answer = {"labeler": "ana", "id": views[number]["row"]["id"], "label": CLASSES[1]}
                start = time.process_time()
                views[number] = page.post("/answer", json=answer).raise_for_status().json()
                costs[number].append(time.process_time() - start)
    small, large = map(statistics.median, costs)
    for count, cost in zip(given.answers, (small, large), strict=True):
        print(f"{count:>9,} answers: {1000 * cost:.1f} ms of CPU a save")
    print(f"ratio: {large / small:.2f}")


if __name__ == "__main__":
    main()
