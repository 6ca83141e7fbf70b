import csv
import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deepstate import DeepStateError, Workspace
from deepstate._files import read_json, write_json
from deepstate.api import frames
from deepstate.datasets.content import content_ids, text_digests, text_keys
from deepstate.datasets.options import DataOptions
from deepstate.datasets.store import StoredRows
from deepstate.labeling import joining
from deepstate.labeling.entries import encode_redacted
from deepstate.labeling.ledger import Ledger
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.versioning import lockfiles
from tests.support.workspaces import (
    FORMAT1,
    Driver,
    image_data,
    program,
    text_data,
    texts,
    write_csv,
)


def plain(path):
    """A file's bytes, out of their compression."""
    data = path.read_bytes()
    if data.startswith(b"PAR1"):
        return pd.read_parquet(io.BytesIO(data)).to_csv().encode()
    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        return b"".join(map(archive.read, archive.namelist()))
    return data


def holders(root, contents):
    """Every file that has one of these, in DVC's cache and git's folder too."""
    files = (path for path in root.rglob("*") if path.is_file())
    found = (path for path in files for data in [plain(path)] if any(c in data for c in contents))
    return {path.relative_to(root).as_posix() for path in found}


def contents(user, *ids):
    """The bytes of these rows and of their variants."""
    found = set()
    for index in (user.root / "data").rglob("rows.json"):
        for rows in StoredRows(index.parent):
            own = rows.take(rows.table.get("parent", rows.table["id"]).isin(ids))
            found |= {text.encode() for text in own.table.get("text", ())}
            found |= {row.tobytes() for row in (() if own.values is None else own.values)}
    return found


def first_of(user, split):
    return StoredRows(user.root / "data/base/splits" / split).table(["id"])["id"][0]


def fill_in(user, count):
    """Answer some more rows in the handoff file itself. Returns the file and those rows."""
    path, rows = Path(user.status()["handoff"]), user.batch()
    known = {row["id"] for row in user.json("labels", "list")}
    chosen = [row for row in reversed(rows) if row["id"] not in known][:count]
    for row in chosen:
        row["label"] = user.truth[row["id"]]
    write_csv(path, list(rows[0]), [row.values() for row in rows])
    return path, [row["id"] for row in chosen]


def snapshot(root):
    return [lockfiles.list_folder(root / name) for name in ("data", "handoff", ".dvc/cache")]


def test_no_file_but_the_users_own_keeps_an_erased_text(released):
    user = released("text-open")
    handoff, (answered, other) = fill_in(user, 2)
    user("labels", "import", handoff)
    user("report")
    trained = pd.read_parquet(RoundFolder(user.root, 1).labels)["id"][0]
    ids = [answered, trained, *(first_of(user, split) for split in ("train", "validation", "test"))]
    secrets, labels = contents(user, *ids), user.json("labels", "list")
    before = " ".join(holders(user.root, secrets))
    assert all(place in before for place in ("cache", ".xlsx", "labels/sources", "spare", "batch"))
    picks = pd.read_parquet(RoundFolder(user.root, 1).picks)["id"]
    tokens = RoundFolder(user.root, 1).pick_traces / "tokens.npy"
    old_tokens = tokens.read_bytes()

    out = user("data", "erase", *ids, "--yes", "--reason", "request 12").out
    assert holders(user.root, secrets) == {"input/labeled.csv", "input/pool/first.csv"}
    assert not holders(user.root, [old_tokens])
    assert np.load(tokens).any(axis=1).tolist() == (picks != trained).tolist()
    held = StoredRows(user.root / "data/base/splits/validation").table(["id"])["id"]
    kept = np.load(RoundFolder(user.root, 2).traces / "validation/tokens.npy").any(axis=1)
    assert (kept.reshape(-1, len(held)) == (held != ids[3]).to_numpy()).all()
    assert all(part in out for part in ("first.csv, line", "DVC remotes", "on it (0, 1)"))

    assert user.json("labels", "list") == [row for row in labels if row["id"] not in ids]
    assert other in user.ids()
    assert answered not in user.ids()
    assert "Erased on request" in user("verify").out
    assert program("git", "status", "--porcelain", "data", cwd=user.root).stdout == ""
    (found,) = user.json("lineage", trained)["rows"]
    assert (found["state"], found["text"], found["label"]) == ("erased", None, None)
    assert [(c["kind"], c["reason"]) for c in found["changes"]] == [("erase", "request 12")]
    assert "Erased    2 rows" in user("lineage", "--model", 1).out


