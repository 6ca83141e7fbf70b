"""Write the tutorial's four files into the current folder: made-up requests to a help desk."""

import csv
import random
from pathlib import Path

ACTIONS = {
    "cancel": "cancel, stop, end, drop, close, terminate, call off, get rid of, withdraw, scrap",
    "change": "change, edit, update, modify, alter, adjust, amend, correct, revise, rework",
    "find": "find, locate, track, see, check, view, look up, show, trace, review",
}
THINGS = {
    "order": "order, purchase, parcel, package, delivery, shipment, basket, goods",
    "account": "account, profile, login, username, membership, registration, identity, user page",
    "payment": "payment, invoice, bill, charge, transfer, debit, fee, transaction",
    "booking": "booking, reservation, appointment, ticket, seat, trip, visit, meeting",
}
OPENINGS = ["how do i", "i want to", "please", "can you", "help me", "is there a way to", "i must"]
ADJECTIVES = ["my", "the", "my last", "our", "that", "my new", "the old", "this"]
ENDINGS = ["", "today", "right now", "from last week", "on the app", "for my wife", "thanks"]


def requests(count: int, rng: random.Random) -> list[tuple[str, str]]:
    """Distinct texts, each with its class."""
    found: dict[str, str] = {}
    while len(found) < count:
        action, thing = rng.choice(list(ACTIONS)), rng.choice(list(THINGS))
        parts = (
            OPENINGS,
            ACTIONS[action].split(", "),
            ADJECTIVES,
            THINGS[thing].split(", "),
            ENDINGS,
        )
        found[" ".join(map(rng.choice, parts)).strip()] = f"{action}_{thing}"
    return list(found.items())


def write(name: str, header: list[str], rows: list[tuple[str, str]]) -> None:
    with Path(name).open("x", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])


if __name__ == "__main__":
    rows = requests(1900, random.Random(0))
    pool = {f"p{number:04d}": row for number, row in enumerate(rows[900:])}
    write("labeled.csv", ["text", "label"], rows[:400])
    write("future.csv", ["text", "label"], rows[400:900])
    write("pool.csv", ["id", "text"], [(row, text) for row, (text, _) in pool.items()])
    write("truth.csv", ["id", "label"], [(row, label) for row, (_, label) in pool.items()])
