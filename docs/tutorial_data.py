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


def requests(count: int, wordings: int, rng: random.Random) -> list[tuple[str, str]]:
    """Distinct texts, each with its class, in the first so many wordings of each word."""
    found: dict[str, str] = {}
    while len(found) < count:
        action, thing = rng.choice(list(ACTIONS)), rng.choice(list(THINGS))
        verbs, nouns = (own.split(", ")[:wordings] for own in (ACTIONS[action], THINGS[thing]))
        words = map(rng.choice, (OPENINGS, verbs, ADJECTIVES, nouns, ENDINGS))
        found[" ".join(words).strip()] = f"{action}_{thing}"
    return list(found.items())


def write(name: str, header: list[str], rows: list[tuple[str, str]]) -> None:
    with Path(name).open("x", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])


if __name__ == "__main__":
    rng = random.Random(0)
    # Traffic has wordings that the first labeled rows lack, as it does in real life.
    labeled = requests(400, 5, rng)
    traffic = [row for row in requests(1600, 10, rng) if row not in labeled]
    pool = {f"p{number:04d}": row for number, row in enumerate(traffic[:1000])}
    write("labeled.csv", ["text", "label"], labeled)
    write("future.csv", ["text", "label"], traffic[1000:])
    write("pool.csv", ["id", "text"], [(row, text) for row, (text, _) in pool.items()])
    write("truth.csv", ["id", "label"], [(row, label) for row, (_, label) in pool.items()])