def test_a_must_pass_file_is_named_and_its_ids_are_no_other_rows(released):
    user = released("text-open")
    pooled, other = user.batch()[:2]
    rows = [("m1", pooled["text"].upper(), "music"), (other["id"], "call Zorvanek", "music")]
    write_csv(user.root / "must.csv", ["id", "text", "label"], rows)
    user.set("gate.must_pass", "must.csv")
    workspace = Workspace(user.root)
    sources = workspace.erase([pooled["id"]], dry_run=True).out_of_reach[0]
    assert "first.csv, line" in sources and "must.csv, line 2." in sources
    with pytest.raises(DeepStateError, match=f'"must_pass:{other["id"]}", "pool:'):
        workspace.erase([other["id"]])
    assert workspace.erase([f"must_pass:{other['id']}"]).out_of_reach[0].endswith("csv, line 3.")
    assert other in user.batch()
    assert "Erased on request: must-pass rows." in user("verify").out


@pytest.mark.slow
def test_a_name_leaves_every_vocabulary_and_other_words_keep_their_numbers(tmp_path):
    labeled, pool, truth = text_data(tmp_path)
    named = [(f"n{n}", f"call Zorvanek Zorvanek {'now ' * n}", "music") for n in range(4)]
    write_csv(labeled, ["id", "text", "label"], texts(240, 0, "l") + named)
    settings = {"teacher.encoder": None, "model.units": 8, "train.epochs": 1}
    workspace = Workspace.create(
        tmp_path / "w", labeled=labeled, pool=pool, budget=20, settings=settings
    )
    workspace.run()
    assert "data/base/model/preprocessing.json" in holders(workspace.path, [b"zorvanek"])
    before = workspace.predict(pool / "first.csv")
    exported = workspace.export()

    assert len(workspace.erase(matching="CALL  zorvanek").rows) == 4
    assert "song" in read_json(exported / "preprocessing.json")["ids"]
    assert holders(workspace.path, [b"zorvanek", b"Zorvanek"]) == set()
    pd.testing.assert_frame_equal(workspace.predict(pool / "first.csv"), before)

    write_csv(pool / "next.csv", ["id", "text"], [(n, f"fresh novel {n}") for n in range(9)])
    for _ in range(2):
        workspace.run()
        workspace.label({row: truth.get(row, "music") for row in workspace.batch()["id"]})
        workspace.run()
    ids = read_json(RoundFolder(workspace.path, 2).model / "preprocessing.json")["ids"]
    assert "novel" in ids and len(set(ids.values())) == len(ids)
    assert workspace.verify()


@pytest.mark.parametrize("name", ["images-closed", "series-open"])
def test_arrays_and_their_pictures_go(released, name):
    user = released(name)
    batch = StoredRows(RoundFolder(user.root, 1).batch).table(["id"])["id"]
    ids = [batch[1], first_of(user, "validation")]
    pictures = user.root / "handoff/round-0001/pictures"
    secrets = contents(user, *ids) | {(pictures / "00002.png").read_bytes()}
    assert {"", ".npy", ".png", ".xlsx"} <= {Path(n).suffix for n in holders(user.root, secrets)}
    Workspace(user.root).erase(ids)
    assert holders(user.root, secrets) <= {"input/labeled.npz", "input/pool.npz"}
    user("verify")
    if name == "series-open":
        # Someone may have the old sheet, so a picture's name must not come to mean another row.
        shown = {row["id"]: row["picture"] for row in user.batch()}
        assert (shown[batch[2]], batch[1] in shown) == ("pictures/00003.png", False)


def test_it_shows_and_asks_first(released, monkeypatch):
    user = released("text-open")
    user("run")  # The first command that writes brings .gitignore up to date.
    row, before = user.batch()[0], snapshot(user.root)
    for answer in ("n\n", ""):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        result = user("data", "erase", row["id"], status=2)
        assert all(part in result.out for part in (row["text"], "0001/pool/00000.parquet"))
        assert "Nothing was erased" in result.err
    assert 'the id "nobody"' in user("data", "erase", row["id"], "nobody", "--yes", status=2).err
    assert snapshot(user.root) == before
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert f"Erased {row['id']}." in user("data", "erase", row["id"]).out


def test_it_stops_for_answers_that_were_not_imported_and_for_damage(released):
    user = released("text-open")
    handoff, (row,) = fill_in(user, 1)
    with pytest.raises(DeepStateError, match="answers that were not imported"):
        Workspace(user.root).erase(row)
    user("labels", "import", handoff)
    shutil.rmtree(RoundFolder(user.root, 1).selection)
    with pytest.raises(DeepStateError, match="damaged: data/rounds/0001/selection is missing"):
        Workspace(user.root).erase(row)


def test_an_interruption_leaves_all_or_nothing(released, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    def move_one(source, target, move=shutil.move):
        patch.setattr(shutil, "move", interrupt)
        move(source, target)

    user = released("text-open")
    row, before = user.ids()[0], snapshot(user.root)
    secrets = contents(user, row)
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "change", interrupt)
        user("data", "erase", row, "--yes", status=130)
    user("run")
    assert snapshot(user.root)[1] == before[1]
    assert (contents(user, row), "Erased" in user("verify").out) == (secrets, False)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", move_one)
        user("data", "erase", row, "--yes", status=130)
    assert "An erasure was cut off" in user("verify", status=1).out
    user("run")
    assert holders(user.root, secrets) == {"input/pool/first.csv"}
    assert "Erased on request" in user("verify").out
    assert len(user.ids()) == 11


def test_damage_after_an_erasure_is_still_damage(released):
    user = released("text-rolled-back")
    Workspace(user.root).erase("p000")
    Workspace(user.root).erase("p001")
    user("verify")
    lock = RoundFolder(user.root, 1).dvc_lock
    lock.write_text(lock.read_text() + "\n")
    assert "0001/dvc.lock was changed after round 1 closed" in user("verify", status=1).out


@pytest.mark.slow
def test_a_row_that_an_old_version_brings_back_is_named(released, tmp_path):
    user = released("text-rolled-back")
    secrets = contents(user, "p000")
    shutil.copytree(user.root / ".dvc/cache", tmp_path / "remote")
    Workspace(user.root).erase("p000")
    assert user.stale() == {}
    shutil.copytree(tmp_path / "remote", user.root / ".dvc/cache", dirs_exist_ok=True)
    program("git", "checkout", "HEAD~1", "--", "data/rounds", cwd=user.root)
    program("dvc", "checkout", "--force", cwd=user.root)
    assert "0001/pool/00000.parquet holds an erased row again" in user("verify", status=1).out
    Workspace(user.root).erase("p000")
    user("verify")
    assert holders(user.root, secrets) == {"input/pool/first.csv"}


def test_an_id_that_two_rows_share_needs_its_set(released):
    user = released("text-open")
    added = write_csv(user.root.parent / "more.csv", ["id", "text", "label"], texts(3, 9, "x"))
    user("data", "add", added)
    ledger = WorkspaceFolder(user.root).ledger
    ledger.ask(2, "round-0002-2", ["x000"], digests={"x000": "0" * 32})
    ledger.withdraw("round-0002-2")
    with pytest.raises(DeepStateError, match='more of "labeled:x000", "pool:x000";'):
        Workspace(user.root).erase("x000")
    secrets = contents(user, "x000")
    assert Workspace(user.root).erase("labeled:x000").rows[0]["set"] == "labeled"
    assert holders(user.root, secrets) == set()
    user("verify")
    changes = user.json("lineage", "x000")["rows"][0]["changes"]
    assert [change["kind"] for change in changes] == ["add_rows", "erase"]


@pytest.mark.slow
def test_work_goes_on_without_the_rows_and_rounds_replay(released):
    user = released("text-open")
    trained = pd.read_parquet(RoundFolder(user.root, 1).labels)["id"][0]
    with (user.root / "input/pool/first.csv").open() as stream:
        text = {row["id"]: row["text"] for row in csv.DictReader(stream)}
    old_sheet = [[row["id"], row["text"], user.truth[row["id"]]] for row in user.batch()]
    ids = [trained, old_sheet[-1][0], *(first_of(user, s) for s in ("train", "validation", "test"))]
    secrets = contents(user, *ids)
    Workspace(user.root).erase(ids)

    returned = write_csv(user.root.parent / "old.csv", ["id", "text", "label"], old_sheet)
    user("labels", "import", returned, "--labeler", "simulated")
    user("run")
    again = [["again", text[trained]], [trained, "other words"], ["new", "play a brand new song"]]
    write_csv(user.root / "input/pool/second.csv", ["id", "text"], again)
    user.truth["new"] = "music"
    user.round()
    assert StoredRows(RoundFolder(user.root, 3).pool).table(["id"])["id"].tolist() == ["new"]
    for number in (2, 3):
        round_ = RoundFolder(user.root, number)
        assert not set(ids) & set(pd.read_parquet(round_.manifest)["origin"])
        assert not set(ids) & set(pd.read_parquet(round_.predictions)["id"])
    assert {name.partition("/")[0] for name in holders(user.root, secrets)} == {"input"}
    assert not any("had rows" in note for note in Workspace(user.root).verify(replay=3).notes)
    Workspace(user.root).erase(old_sheet[0][0])
    replay = Workspace(user.root).verify(replay=3)
    assert replay and {"validate", "labels"} <= set(replay.replayed)


@pytest.mark.parametrize("form", ["texts", "arrays", "long table"])
def test_rows_given_in_memory_leave_the_file_that_we_wrote(released, form):
    user = released("text-open" if form == "texts" else "series-open")
    pool = StoredRows(RoundFolder(user.root, 1).pool).load()
    ids, rows = pool.table["id"].tolist(), pool.table[["id", *["text"] * (form == "texts")]]
    if form == "arrays":
        rows = {"ids": ids, "x": pool.values, "lengths": pool.table["length"]}
    elif form == "long table":
        series = zip(ids, pool.values, pool.table["length"], strict=True)
        lines = [(row, t, *values[t]) for row, values, steps in series for t in range(steps)]
        rows = pd.DataFrame(lines, columns=["id", "step", "a", "b"])
    file = frames.store(rows, user.root / "input/ours", DataOptions())
    marker = {"format": 1, "stored_inputs": [f"input/{file.name}"]}
    write_json(user.root / "data/workspace.json", marker)
    Workspace(user.root).erase(ids[7])
    left = np.load(file)["ids"] if form == "arrays" else pd.read_parquet(file)["id"].unique()
    assert list(left) == ids[:7] + ids[8:]


@pytest.mark.slow
def test_features_and_first_rows_go_where_there_were_no_labels(tmp_path, cli):
    _, pool, truth = image_data(tmp_path)
    settings = {"model.units": 8, "train.epochs": 1}
    workspace = Workspace.create(
        tmp_path / "w", pool=pool, classes=list("0123456789"), budget=20, settings=settings
    )
    workspace.run()
    user, round_ = Driver(cli, workspace.path, truth), RoundFolder(workspace.path, 1)
    state = np.load(round_.traces / "validation/states.npy")[0].tobytes()
    secrets = contents(user, "d0") | {state}
    before = " ".join(holders(user.root, secrets))
    assert all(place in before for place in ("features", "reference", "candidate-traces"))
    workspace.erase("d0")
    assert holders(user.root, secrets) == set()
    assert workspace.verify()
    assert workspace.lineage()["mode"] == "untrained"


def hashes_of(text):
    """What a guess at the text can be held against."""
    hashes = (*text_digests([text]), *text_keys([text]))
    return [value[:16].encode(encoding) for value in hashes for encoding in ("ascii", "utf-32-le")]


@pytest.mark.slow
def test_nothing_confirms_a_guess_and_the_row_stays_out(tmp_path, cli, monkeypatch):
    secret, root = "Call me on 555 0142 about the flight", tmp_path / "w"
    rows = [row[1:] for row in texts(90, 0, "l")]
    labeled = write_csv(tmp_path / "labeled.csv", ["text", "label"], rows)
    pool = [[row[1]] for row in texts(11, 1, "p")] + [[secret]]
    write_csv(tmp_path / "pool/first.csv", ["text"], pool)
    settings = "git.commit=true", "data.mask=[]"
    user = Driver.init(cli, root, (labeled, tmp_path / "pool", {}), *settings, budget=12)
    user("run")
    [row], sheet = content_ids(text_digests([secret])), user.batch()
    old_sheet = [[line["id"], line["text"], "travel"] for line in sheet]
    old_sheet = write_csv(tmp_path / "old.csv", ["id", "text", "label"], old_sheet)
    user("labels", "import", old_sheet)
    user("run")
    assert "data/labels/entries" in " ".join(holders(root, hashes_of(secret)))
    clone = shutil.copytree(root, tmp_path / "clone")

    assert f"Erased {row}." in user("data", "erase", "--matching", "555 0142", "--yes").out
    assert holders(root, [*hashes_of(secret), b"555 0142"]) == set()
    history = program("git", "log", "--patch", cwd=root).stdout.encode()
    assert not any(value in history for value in hashes_of(secret))
    assert "Erased on request" in user("verify").out and user.stale() == {}
    assert user.json("lineage", row)["rows"][0]["state"] == "erased"
    assert len(user.json("labels", "list")) == 11

    again = pd.DataFrame({"text": [secret.upper()], "label": "travel"})
    assert Workspace(root).add_data(again).erased == 1
    assert Workspace(root).import_labels(old_sheet, labeler="late").erased == 1
    write_csv(tmp_path / "pool/second.csv", ["text"], [[secret], [secret.lower()], ["a new song"]])
    user("run")
    assert [line["text"] for line in user.batch()] == ["a new song"]
    assert holders(root, hashes_of(secret) + hashes_of(secret.lower())) == set()

    joined = joining.join(
        Ledger(clone / "data/labels"), [Ledger(root / "data/labels")], clone / "j"
    )
    assert holders(joined.folder, hashes_of(secret)) == set() and joined.verify() == []

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    user("verify")
    with pytest.raises(DeepStateError, match=r"DEEPSTATE_ERASURE_KEY_.*not here"):
        Workspace(root).add_data(again)


def test_an_entry_cannot_be_changed_under_the_cover_of_a_redaction(tmp_path):
    ledger = Ledger(tmp_path)
    entry = ledger.append("add_class", by="ana", name="jazz")
    forged = encode_redacted(entry, entry.body | {"name": "rock"})
    (tmp_path / "entries/000000001.jsonl").write_bytes(forged)
    assert ledger.verify() == [f"{tmp_path}, entry 1 was changed after it was written"]


@pytest.mark.slow
def test_erasing_again_takes_out_the_plain_hashes_of_an_earlier_release(released):
    user, erased = released("taught-open"), read_json(FORMAT1 / "taught-open.json")["erased"]
    hashes = [digest.encode() for digest in text_digests(erased.values())]
    assert "data/rounds/0001/handoff.json" in holders(user.root, hashes)
    again = pd.DataFrame({"text": list(erased.values()), "label": "travel"})
    assert Workspace(user.root).add_data(again).erased == 3
    assert "Git's history of" in user("data", "erase", *erased, "--yes").out
    assert holders(user.root, hashes) == set()
    assert Workspace(user.root).add_data(again).erased == 3
    user("verify")


@pytest.mark.parametrize("home", ["outside", "its own"])
def test_nothing_is_deleted_from_a_cache_that_another_workspace_uses(released, tmp_path, home):
    user, other = released("text-open"), released("text-rolled-back")
    cache = tmp_path / "cache" if home == "outside" else user.root / ".dvc/cache"
    for root in (user.root, other.root):
        if root / ".dvc/cache" != cache:
            shutil.copytree(root / ".dvc/cache", cache, dirs_exist_ok=True)
            shutil.rmtree(root / ".dvc/cache")
            (root / ".dvc/config.local").write_text(f"[cache]\ndir = {cache}\n")
    other("labels", "add-class", "jazz")
    assert "shared DVC cache" in user("data", "erase", "l001", "--yes").out
    other("verify")
    user("verify")


def test_a_text_that_matches_nothing_or_everything_erases_nothing(released):
    user = released("text-open")
    assert "No stored row" in user("data", "erase", "--matching", "zebra", "--yes", status=2).err
    assert "every row" in user("data", "erase", "--matching", " ", "--yes", status=2).err


def test_what_a_server_collected_goes_before_any_round_has_read_it(released):
    user = released("text-open")
    folder = user.root / "input/pool/collected"
    folder.mkdir()
    user.set("data.text_column", "body")
    for name, said in (("1", ["ask Zorvanek", "play jazz"]), ("2", ["ask  zorvanek"])):
        rows = pd.DataFrame({"id": [f"served-{name}-{n}" for n in range(len(said))], "text": said})
        rows.to_json(folder / f"{name}.jsonl", orient="records", lines=True)
    out = user("data", "erase", "--matching", "zorvanek", "--yes").out
    assert holders(user.root, [b"orvanek"]) == set() and "Your source files" not in out
    assert holders(folder, [b"play jazz"]) == {"1.jsonl"} and not (folder / "2.jsonl").exists()
    user("verify")
